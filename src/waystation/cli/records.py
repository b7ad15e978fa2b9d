from pathlib import Path

import click

from waystation.cli.common import config_option, json_option, load_config
from waystation.cli.output import cell, print_json, print_table
from waystation.config.gateway import GatewayConfig
from waystation.config.table import suggest
from waystation.store import opening
from waystation.views.records import View, listing


@click.command("records")
@config_option()
@click.option("--device", metavar="ID", help="Only this device's records.")
@click.option("--all", "invalid_too", is_flag=True, help="Add invalid records and conflicts.")
@json_option
def records_command(path: Path, device: str | None, invalid_too: bool, as_json: bool) -> None:
    """List a gateway's or a receiver's records, oldest first.

    \b
    Examples:
      waystation records --device collar-7
      waystation records -c receiver.toml --all > everything.jsonl
    """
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
        if as_json:
            print_json(views)
        elif not print_table(("time", "device", "key", "reading"), map(_row, views)):
            click.echo("No records.")


def _row(view: View) -> tuple[object, ...]:
    paths = "+".join(dict.fromkeys(delivery["path"] for delivery in view["deliveries"]))
    flags = "".join(f" [{flag}]" for flag in view["flags"])
    reading = f"{view['type']} by {paths}{flags}: {cell(view['values'])}"
    return view["time"], view["device"], view["key"], reading
