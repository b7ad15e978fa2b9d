from pathlib import Path

import click

from waystation.cli.common import config_option, json_option, load_gateway
from waystation.cli.output import Progress, print_fields, print_json
from waystation.intake.redecoding import Redecoding
from waystation.store import opening
from waystation.views.devices import find_device
from waystation.writing import open_writer


@click.command("redecode")
@config_option()
@click.option("--device", metavar="ID", help="Only this device's frames.")
@json_option
def redecode_command(path: Path, device: str | None, as_json: bool) -> None:
    """Run stored frames through the profiles as they are now.

    Use it after changing a device's profile, or mending one. Records are added, revised or
    retracted, and upstreams follow. The frames never change, so it can be run again at any time.

    \b
    Example:
      waystation redecode --device soil-3
    """
    config = load_gateway(path, links=True)
    with open_writer(config) as writer:
        with opening.for_reading(config) as store:
            chosen = None if device is None else [find_device(store, device).id]
            run = Redecoding(chosen, store.records.head(), store.events.last_id())
        with Progress("decoded again") as progress:
            while run.remaining:
                progress.left(run.remaining)
                run = writer.redecode(run)
    counts = {
        name: getattr(run, name) for name in ("frames", "new", "revised", "retracted", "damaged")
    }
    if as_json:
        print_json([counts])
    else:
        print_fields(counts)
