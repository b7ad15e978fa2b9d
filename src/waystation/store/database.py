"""Opening a store file: one writer, synced commits, and only formats that we know."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Final

import apsw

from waystation import durable
from waystation.errors import UserError, describe
from waystation.store import allocation
from waystation.store.schema import Format

# Every commit rewrites the last page of each table, so small pages spare the card.
PAGE_SIZE: Final = 1024
_NEW_FILE: Final = f"PRAGMA page_size = {PAGE_SIZE}; PRAGMA auto_vacuum = INCREMENTAL"
WAL_SIZE: Final = 2 * 2**20
_WRITER: Final = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA journal_size_limit = {WAL_SIZE};
"""
_UNOPENABLE: Final[tuple[type[Exception], ...]] = (apsw.CantOpenError, apsw.ReadOnlyError)
_BUSY_TIMEOUT_MS: Final = 2000
MAGIC: Final = b"SQLite format 3"
# apsw raises the last for a text that is no longer UTF-8.
DAMAGE: Final = (apsw.CorruptError, apsw.NotADBError, UnicodeDecodeError)
DAMAGED: Final = "its file is damaged"


class StoreInUseError(UserError):
    pass


class NoRoomForIndexError(UserError):
    """SQLite makes that of the WAL afresh at each start."""


class DamagedError(UserError):
    pass


@contextmanager
def writer(path: Path, form: Format, vfs: str | None = None) -> Iterator[apsw.Connection]:
    """The only writing connection to a store, which is created or migrated first."""
    with locked(path), connected(path, form, vfs) as connection:
        yield connection


@contextmanager
def connected(
    path: Path, form: Format, vfs: str | None = None, *, alone: bool = False
) -> Iterator[apsw.Connection]:
    """Like `writer`, for the holder of the lock. `alone`, it needs no index and bars readers."""
    with ExitStack() as stack:
        with explained(path, OSError):
            if not path.exists():
                _create_private(_sign_of_making(path))
                durable.sync(path.parent)
            _create_private(path)  # SQLite gives its other files the same mode and owner
            connection = apsw.Connection(str(path), vfs=vfs)
            stack.callback(connection.close, True)  # a failed last checkpoint loses nothing
            connection.set_busy_timeout(_BUSY_TIMEOUT_MS)
            connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)  # if it proves damaged
            if alone:
                connection.pragma("locking_mode", "EXCLUSIVE")
            version = _version(connection, path, form)
            if connection.readonly("main"):
                raise PermissionError("it is read-only for this user")
            if version == 0:
                connection.execute(_NEW_FILE)
            connection.execute(_WRITER).fetchall()
            _sync_the_wal(connection, path)
            _migrate(connection, form, version)
            if is_unfinished(path):
                _sign_of_making(path).unlink()
                durable.sync(path.parent)
            connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0)
            # Or a statement that touches 64 KiB needs room in /var/tmp. A migration may still.
            connection.pragma("temp_store", "MEMORY")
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
    except DAMAGE as error:
        fix = "For a gateway's, run: waystation salvage. Restore a receiver's from a backup."
        raise DamagedError(f"{path} is damaged or is not a store: {error}. {fix}") from None
    except (apsw.FullError, apsw.IOError, apsw.BusyError) as error:
        is_index = getattr(error, "extendedresult", None) == apsw.SQLITE_IOERR_SHMSIZE
        kind, why = (NoRoomForIndexError, "the disk is full") if is_index else (UserError, error)
        raise kind(f"Cannot use the store {path}: {why}.") from None


def is_unfinished(path: Path) -> bool:
    """Whether its making was interrupted. It may then be empty or torn, and has lost nothing."""
    return _sign_of_making(path).exists()


def _sign_of_making(path: Path) -> Path:
    return path.with_name(f"{path.name}-unfinished")


def header_of(path: Path) -> bytes:
    """No connection of this process may be open, as closing a file drops its locks."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        return read_at(file, 0, 100) if path.stat().st_size else b""
    return b""


def read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    """Zeros stand for a bad sector, and for what is past the end."""
    try:
        return os.pread(file.fileno(), size, offset).ljust(size, b"\0")
    except OSError:
        return bytes(size)


def _sync_the_wal(connection: apsw.Connection, path: Path) -> None:
    """A killed writer may have left a commit unsynced, which we would now take as known."""
    size = path.stat().st_size
    if size >= connection.pragma("page_count") * connection.pragma("page_size"):
        allocation.keep_whole(connection, size)  # its end may be a reserve
    with suppress(apsw.FullError):  # which comes after the sync
        connection.wal_checkpoint()
    allocation.grow_by(connection, 0)


def unreadable(what: str) -> apsw.CorruptError:
    """For a row that makes no sense, as SQLite has no checksums."""
    return apsw.CorruptError(f"{what} cannot be read")


def _create_private(path: Path) -> None:
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
        durable.give_to_folders_owner(path)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    lock = path.with_name(f"{path.name}-lock")
    with explained(path, OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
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
    refuse_if_newer(path, form, version)
    return int(version)


def refuse_if_newer(path: Path, form: Format, version: int) -> None:
    if version > len(form.migrations):
        raise UserError(
            f"{path} has store format {version}, which is newer than this waystation knows "
            f"({len(form.migrations)}). It was left untouched. Upgrade waystation to open it."
        )


def _migrate(connection: apsw.Connection, form: Format, version: int) -> None:
    for reached, migration in enumerate(form.migrations[version:], version + 1):
        with transaction(connection):
            if isinstance(migration, str):
                connection.execute(migration)
            else:
                migration(connection)
            connection.pragma("application_id", form.application_id)
            connection.pragma("user_version", reached)
