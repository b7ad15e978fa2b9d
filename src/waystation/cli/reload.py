from pathlib import Path

import click
from msgspec.structs import asdict

from waystation import control
from waystation.cli.common import config_option, json_option, load_config
from waystation.cli.output import cell, print_json
from waystation.config.receiver import ReceiverConfig
from waystation.crew import Changes
from waystation.errors import UserError
from waystation.naming.applying import apply_to_store

_NO_DAEMON = "No daemon runs on this store. It now has the config's devices and assignments."
_SHARED = (
    "The store now has the config's assignments. For all else, send each receiver SIGHUP, "
    "as `systemctl reload` does."
)


@click.command("reload")
@config_option()
@json_option
def reload_command(path: Path, as_json: bool) -> None:
    """Apply a changed config, as SIGHUP does.

    Only what has changed is restarted, and a config with a fault changes nothing. Records follow
    in the background, which `status` shows.

    \b
    Example:
      waystation reload -c /etc/waystation/gateway.toml
    """
    config = load_config(path, links=False, profiles=True)
    with control.connect(config.store_path) as client:
        changes = client and control.reload(client, config.path)
    is_shared = isinstance(config, ReceiverConfig) and config.database is not None
    if changes is None:
        if not (is_shared or config.store_path.exists()):
            fix = "Start the daemon or, if the config has moved its store, restart it."
            raise UserError(
                f"There is nothing to reload: {config.store_path} does not exist. {fix}"
            )
        apply_to_store(config)
    said = f"Reloaded: {changes}." if changes else _SHARED if is_shared else _NO_DAEMON
    if as_json:
        print_json(
            [{"reloaded": bool(changes), "detail": said} | asdict(changes or Changes([], [], []))]
        )
    else:
        click.echo(cell(said))
