from pathlib import Path

import click

from waystation import control, times
from waystation.cli.common import config_option, load_config
from waystation.config.gateway import GatewayConfig
from waystation.config.receiver import ReceiverConfig
from waystation.derive.service import settle
from waystation.receiver.loading import assign_all
from waystation.store import opening
from waystation.writing import open_writer


@click.command("reload")
@config_option()
def reload_command(path: Path) -> None:
    """Apply changes to the devices in a config, whether or not its daemon is running.

    That covers names, profiles, assignments, what is derived and alarms and, at a receiver on
    SQLite, limits and token files.
    Records follow in the background, which `status` shows. All else needs a restart.
    """
    config = load_config(path, links=False, profiles=True)
    if isinstance(config, GatewayConfig):
        with open_writer(config):
            pass
        click.echo("Reloaded.")
    else:
        click.echo(_reload_receiver(config))


def _reload_receiver(config: ReceiverConfig) -> str:
    """Returns what to tell the user."""
    with control.connect(config.store_path) as client:
        if client is not None:
            client.ask(control.ReloadDevices(str(config.path)), type(None))
            return "Reloaded devices, alarms, limits and token files. All else needs a restart."
    with opening.for_writing(config) as store:
        assign_all(store, config)
        settle(store, config.time_rules, config.plan, times.now())
    if config.database is None:
        return "Reloaded."
    return (
        "Reloaded assignments only. Running receivers keep their old limits, token files "
        "and other settings until each is restarted."
    )
