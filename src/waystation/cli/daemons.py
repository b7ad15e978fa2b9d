from pathlib import Path

import click

from waystation import logs
from waystation.cli.common import config_option, load_gateway, load_receiver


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
