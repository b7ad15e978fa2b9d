from pathlib import Path
from typing import BinaryIO

import click

from waystation import control
from waystation.cli.common import config_option, json_option, load_gateway
from waystation.cli.output import Progress, print_fields, print_json
from waystation.cli.resending import choose_upstream
from waystation.cli.targets import new_target
from waystation.config.gateway import GatewayConfig
from waystation.errors import UserError
from waystation.exporting import Choice, ending_at, export
from waystation.spans import Spans
from waystation.store import opening
from waystation.store.base import Store
from waystation.store.outbox import saved_progress
from waystation.upstreams.native import TRAITS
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
        store.insist_on_whole()
        heading = Heading(config.id, config.site, store.id, max(present(config, store), 0))
        choice = Choice() if pending is None else _lacking(config, store, pending)
        if after is not None:
            earlier = Spans.run(0, _end_of(after, store))
            choice.left_out = choice.left_out.covering([(n, earlier) for n in choice.left_out.done])
        with new_target(target, config.id, ".wsb") as target:
            count = export(store, heading, choice, target, shown.left)
    summary = {"file": str(target), "records": count, "bytes": target.stat().st_size}
    if as_json:
        print_json([summary])
    else:
        print_fields(summary)


def _lacking(config: GatewayConfig, store: Store, upstream: str) -> Choice:
    name, live = choose_upstream(config, upstream), control.live_status(config.store_path)
    if config.upstream_tables[name].text("type") != "waystation":
        raise UserError(f"{name} is not a receiver, so what it has says nothing of one.")
    progress = (live and live.progress.get(name)) or saved_progress(store, name)
    return Choice(name, config.rules_of(name, TRAITS), progress)


def _end_of(file: BinaryIO, store: Store) -> int:
    try:
        reader = bundles.Reader(file)
        if damage := bundles.find_damage(reader):
            raise ProtocolError(damage)
    except ProtocolError as error:
        raise UserError(f"Cannot go on from {file.name}: {error}. Export without it.") from None
    through = min(reader.ending.through, store.records.head())
    if reader.heading.store != store.id or reader.ending != ending_at(store, through):
        fault = "is not from this store, or the store was restored since"
        raise UserError(f"{file.name} {fault}. Export without --after.")
    return through
