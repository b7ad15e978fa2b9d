"""Copying a SQLite store as of one moment, while its daemon goes on writing."""

import os
import shutil
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Final, TypeAlias

import apsw

from waystation import durable
from waystation.errors import UserError
from waystation.store import database
from waystation.store.schema import Format

Report: TypeAlias = Callable[[str], None]

MAX_WAL_GROWTH: Final = 2 * 10**9
_SPARE: Final = 10**6  # on the target
_PAGES_PER_STEP: Final = 4096
_INSTRUCTIONS_PER_REPORT: Final = 5_000_000


def back_up(store: Path, form: Format, target: Path, report: Report) -> None:
    """The target is there only once it is whole, synced and verified."""
    with database.reader(store, form) as source, durable.new_file(target) as file:
        try:
            with closing(apsw.Connection(file.name)) as copy:
                copy.execute("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF").fetchall()
                _copy(source, copy, store, target, report)
                # One file, which can be read on a stick that is write-protected.
                copy.execute(
                    "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF"
                ).fetchall()
            report("syncing")
            os.fsync(file.fileno())
            # So that what is verified comes from the medium, and not from memory.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            _verify(Path(file.name), report)
        except (apsw.FullError, apsw.IOError) as error:
            fix = "Check that it has room and is still mounted. FAT holds no file over 4 GB."
            raise UserError(f"Cannot write {target}: {error}. {fix}") from None


def _copy(
    source: apsw.Connection, copy: apsw.Connection, store: Path, target: Path, report: Report
) -> None:
    """In one transaction, or each of the daemon's commits would start the copy afresh.

    Until it ends, all that the daemon writes stays in the WAL.
    """
    source.execute("BEGIN")
    size = source.execute(
        "SELECT page_size * page_count FROM pragma_page_size, pragma_page_count"
    ).get
    wal, free = store.with_name(f"{store.name}-wal"), shutil.disk_usage(store.parent).free
    room = shutil.disk_usage(target.parent).free - _SPARE
    if target.parent.stat().st_dev == store.stat().st_dev:
        room, free = free // 2, free - size  # the daemon needs the rest
    if size > room:
        fault = f"{target.parent} can spare {max(room, 0) // 10**6:,} MB"
        raise UserError(f"The backup takes {size / 10**6:,.1f} MB, and {fault}. Use a larger disk.")
    wal_limit = _size(wal) + min(MAX_WAL_GROWTH, free // 2)
    with copy.backup("main", source, "main") as backup:
        while not backup.step(_PAGES_PER_STEP):
            report(f"{1 - backup.remaining / backup.page_count:.0%} copied")
            if _size(wal) > wal_limit:
                raise UserError(
                    "The backup was given up, as what arrived meanwhile took too much room. "
                    "Use a faster disk, or stop the daemon first."
                )
    source.execute("COMMIT")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _verify(path: Path, report: Report) -> None:
    steps = 0

    def tick() -> bool:
        nonlocal steps
        steps += 1
        report("verifying" + "." * (steps % 4))
        return False

    report("verifying")
    with closing(apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)) as copy:
        copy.set_progress_handler(tick, _INSTRUCTIONS_PER_REPORT)
        try:
            is_sound = copy.execute("PRAGMA quick_check(1)").get == "ok"
        except (apsw.CorruptError, apsw.NotADBError):
            is_sound = False
    if not is_sound:
        raise UserError(
            "The copy is damaged, and was not kept. Try another disk. If it happens there too, the "
            "store itself is damaged: save what can be read with waystation export."
        )
