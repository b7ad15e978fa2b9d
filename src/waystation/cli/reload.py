from pathlib import Path

import click

from waystation import control
from waystation.cli.common import config_option, load_config
from waystation.config.gateway import GatewayConfig
from waystation.config.receiver import ReceiverConfig
from waystation.receiver.loading import assign_all
from waystation.store import opening
from waystation.timekeeping.jobs import take_step
from waystation.writing import open_writer


@click.command("reload")
@config_option()
def reload_command(path: Path) -> None:
    """Apply changes to the devices in a config, whether or not its daemon is running.

    That covers names, profiles and assignments. Records follow in the background, which `status`
    shows. Sources, upstreams and heartbeat intervals need a restart.
    """
    config = load_config(path, links=False, profiles=True)
    if isinstance(config, GatewayConfig):
        with open_writer(config):
            pass
    else:
        _reload_receiver(config)
    click.echo("Reloaded.")


def _reload_receiver(config: ReceiverConfig) -> None:
    with control.connect(config.store_path) as client:
        if client is not None:
            client.ask(control.ReloadDevices(str(config.path)), type(None))
            return
    with opening.for_writing(config) as store:
        assign_all(store, config)
        while take_step(store, config.time_rules):
            pass
