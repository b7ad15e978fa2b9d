"""Telling whether a store still has the past that it had when a cursor was made.

A restored store uses places in its change sequence again, so a place alone proves nothing. A mark
therefore names the latest of all that causes changes (a batch, a curation, an undoing), whose
times a restored store cannot repeat. For changes that follow from older causes, it also names the
newest record and the one that changed last.
"""

from typing import Any

from msgspec import Struct

from waystation.model import digest
from waystation.packing import Natural
from waystation.store import queries
from waystation.store.base import Store


class Mark(Struct, array_like=True, frozen=True):
    head: Natural
    batch: Natural
    curation: Natural
    undone: Natural
    holder: Natural  # of the place `head`
    # Digests, with the store's random id in them so that they give nothing away.
    lasting: int = 0
    passing: int = 0  # of the holder, until it changes again


def mark_now(store: Store) -> Mark:
    head = store.records.head()
    sql = """SELECT (SELECT max(id) FROM batches), (SELECT max(id) FROM curations),
        (SELECT id FROM curations WHERE undone_at IS NOT NULL ORDER BY undone_at DESC LIMIT 1)"""
    batch, curation, undone = (number or 0 for number in _row(store, sql))
    holder = _holder(store, head)
    named = head, batch, curation, undone, holder[0] if holder else 0
    return Mark(*named, _lasting(store, Mark(*named)), digest(store.id, holder))


def still_holds(store: Store, mark: Mark) -> bool:
    if mark.lasting != _lasting(store, mark):
        return False
    holder = _holder(store, mark.head)
    if holder or not mark.head:
        return mark.passing == digest(store.id, holder)
    sql = "SELECT id FROM records WHERE id = ? AND changed > ?"
    return bool(_row(store, sql, mark.holder, mark.head))


def _lasting(store: Store, mark: Mark) -> int:
    newest = """SELECT id, key_time, device, type, fingerprint FROM records
        WHERE id <= ? ORDER BY id DESC LIMIT 1"""
    return digest(
        store.id,
        _row(store, newest, mark.head),
        _row(store, "SELECT sender, collected_at, loaded_at FROM batches WHERE id = ?", mark.batch),
        _row(store, "SELECT made_at FROM curations WHERE id = ?", mark.curation),
        _row(store, "SELECT undone_at FROM curations WHERE id = ?", mark.undone),
    )


def _holder(store: Store, place: int) -> tuple[Any, ...]:
    sql = "SELECT id FROM records WHERE changed = ? OR (id = ? AND changed IS NULL)"
    if not (row := _row(store, sql, place, place)):
        return ()
    record = store.records.by_id(row[0])
    return record.id, record.revision, record.time, record.flags, record.project, record.entity


def _row(store: Store, sql: str, *bindings: int) -> tuple[Any, ...]:
    return next(iter(queries.all_rows(store.connection, sql, bindings)), ())
