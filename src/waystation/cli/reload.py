from pathlib import Path

import click

from waystation import control
from waystation.cli.common import config_option, load_config


@click.command("reload")
@config_option()
def reload_command(path: Path) -> None:
    """Make a running gateway or receiver read its devices anew.

    That covers names, profiles and assignments. Records follow in the background, which `status`
    shows. Sources, upstreams and heartbeat intervals need a restart.
    """
    config = load_config(path, links=False, profiles=True)
    with control.connect(config.store_path) as client:
        if client is None:
            click.echo("It is not running, and will read its config when it starts.")
        else:
            client.ask(control.ReloadDevices(str(config.path)), type(None))
            click.echo("Reloaded.")
