"""The last resort on a full disk: giving up what radios heard, the least valuable first.

Nothing that was acknowledged to its sender is touched.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, Final

import msgspec

from waystation.clock import Stamp
from waystation.model import Record, RecordType
from waystation.store import losses, queries
from waystation.store.gateway import GatewayStore
from waystation.store.records import TYPE_NUMBERS

_TYPES: Final[tuple[RecordType, ...]] = ("measurement", "state", "position", "event")
_ROWS_PER_STEP: Final = 100
_SIBLINGS: Final = 1000  # how far apart the records of one frame can be
_AMONG: Final = "IN (SELECT value FROM json_each(?))"
_OF_RADIOS: Final = f"origin IN (SELECT id FROM origins WHERE body ->> 0 {_AMONG})"

# Removes what it can of some records within a transaction, and returns those.
Remove = Callable[[Sequence[Record]], Sequence[Record]]


class Shedder:
    def __init__(self, store: GatewayStore, remove: Remove) -> None:
        self._store, self._remove = store, remove
        self._searched: dict[object, int] = {}  # by kind, the id up to which nothing is left

    def steps(self, radios: Collection[str], stamp: Stamp, last_place: int) -> Iterator[None]:
        """Each is a transaction that removes some of the oldest of the least valuable kind."""
        for source in radios:
            while self._shed_strangers(source):
                yield
        last_event = self._store.events.last_id() - 1  # the newest holds our latest id and time
        kinds: list[tuple[object, int, Callable[[int, int], int]]] = [
            *((bad, last_event, partial(self._frames, radios, stamp, bad)) for bad in (0, 1)),
            *((kind, last_place, partial(self._records, radios, stamp, kind)) for kind in _TYPES),
        ]
        for kind, last, shed in kinds:
            while (after := self._searched.get(kind, 0)) < last:
                self._searched[kind] = shed(after, min(after + queries.ROWS_SEARCHED_AT_ONCE, last))
                yield

    def _shed_strangers(self, source: str) -> bool:
        with self._store.transaction():
            return self._store.inbox.drop_oldest(source, _ROWS_PER_STEP)

    def _frames(
        self, radios: Collection[str], stamp: Stamp, bad: int, after: int, through: int
    ) -> int:
        """A time that may yet be repaired needs its frame."""
        sql = f"""SELECT id FROM events LEFT JOIN remarks ON event = id
            WHERE id > ? AND id <= ? AND (problem IS NOT NULL) = ?3 AND {_OF_RADIOS}
            AND (?3 OR clock NOT IN (
                SELECT id FROM clocks WHERE body ->> 'boot_id' = ? AND body ->> 'voucher' IS NULL
            )) ORDER BY id LIMIT {_ROWS_PER_STEP}"""
        unvouched = None if stamp.span.trusted else stamp.span.boot_id
        found = [n for (n,) in self._rows(sql, after, through, bad, _json(radios), unvouched)]
        if found:
            with losses.counting(self._store, stamp.at) as lost:
                self._delete_frames(found)
                lost.frames += len(found) * bad
                lost.raw_copies += len(found) * (not bad)
        return found[-1] if len(found) == _ROWS_PER_STEP else through

    def _records(
        self, radios: Collection[str], stamp: Stamp, kind: RecordType, after: int, through: int
    ) -> int:
        store = self._store
        sql = f"""SELECT * FROM records NOT INDEXED WHERE id > ? AND id <= ? AND type = ?
            AND shape IN (SELECT id FROM shapes WHERE body ->> 'source' {_AMONG})
            ORDER BY id LIMIT {_ROWS_PER_STEP}"""
        rows = self._rows(sql, after, through, TYPE_NUMBERS[kind], _json(radios))
        found = [*map(store.records.from_row, rows)]
        if only_heard := [r for r in found if all(d.source in radios for d in r.deliveries)]:
            with losses.counting(store, stamp.at) as lost:
                gone = self._remove(only_heard)
                lost.records += len(gone)
                sql = "SELECT event FROM records WHERE id BETWEEN ? AND ?"
                near = self._rows(sql, found[0].id - _SIBLINGS, found[-1].id + _SIBLINGS)
                needed = {store.events.last_id(), *(event for (event,) in near)}
                self._delete_frames({d.event for r in gone for d in r.deliveries} - needed)
        return found[-1].id if len(found) == _ROWS_PER_STEP else through

    def _delete_frames(self, numbers: Collection[int]) -> None:
        for rows in ("remarks WHERE event", "events WHERE id"):
            self._rows(f"DELETE FROM {rows} {_AMONG}", _json(numbers))

    def _rows(self, sql: str, *bindings: object) -> list[Any]:
        return queries.all_rows(self._store.connection, sql, bindings)


def _json(items: Collection[object]) -> str:
    return msgspec.json.encode([*items]).decode()
