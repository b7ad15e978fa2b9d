"""The options that commands share, and getting from a config file to its store."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from waystation.config import gateway, receiver
from waystation.config.files import ConfigFile
from waystation.config.gateway import GatewayConfig
from waystation.config.receiver import ReceiverConfig
from waystation.errors import UserError
from waystation.store import database, opening, schema
from waystation.store.gateway import GatewayStore
from waystation.store.receiver import ReceiverStore

F = TypeVar("F", bound=Callable[..., Any])


def config_option(name: str = "gateway.toml") -> Callable[[F], F]:
    def default() -> Path:
        installed = Path("/etc/waystation", name)
        return installed if not Path(name).exists() and installed.exists() else Path(name)

    return click.option(
        "-c",
        "--config",
        "path",
        type=click.Path(path_type=Path, readable=False),
        metavar="FILE",
        default=default,
        help=f"The config file. By default {name}, here or in /etc/waystation.",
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


@contextmanager
def gateway_store(config: GatewayConfig) -> Iterator[GatewayStore]:
    with database.reader(config.store_path, schema.GATEWAY) as connection:
        yield GatewayStore(connection)


@contextmanager
def receiver_store(config: ReceiverConfig) -> Iterator[ReceiverStore]:
    with opening.for_reading(config) as store:
        yield store
