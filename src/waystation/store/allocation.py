"""Having SQLite leave a store's file longer than the database in it."""

import ctypes
from typing import Final

import apsw

_LARGEST_CHUNK: Final = 2**30  # its size must fit a C int


def grow_by(connection: apsw.Connection, chunk: int) -> None:
    """The file grows, and is cut at each checkpoint, to whole chunks. With 0, to the database."""
    _control(connection, apsw.SQLITE_FCNTL_CHUNK_SIZE, ctypes.c_int(chunk))


def keep_whole(connection: apsw.Connection, size: int) -> None:
    """For as long as the database does not outgrow that size."""
    grow_by(connection, size // (size // _LARGEST_CHUNK + 1))


def keep_wal_after_closing(connection: apsw.Connection) -> None:
    connection.pragma("journal_size_limit", -1)
    _control(connection, apsw.SQLITE_FCNTL_PERSIST_WAL, ctypes.c_int(1))


def _control(connection: apsw.Connection, operation: int, value: ctypes.c_int) -> None:
    connection.file_control("main", operation, ctypes.addressof(value))
