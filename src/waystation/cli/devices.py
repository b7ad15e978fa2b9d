from importlib import import_module
from pathlib import Path

import click
from click.core import ParameterSource

from waystation.cli.common import config_option, json_option, load_config, site_option
from waystation.cli.output import print_json, print_table
from waystation.cli.reading import reading
from waystation.config.gateway import GatewayConfig
from waystation.views.attention import attention
from waystation.views.devices import find_device, history, list_devices, state

_EDITORS = {"add": "naming", "assign": "naming", "retire": "naming", "import": "device_list"}


class _Editors(click.Group):
    """They are imported only when used, so that listing stays quick."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_EDITORS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _EDITORS:
            return None
        module = import_module(f"waystation.cli.{_EDITORS[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command


@click.group("devices", cls=_Editors, invoke_without_command=True)
@config_option()
@click.option("--history", "name", metavar="ID", help="One device's liveness, as intervals.")
@site_option
@json_option
def devices_command(path: Path, name: str | None, site: str | None, as_json: bool) -> None:
    """List devices: live, quiet, dark, replaying or unknown, and as of when.

    The commands below change them in the config, with no restart.
    """
    context = click.get_current_context()
    if context.invoked_subcommand:  # which takes the options that stand before its name
        source = context.get_parameter_source
        given = {k: v for k, v in context.params.items() if source(k) != ParameterSource.DEFAULT}
        given.pop("name", None)
        context.default_map = {context.invoked_subcommand: given}
        return
    config = load_config(path, links=False)
    with reading(config) as store:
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
    with reading(config) as store:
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
    with reading(config) as store:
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
