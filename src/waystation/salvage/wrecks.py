"""The files of damaged stores, each set in a folder of its own beside the store."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

import msgspec

from waystation import durable
from waystation.errors import UserError
from waystation.store import database, schema
from waystation.store.salvaging import Report, Salvage

KEPT: Final = 3
_NAME: Final = re.compile(r"damaged-([0-9]{1,9})")
_ROOM_TO_BEGIN: Final = 8 * 2**20
_REPORT: Final = "report.json"


def insist_on_ours(store: Path, header: bytes) -> None:
    """As far as its header, which may be gone, can tell."""
    if header.startswith(database.MAGIC):
        version, application = int.from_bytes(header[60:64]), int.from_bytes(header[68:72])
        if application == schema.RECEIVER.application_id:
            fix = "Restore it from a backup, or start a new one. Its gateways refill it."
            raise UserError(f"{store} is a receiver's store. {fix}")
        if application == schema.GATEWAY.application_id:
            database.refuse_if_newer(store, schema.GATEWAY, version)


def set_aside(store: Path) -> None:
    """Or finish doing so. The store itself goes last, so a folder that has it has all."""
    found = _all(store.parent)
    store.touch(0o600)
    insist_on_ours(store, database.header_of(store))
    if shutil.disk_usage(store.parent).free < _ROOM_TO_BEGIN:
        _make_room(store)
    wreck = unsalvaged(store.parent)
    if wreck is None or (wreck / store.name).exists():
        wreck = store.parent / f"damaged-{_number(found[-1]) + 1 if found else 1}"
        wreck.mkdir(0o700)
        durable.give_to_folders_owner(wreck)
    for suffix in ("-wal", "-shm", "-journal", ""):
        if (file := Path(f"{store}{suffix}")).exists():
            file.rename(wreck / file.name)
            durable.sync(wreck)
            durable.sync(store.parent)
    for old in [each for each in found[: 1 - KEPT] if _is_spent(each)]:
        _remove(old)


def latest(folder: Path) -> Path | None:
    return next(reversed(_all(folder)), None)


def unsalvaged(folder: Path) -> Path | None:
    wreck = latest(folder)
    return wreck if wreck and not (wreck / _REPORT).exists() else None


def close(folder: Path, salvage: Salvage) -> None:
    wreck = (folder / salvage.wreck).parent
    if wreck.is_dir() and not Path(salvage.wreck).is_absolute():  # another card is only read
        with suppress(OSError):  # on a full disk. Without a report it is merely never removed.
            with durable.new_file(wreck / _REPORT) as file:
                file.write(msgspec.json.format(msgspec.json.encode(salvage.report)) + b"\n")
            durable.give_to_folders_owner(wreck / _REPORT)


def unfinished(folder: Path) -> list[Path]:
    return [each for each in _all(folder) if not _is_spent(each)]


def data_folder_of(store: Path) -> Path:
    return store.parent.parent if _number(store.parent) else store.parent


def report_of(wreck: Path) -> Report | None:
    try:
        return msgspec.json.decode((wreck / _REPORT).read_bytes(), type=Report)
    except (OSError, ValueError):
        return None


def removing(folder: Path) -> Iterator[None]:
    """Those that have nothing more to give, the oldest first."""
    for wreck in filter(_is_spent, _all(folder)):
        _remove(wreck)
        yield


def _make_room(store: Path) -> None:
    """The new store needs the old one's reserve, in which there is nothing."""
    from waystation.salvage.pages import Pages  # seldom needed

    for _ in removing(store.parent):
        pass
    with Pages(store) as pages:
        length, log = pages.stated_length * database.PAGE_SIZE, pages.log
    os.truncate(store, min(length, store.stat().st_size))
    if log.fault is None and (wal := Path(f"{store}-wal")).exists():
        os.truncate(
            wal, max(log.pages.values(), default=32 - database.PAGE_SIZE) + database.PAGE_SIZE
        )


def _remove(wreck: Path) -> None:
    """Half of one must not look like one to be salvaged."""
    gone = wreck.with_name("damaged-and-gone")
    shutil.rmtree(gone, ignore_errors=True)
    shutil.rmtree(wreck.rename(gone))


def _is_spent(wreck: Path) -> bool:
    report = report_of(wreck)
    return report is not None and not report.left_behind


def _all(folder: Path) -> list[Path]:
    return sorted((each for each in folder.iterdir() if _number(each)), key=_number)


def _number(wreck: Path) -> int:
    match = _NAME.fullmatch(wreck.name)
    return int(match[1]) if match else 0
