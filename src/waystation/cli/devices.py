from pathlib import Path

import click

from waystation.cli.common import config_option, json_option, load_config, site_option
from waystation.cli.output import print_json, print_table
from waystation.config.gateway import GatewayConfig
from waystation.store import opening
from waystation.views.attention import attention
from waystation.views.devices import find_device, history, list_devices, state


@click.command("devices")
@config_option()
@click.option("--history", "name", metavar="ID", help="One device's liveness, as intervals.")
@site_option
@json_option
def devices_command(path: Path, name: str | None, site: str | None, as_json: bool) -> None:
    """List devices: live, quiet, dark, replaying or unknown, and as of when."""
    config = load_config(path, links=False)
    with opening.for_reading(config) as store:
        if name is None:
            views = list_devices(config, store)
            columns = ["device", "liveness", "as_of", "last_time", "records", "entity"]
            columns[:0] = ["site"] if store.is_receivers else []
        else:
            views = history(store, find_device(store, name, site))
            columns = ["start", "end", "liveness", *(["gateway"] if store.is_receivers else [])]
    if as_json:
        print_json([views])
    elif not print_table(columns, ([view[column] for column in columns] for view in views)):
        click.echo("Nothing yet.")


@click.command("state")
@config_option()
@click.argument("name", metavar="ID")
@site_option
@json_option
def state_command(path: Path, name: str, site: str | None, as_json: bool) -> None:
    """Show a device's latest value of each field, with both of its times."""
    config = load_config(path, links=False, profiles=True)
    with opening.for_reading(config) as store:
        is_unheard = not store.devices.with_name(name) if name.isprintable() else False
        if is_unheard and isinstance(config, GatewayConfig) and name in config.devices:
            fields = {}
        else:
            fields = state(config, store, find_device(store, name, site))
    columns = ("time", "ingested_at", "stale", "value")
    if as_json:
        print_json([fields])
    elif not print_table(
        ("field", *columns), ((n, *map(f.get, columns)) for n, f in fields.items())
    ):
        click.echo("No valid readings yet.")


@click.command("attention")
@config_option()
@json_option
def attention_command(path: Path, as_json: bool) -> None:
    """List what is wrong, each with the command that mends it."""
    config = load_config(path, links=False)
    with opening.for_reading(config) as store:
        items = attention(config, store)
    if as_json:
        print_json([items])
        return
    for item in items:
        title = f"{item['device'] or 'gateway'}: {item['kind']} ({item['count']})"
        print_table(None, [(item["detail"],)], title)
        click.echo(f"  {item['command']}")
    if not items:
        click.echo("Nothing needs attention.")
