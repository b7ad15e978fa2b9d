from pathlib import Path

import click

from waystation.cli.common import config_option, gateway_store, json_option, load_gateway
from waystation.cli.output import cell, print_fields, print_json, show_progress
from waystation.config.table import suggest
from waystation.errors import UserError
from waystation.intake.redecoding import Redecoding
from waystation.writing import open_writer


@click.command("redecode")
@config_option()
@click.option("--device", metavar="ID", help="Only this device's frames.")
@json_option
def redecode_command(path: Path, device: str | None, as_json: bool) -> None:
    """Run stored frames through the profiles as they are now.

    Use it after giving a device a profile, or mending one. Records are added, revised or
    retracted, and upstreams follow. The frames never change, so it can be run again at any time.

    \b
    Example:
      waystation redecode --device soil-3
    """
    config = load_gateway(path, links=True)
    with open_writer(config) as writer:
        with gateway_store(config) as store:
            chosen = None
            if device is not None:
                found = store.devices.with_name(cell(device))
                if not found:
                    fix = suggest(device, store.devices.names(limit=1000))
                    raise UserError(f"There is no device {device!r}. {fix}")
                chosen = found[-1].id
            run = Redecoding(chosen, store.records.head(), store.events.last_id())
        total = run.remaining
        while run.remaining:
            show_progress(f"{1 - run.remaining / total:.0%} decoded again")
            run = writer.redecode(run)
        show_progress("")
    counts = {
        name: getattr(run, name) for name in ("frames", "new", "revised", "retracted", "damaged")
    }
    if as_json:
        print_json([counts])
    else:
        print_fields(counts)
