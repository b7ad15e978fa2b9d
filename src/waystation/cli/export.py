import re
from pathlib import Path
from typing import BinaryIO

import click

from waystation import control, times
from waystation.cli.common import config_option, json_option, load_gateway
from waystation.cli.output import Progress, print_fields, print_json
from waystation.cli.resending import choose_upstream
from waystation.errors import UserError, describe
from waystation.exporting import export
from waystation.spans import Spans
from waystation.store import opening, progress
from waystation.store.base import Store
from waystation.store.outbox import saved_progress
from waystation.views.devices import present
from waystation.wire import bundles
from waystation.wire.messages import Heading, ProtocolError


@click.command("export")
@config_option()
@click.argument("target", type=click.Path(path_type=Path))
@click.option("--pending", metavar="UPSTREAM", help="Only what this receiver still lacks.")
@click.option(
    "--after", type=click.File("rb"), metavar="BUNDLE", help="Only what is newer than this bundle."
)
@json_option
def export_command(
    path: Path, target: Path, pending: str | None, after: BinaryIO | None, as_json: bool
) -> None:
    """Write all records into a checksummed bundle, to be carried to a receiver.

    TARGET is a folder, such as a mounted USB stick, or the name of a new file. Nothing counts as
    delivered, as a stick can be lost. The bundle is not encrypted, so guard it as you would the
    positions in it.

    \b
    Example:
      waystation export /media/stick
      waystation import -c receiver.toml /media/stick/ridge-1-20260701T060000Z.wsb
    """
    config = load_gateway(path, links=False, profiles=False)
    with opening.for_reading(config) as store, Progress("exported") as shown:
        heading = Heading(config.id, config.site, store.id, max(present(config, store), 0))
        left_out = progress.Progress()
        if pending is not None:
            name, live = choose_upstream(config, pending), control.live_status(config.store_path)
            left_out = (live and live.progress.get(name)) or saved_progress(store, name)
            if not left_out.mirrors:
                raise UserError(f"{pending} is not a receiver, so what it has says nothing of one.")
        if after is not None:
            earlier = Spans.run(0, _end_of(after, store))
            left_out = left_out.covering([(lane, earlier) for lane in left_out.done])
        try:
            target = target / _file_name(heading) if target.is_dir() else target
            if target.exists():
                raise UserError(f"{target} exists. Name a new file, or a folder.")
            count = export(store, heading, left_out, target, shown.left)
        except OSError as error:
            raise UserError(f"Cannot write {target}: {describe(error)}.") from None
    summary = {"file": str(target), "records": count, "bytes": target.stat().st_size}
    if as_json:
        print_json([summary])
    else:
        print_fields(summary)


def _file_name(heading: Heading) -> str:
    """One that a FAT stick takes."""
    moment = re.sub(r"[-:]|\.\d+", "", str(times.format_time(heading.made_at)))
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', heading.gateway)}-{moment}.wsb"


def _end_of(file: BinaryIO, store: Store) -> int:
    try:
        reader = bundles.Reader(file)
        if damage := bundles.find_damage(reader):
            raise ProtocolError(damage)
    except ProtocolError as error:
        raise UserError(f"Cannot go on from {file.name}: {error}. Export without it.") from None
    if reader.heading.store != store.id or reader.through > store.records.head():
        raise UserError(f"{file.name} was not exported from this store. Export without --after.")
    return reader.through
