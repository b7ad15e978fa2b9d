"""Opening a store file: one writer, synced commits, and only formats that we know."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Final

import apsw

from waystation.errors import UserError, describe
from waystation.store.schema import Format

# Every commit rewrites the last page of each table, so small pages spare the card.
_NEW_FILE: Final = "PRAGMA page_size = 1024; PRAGMA auto_vacuum = INCREMENTAL"
_WRITER: Final = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA journal_size_limit = 2097152;
"""
_UNOPENABLE: Final[tuple[type[Exception], ...]] = (apsw.CantOpenError, apsw.ReadOnlyError)
_BUSY_TIMEOUT_MS: Final = 2000


class StoreInUseError(UserError):
    pass


@contextmanager
def writer(path: Path, form: Format, vfs: str | None = None) -> Iterator[apsw.Connection]:
    """The only writing connection to a store, which is created or migrated first."""
    with ExitStack() as stack:
        with explained(path, OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(_lock(path))
            _create_private(path)  # SQLite gives its other files the same mode and owner
            connection = apsw.Connection(str(path), vfs=vfs)
            stack.callback(connection.close, True)  # a failed last checkpoint loses nothing
            connection.set_busy_timeout(_BUSY_TIMEOUT_MS)
            version = _version(connection, path, form)
            if connection.readonly("main"):
                raise PermissionError("it is read-only for this user")
            if version == 0:
                connection.execute(_NEW_FILE)
            connection.execute(_WRITER).fetchall()
            # A killed writer may have left a commit unsynced, which we would now take as known.
            connection.wal_checkpoint()
            _migrate(connection, form, version)
        yield connection


@contextmanager
def reader(path: Path, form: Format) -> Iterator[apsw.Connection]:
    """A read-only connection. A store that does not exist yet reads as an empty one."""
    with explained(path, OSError):
        exists = path.exists()
    with explained(path), ExitStack() as stack:
        version = 0
        if exists:
            connection = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)
            stack.callback(connection.close, True)
            connection.set_busy_timeout(_BUSY_TIMEOUT_MS)
            version = _version(connection, path, form)
        if version == 0:
            connection = stack.enter_context(empty(form))
        elif version < len(form.migrations):
            with writer(path, form):
                pass
        yield connection


@contextmanager
def empty(form: Format) -> Iterator[apsw.Connection]:
    with closing(apsw.Connection(":memory:")) as connection:
        _migrate(connection, form, 0)
        yield connection


@contextmanager
def transaction(connection: apsw.Connection) -> Iterator[None]:
    """On disk when the block ends, or not there at all if it raises."""
    connection.execute("BEGIN IMMEDIATE")
    try:
        yield
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")


@contextmanager
def explained(path: Path, *also: type[Exception]) -> Iterator[None]:
    """Turn a failure of the store's file into a sentence."""
    try:
        yield
    except also + _UNOPENABLE as error:
        fix = "Check the path, and run this as the user who owns it."
        raise UserError(f"Cannot open the store {path}: {describe(error)}. {fix}") from None
    except (apsw.NotADBError, apsw.CorruptError) as error:
        fix = "Keep it and its -wal file. Moving both aside starts a new store."
        raise UserError(f"{path} is damaged or is not a store: {error}. {fix}") from None
    except (apsw.FullError, apsw.IOError, apsw.BusyError) as error:
        raise UserError(f"Cannot use the store {path}: {error}.") from None


def _create_private(path: Path) -> None:
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
        if os.geteuid() == 0:  # a command run with sudo must not lock the service out
            folder = path.parent.stat()
            os.chown(path, folder.st_uid, folder.st_gid, follow_symlinks=False)


@contextmanager
def _lock(path: Path) -> Iterator[None]:
    lock = path.with_name(f"{path.name}-lock")
    _create_private(lock)
    descriptor = os.open(lock, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            fix = "Stop that one first, or give this one a store of its own."
            raise StoreInUseError(f"Another waystation is using {path}. {fix}") from None
        yield
    finally:
        os.close(descriptor)


def _version(connection: apsw.Connection, path: Path, form: Format) -> int:
    application_id, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_schema)"
        " FROM pragma_application_id, pragma_user_version"
    ).get
    if tables and application_id != form.application_id:
        raise UserError(f"{path} is not a waystation {form.role}'s store. Choose another path.")
    if version > len(form.migrations):
        raise UserError(
            f"{path} has store format {version}, which is newer than this waystation knows "
            f"({len(form.migrations)}). It was left untouched. Upgrade waystation to open it."
        )
    return int(version)


def _migrate(connection: apsw.Connection, form: Format, version: int) -> None:
    for reached, migration in enumerate(form.migrations[version:], version + 1):
        with transaction(connection):
            if isinstance(migration, str):
                connection.execute(migration)
            else:
                migration(connection)
            connection.pragma("application_id", form.application_id)
            connection.pragma("user_version", reached)
