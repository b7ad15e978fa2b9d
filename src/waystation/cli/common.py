"""The options that commands share, and reading their config."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final, TypeVar

import click

from waystation.config import gateway, receiver
from waystation.config.files import ConfigFile
from waystation.config.gateway import GatewayConfig
from waystation.config.receiver import ReceiverConfig
from waystation.errors import UserError

F = TypeVar("F", bound=Callable[..., Any])

_INSTALLED: Final = Path("/etc/waystation")


def config_option(name: str | None = None) -> Callable[[F], F]:
    names = [name] if name else ["gateway.toml", "receiver.toml"]

    def default() -> Path:
        """A box may have only a receiver. A folder that is closed to us is for sudo to open."""
        places = [Path(folder, each) for folder in ("", _INSTALLED) for each in names]
        found = (each for each in places if os.path.exists(each))  # noqa: PTH110, as it can raise
        is_closed = _INSTALLED.is_dir() and not os.access(_INSTALLED, os.X_OK)
        return next(found, _INSTALLED / names[0] if is_closed else places[0])

    return click.option(
        "-c",
        "--config",
        "path",
        type=click.Path(path_type=Path, readable=False),
        metavar="FILE",
        default=default,
        help=f"The config file. By default {' or '.join(names)}, here or in /etc/waystation.",
    )


json_option = click.option(
    "--json",
    "as_json",
    is_flag=True,
    callback=lambda _, __, asked: asked or not sys.stdout.isatty(),
    help="Print JSON, as is done anyway when the output is piped.",
)


site_option = click.option("--site", help="At a receiver, if several sites have such a device.")


def load_config(
    path: Path, *, links: bool, profiles: bool = False
) -> GatewayConfig | ReceiverConfig:
    """Without `links`, only as much as is needed to read the store."""
    file = ConfigFile(path)
    if file.is_receiver:
        return receiver.load(file, links=links)
    return gateway.load(file, links=links, profiles=links or profiles)


def load_gateway(path: Path, *, links: bool, profiles: bool = True) -> GatewayConfig:
    file = ConfigFile(path)
    if file.is_receiver:
        raise UserError(f"{path} is a receiver's config, and this command needs a gateway's.")
    return gateway.load(file, links=links, profiles=profiles)


def load_receiver(path: Path, *, links: bool) -> ReceiverConfig:
    file = ConfigFile(path)
    if not file.is_receiver:
        raise UserError(f"{path} is not a receiver's config: it needs [receiver], not [gateway].")
    return receiver.load(file, links=links)
