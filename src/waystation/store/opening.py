"""From either kind of config to its store."""

from collections.abc import Iterator
from contextlib import contextmanager

from waystation.config.gateway import GatewayConfig
from waystation.config.receiver import ReceiverConfig
from waystation.store import database, schema
from waystation.store.gateway import GatewayStore
from waystation.store.receiver import ReceiverStore


@contextmanager
def for_reading(config: GatewayConfig | ReceiverConfig) -> Iterator[GatewayStore | ReceiverStore]:
    kind, form = _kind(config)
    with database.reader(config.store_path, form) as connection:
        yield kind(connection)


@contextmanager
def for_writing(config: GatewayConfig | ReceiverConfig) -> Iterator[GatewayStore | ReceiverStore]:
    kind, form = _kind(config)
    path = config.store_path
    with database.writer(path, form) as connection, database.explained(path):
        yield kind(connection)


def _kind(
    config: GatewayConfig | ReceiverConfig,
) -> tuple[type[GatewayStore | ReceiverStore], schema.Format]:
    if isinstance(config, GatewayConfig):
        return GatewayStore, schema.GATEWAY
    return ReceiverStore, schema.RECEIVER
