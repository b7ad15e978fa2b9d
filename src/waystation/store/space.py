"""How much room a gateway's store has left, and what it holds in reserve."""

import os
import shutil
from contextlib import ExitStack, suppress
from enum import IntEnum
from pathlib import Path
from typing import Final, NamedTuple

import apsw

from waystation.errors import describe
from waystation.store import allocation
from waystation.store.database import WAL_SIZE

NEARLY_FULL: Final = 64 * 10**6
RESERVE: Final = 2 * 2**20
_STEP: Final = 2**20  # by which the reserve is topped up
_UNLIMITED_PAGES: Final = 2**32 - 2
_WAL_HEADER: Final = 32


class Pressure(IntEnum):
    NONE = 0
    SHORT = 1  # what is delivered goes
    TIGHT = 2  # and what any upstream has
    FULL = 3  # senders that can wait are held back
    SHEDDING = 4  # what radios heard goes, the least valuable first
    NO_ROOM = 5  # what they hear now is only counted


# Each begins under this many bytes, or this share of all that the store can have if that is less.
_MARGINS: Final = {
    Pressure.SHORT: (NEARLY_FULL, 1 / 2),
    Pressure.TIGHT: (48 * 10**6, 3 / 8),
    Pressure.FULL: (32 * 10**6, 1 / 4),
    Pressure.SHEDDING: (1_500_000, 1 / 8),
    Pressure.NO_ROOM: (500_000, 1 / 16),
}


class Space(NamedTuple):
    used: int
    room: int  # in the file and on the disk
    most_at_once: int  # that the WAL can take

    def margin(self, pressure: Pressure) -> float:
        most, share = _MARGINS[pressure]
        return min(most, (self.used + self.room) * share)

    @property
    def pressure(self) -> Pressure:
        if self.room >= NEARLY_FULL:
            return Pressure.NONE
        return max((p for p in _MARGINS if self.room < self.margin(p)), default=Pressure.NONE)


class _Sizes(NamedTuple):
    page: int
    length: int  # of the database
    free_within: int
    allocated: int  # to its file
    free_on_disk: int


def _sizes(connection: apsw.Connection) -> _Sizes:
    sql = "SELECT * FROM pragma_page_size, pragma_page_count, pragma_freelist_count"
    page, pages, free = connection.execute(sql).get
    path = Path(connection.filename)
    try:
        file, disk = path.stat(), shutil.disk_usage(path.parent)
    except OSError as error:  # what goes into a file that is deleted must not be acknowledged
        raise apsw.IOError(f"{path}: {describe(error)}") from None
    # A reserve may be a hole, but what is written may just be compressed.
    allocated = min(file.st_size, max(file.st_blocks * 512, pages * page))
    return _Sizes(page, pages * page, free * page, allocated, disk.free)


def measure(connection: apsw.Connection) -> Space:
    sizes = _sizes(connection)
    used = sizes.length - sizes.free_within
    usable = sizes.free_on_disk // _STEP * _STEP
    return Space(used, max(sizes.allocated + usable - used, 0), WAL_SIZE * 3 // 4 + usable)


class Reserve:
    """Room at the end of the store's own two files.

    A spare file would not do: on a disk that root has filled, deleting it frees nothing for us.
    """

    def __init__(self, connection: apsw.Connection, afterwards: ExitStack) -> None:
        """`afterwards` must outlast the connection, whose locks go when any descriptor closes."""
        self._connection = connection
        self._file = os.open(connection.filename, os.O_WRONLY)
        afterwards.callback(os.close, self._file)
        self.is_all_there_is = False

    def keep(self) -> None:
        """Call it before and after each transaction, as a checkpoint cuts the file short."""
        with suppress(apsw.Error):  # which is for the transaction to find and report
            self._keep()

    def close(self) -> None:
        """On a full disk it is kept for the next start."""
        connection = self._connection
        with suppress(apsw.Error):
            if self.is_all_there_is:
                allocation.keep_wal_after_closing(connection)
            else:
                allocation.grow_by(connection, 0)
                self._commit_nothing()  # the last checkpoint cuts the file only if it must write

    def _keep(self) -> None:
        self._extend_wal()
        sizes = _sizes(self._connection)
        if sizes.allocated < sizes.length + RESERVE and sizes.free_on_disk >= _STEP:
            self._extend(
                min(sizes.length + RESERVE, sizes.allocated + sizes.free_on_disk - _STEP + 1)
            )
            sizes = _sizes(self._connection)
        was_all, self.is_all_there_is = self.is_all_there_is, sizes.free_on_disk < 2 * RESERVE
        if self.is_all_there_is:
            allocation.keep_whole(self._connection, sizes.allocated)
            # Pages that the file cannot take would stay in the WAL, and stop it from being reused.
            self._connection.pragma("max_page_count", max(sizes.allocated // sizes.page, 1))
            self._connection.wal_checkpoint()  # so that each transaction has all of the WAL
        elif was_all:
            allocation.grow_by(self._connection, _STEP)
            self._connection.pragma("max_page_count", _UNLIMITED_PAGES)

    def _extend(self, size: int) -> None:
        allocation.grow_by(self._connection, _STEP)
        with suppress(apsw.IOError, apsw.FullError, OSError):
            if size > (length := os.fstat(self._file).st_size):
                # A commit into an empty WAL notes the file's length. Were that one which no
                # checkpoint has synced, SQLite would call the store corrupt after a power cut.
                self._commit_nothing()
                # SQLite's own way would write every block, and again after each checkpoint.
                os.posix_fallocate(self._file, length, size + -size % _STEP - length)

    def _commit_nothing(self) -> None:
        self._connection.pragma("user_version", self._connection.pragma("user_version"))

    def _extend_wal(self) -> None:
        wal = Path(self._connection.filename_wal)
        with suppress(OSError):
            # Zeros in place of its header would look like damage.
            if _WAL_HEADER < wal.stat().st_size < WAL_SIZE:
                with wal.open("r+b") as file:
                    os.posix_fallocate(file.fileno(), 0, WAL_SIZE)
