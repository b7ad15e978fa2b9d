import signal
from pathlib import Path

import click

from waystation import logs
from waystation.cli.common import config_option, load_gateway, load_receiver


def _hold_reloads() -> None:
    """Until the daemon is ready for them, as SIGHUP would otherwise end it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])


@click.command("run")
@config_option()
def run_command(path: Path) -> None:
    """Run the gateway until it is stopped."""
    _hold_reloads()
    from waystation import running

    config = load_gateway(path, links=True)
    logs.set_up()
    running.run(config)


@click.command("receive")
@config_option("receiver.toml")
def receive_command(path: Path) -> None:
    """Run the server that gateways deliver to."""
    _hold_reloads()
    from waystation.receiver import server

    config = load_receiver(path, links=True)
    logs.set_up()
    server.run(config)
