from pathlib import Path

import click

from waystation import logs
from waystation.cli.common import config_option, load_gateway
from waystation.config import receiver
from waystation.config.files import ConfigFile
from waystation.errors import UserError


@click.command("run")
@config_option()
def run_command(path: Path) -> None:
    """Run the gateway until it is stopped."""
    from waystation import gateway

    config = load_gateway(path, links=True)
    logs.set_up()
    gateway.run(config)


@click.command("receive")
@config_option("receiver.toml")
def receive_command(path: Path) -> None:
    """Run the server that gateways deliver to."""
    from waystation.receiver import server

    config = load_receiver(path, links=True)
    logs.set_up()
    server.run(config)


def load_receiver(path: Path, *, links: bool) -> receiver.ReceiverConfig:
    file = ConfigFile(path)
    if not file.is_receiver:
        raise UserError(f"{path} is not a receiver's config: it needs [receiver], not [gateway].")
    return receiver.load(file, links=links)
