"""From either kind of config to its store."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import Any, overload

from waystation.config.database import Postgres
from waystation.config.gateway import GatewayConfig
from waystation.config.receiver import ReceiverConfig
from waystation.errors import UserError
from waystation.salvage.opening import for_command
from waystation.store import database, schema
from waystation.store.gateway import GatewayStore
from waystation.store.queries import StoreError
from waystation.store.receiver import ReceiverStore


@overload
def for_reading(config: ReceiverConfig) -> AbstractContextManager[ReceiverStore]: ...
@overload
def for_reading(config: GatewayConfig) -> AbstractContextManager[GatewayStore]: ...
@contextmanager
def for_reading(config: GatewayConfig | ReceiverConfig) -> Iterator[Any]:
    kind, form = _kind(config)
    if isinstance(config, ReceiverConfig) and config.database is not None:
        with _shared(config.database, writes=False) as store:
            yield store
        return
    with database.reader(config.store_path, form) as connection:
        yield kind(connection)


@overload
def for_writing(config: ReceiverConfig) -> AbstractContextManager[ReceiverStore]: ...
@overload
def for_writing(config: GatewayConfig) -> AbstractContextManager[GatewayStore]: ...
@contextmanager
def for_writing(config: GatewayConfig | ReceiverConfig) -> Iterator[Any]:
    path = config.store_path
    if isinstance(config, GatewayConfig):
        with for_command(path) as own:
            yield own
    elif config.database is not None:
        with _shared(config.database, writes=True) as store:
            yield store
    else:
        with database.writer(path, schema.RECEIVER) as connection, database.explained(path):
            yield ReceiverStore(connection)


@contextmanager
def _shared(server: Postgres, *, writes: bool) -> Iterator[ReceiverStore]:
    from waystation.store.postgres.connection import Connection
    from waystation.store.postgres.schema import EmptyError

    try:
        with ExitStack() as stack:
            try:
                store = ReceiverStore(
                    stack.enter_context(closing(Connection(server, writes=writes)))
                )
            except EmptyError:
                store = ReceiverStore(stack.enter_context(database.empty(schema.RECEIVER)))
            yield store
    except StoreError as error:
        raise UserError(f"The store failed: {error}. Check receiver.database.") from None


def _kind(
    config: GatewayConfig | ReceiverConfig,
) -> tuple[type[GatewayStore | ReceiverStore], schema.Format]:
    if isinstance(config, GatewayConfig):
        return GatewayStore, schema.GATEWAY
    return ReceiverStore, schema.RECEIVER
