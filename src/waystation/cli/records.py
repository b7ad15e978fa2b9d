import sys
from collections.abc import Iterator
from pathlib import Path

import click

from waystation.cli.common import config_option, json_option, load_config
from waystation.cli.output import cell, print_json, print_table
from waystation.config.gateway import GatewayConfig
from waystation.config.table import suggest
from waystation.derive.plan import Plan
from waystation.store import opening
from waystation.store.base import Store
from waystation.views import geojson, gpx, lines, spreadsheet
from waystation.views.records import View, listing

_MAPS = {"geojson": geojson.render, "gpx": gpx.render}


@click.command("records")
@config_option()
@click.option("--device", metavar="ID", help="Only this device's records.")
@click.option("--all", "invalid_too", is_flag=True, help="Add invalid records and conflicts.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["jsonl", "csv", *_MAPS], case_sensitive=False),
    help="csv has a cell for each value. geojson and gpx draw positions, and break at gaps.",
)
@json_option
def records_command(
    path: Path, device: str | None, invalid_too: bool, form: str | None, as_json: bool
) -> None:
    """List a gateway's or a receiver's records, oldest first.

    \b
    Examples:
      waystation records --device collar-7
      waystation records -c receiver.toml --all > everything.jsonl
      waystation records --device collar-7 --format gpx > collar-7.gpx
    """
    if invalid_too and form in _MAPS:
        raise click.UsageError(f"{form} draws valid positions only. Leave out --all, or use csv.")
    config = load_config(path, links=False)
    with opening.for_reading(config) as store:
        chosen = None
        if device is not None:
            chosen = [each.id for each in store.devices.with_name(cell(device))]
            if not chosen and not (isinstance(config, GatewayConfig) and device in config.devices):
                names = store.devices.names(limit=1000)
                fix = suggest(device, names)
                click.echo(cell(f"No device {device!r} has been heard. {fix}"), err=True)
        views = listing(store, chosen, invalid_too)
        if form not in (None, "jsonl"):
            pieces = _render(form, store, chosen, invalid_too, config.plan)
            sys.stdout.buffer.writelines(map(str.encode, pieces))
            sys.stdout.buffer.flush()
        elif as_json or form:
            print_json(views)
        elif not print_table(("time", "device", "key", "reading"), map(_row, views)):
            click.echo("No records.")


def _render(
    form: str | None, store: Store, devices: list[int] | None, invalid_too: bool, plan: Plan
) -> Iterator[str]:
    if form in _MAPS:
        return _MAPS[form](lines.tracks(store, devices, plan))
    return spreadsheet.render(store, devices, invalid_too)


def _row(view: View) -> tuple[object, ...]:
    paths = "+".join(dict.fromkeys(delivery["path"] for delivery in view["deliveries"]))
    flags = "".join(f" [{flag}]" for flag in view["flags"])
    reading = f"{view['type']} by {paths}{flags}: {cell(view['values'])}"
    return view["time"], view["device"], view["key"], reading
