"""Opening a gateway's store whatever has become of it."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from waystation.salvage import wal, wrecks
from waystation.store import database, schema
from waystation.store.database import DamagedError
from waystation.store.gateway import GatewayStore

log = logging.getLogger(__name__)


@contextmanager
def opened(
    path: Path, fault: str | None = None, seconds: float = 0, vfs: str | None = None
) -> Iterator[GatewayStore]:
    """For the holder of its lock. A damaged one is set aside, and salvaged for so many `seconds`.

    `fault` is damage that is already known.
    """
    with ExitStack() as stack:
        with database.explained(path, OSError):
            if not (fault := fault or _fault_of(path)):
                try:
                    store = _connect(stack, path, vfs)
                except DamagedError:
                    fault = database.DAMAGED
            if fault:
                stack.close()
                wrecks.set_aside(path)
                store = _connect(stack, path, vfs)
            _resume_salvage(store, path, fault, seconds)
        yield store


@contextmanager
def for_command(path: Path, fault: str | None = None) -> Iterator[GatewayStore]:
    """With any salvage finished."""
    with (
        database.locked(path),
        opened(path, fault, float("inf")) as store,
        database.explained(path),
    ):
        yield store


def _connect(stack: ExitStack, path: Path, vfs: str | None) -> GatewayStore:
    try:
        connection = stack.enter_context(database.connected(path, schema.GATEWAY, vfs))
    except database.NoRoomForIndexError:
        log.warning("the disk is full, so commands cannot read the store until there is room")
        connection = stack.enter_context(database.connected(path, schema.GATEWAY, vfs, alone=True))
    with database.explained(path):
        store = GatewayStore(connection)
        store.clock(trust_system=False)  # it reads the newest frame, which most else needs too
    return store


def _fault_of(path: Path) -> str | None:
    """What SQLite would pass over in silence."""
    if (wreck := wrecks.unsalvaged(path.parent)) and not (wreck / path.name).exists():
        return "it was being set aside"
    if database.is_unfinished(path):
        return None
    log_file, header = wal.read(path), database.header_of(path)
    if header and not header.startswith(database.MAGIC):
        return database.DAMAGED
    if not header and not wreck and (path.exists() or log_file.pages):
        return "its file is empty"
    return log_file.fault


def _resume_salvage(store: GatewayStore, path: Path, fault: str | None, seconds: float) -> None:
    wreck = wrecks.unsalvaged(path.parent)
    if not (wreck or store.missing_through):
        return
    from waystation.salvage import beginning, pages, rescuing, tables  # seldom needed

    deadline = time.monotonic() + seconds
    if wreck and not store.events.last_id():
        cause = fault or "it was damaged"
        log.error("the store is rebuilt, as %s. Its files are kept in %s", cause, wreck)
        with pages.Pages(wreck / path.name) as file:
            found = tables.Tables(file, store.connection)
            beginning.begin(store, found, f"{wreck.name}/{path.name}", cause)
        known = {
            Path(each.wreck).parent.name
            for each in store.salvaging.pending + store.salvaging.postponed
        }
        for other in (each for each in wrecks.unfinished(path.parent) if each.name not in known):
            log.error("%s is not fully salvaged. Run: waystation salvage %s", other.name, other)
    with closing(rescuing.rescue(store)) as steps:
        for _ in steps:
            if time.monotonic() > deadline:
                return
