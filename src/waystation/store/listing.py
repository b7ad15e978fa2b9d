"""Records in the order of their times, however many there are and however slow their reader is.

Every statement is short, so no snapshot stays open. A receiver has an index of times. A gateway has
only its key index, so there the records whose times have moved are sorted apart, block by block.
"""

from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from itertools import chain, islice, repeat
from typing import Any, Final, NamedTuple

from msgspec.structs import replace

from waystation.model import INVALID, READING_TYPES, RETRACTED, Record
from waystation.packing import Shape
from waystation.store import feed, queries
from waystation.store.base import Store
from waystation.store.blocks import Block, Blocks
from waystation.store.feed import Spot, Wanted
from waystation.store.records import LIVENESS, TYPE_NUMBERS
from waystation.store.summaries import READINGS, TIME

_PAGE: Final = 1000
_BITS: Final = 4096  # ids to a word of `_Seen`


def all_of(devices: Sequence[int] | None, invalid_too: bool) -> Wanted:
    return Wanted(devices, READING_TYPES, RETRACTED if invalid_too else INVALID)


class _Group(NamedTuple):
    device: int
    shape: int
    is_moved: bool
    earliest: int
    latest: int


class _Seen:
    """A set of ids, at a bit each."""

    def __init__(self) -> None:
        self._words: dict[int, int] = {}

    def is_new(self, number: int) -> bool:
        """And from now on it is not."""
        word, bit = self._words.get(number // _BITS, 0), 1 << number % _BITS
        self._words[number // _BITS] = word | bit
        return not word & bit


class Listing:
    """Of the records that there are now. A store can serve only one at a time."""

    def __init__(self, store: Store, wanted: Wanted) -> None:
        self._store, self._wanted = store, wanted
        self._head = store.records.head()
        self._blocks = Blocks(store.connection, READINGS)
        self._chosen = f"flags & {wanted.without_flags} = 0"
        if wanted.devices is not None:
            self._chosen += f" AND {_among('device', wanted.devices)}"
        self._overlap = f"max(latest) >= {wanted.start} AND min(earliest) < {wanted.end}"
        sql = f"""SELECT device, shape, is_moved, min(earliest), max(latest) FROM {{parts}}
            GROUP BY device, shape, is_moved HAVING {self._overlap}"""
        groups = [_Group(*row) for row in self._blocks.query(sql, self._chosen)]
        shapes = store.records.shapes.get_many(sorted(each.shape for each in groups))
        self._shapes = {number: each for number, each in shapes.items() if self._suits(each)}
        self._groups = [each for each in groups if each.shape in self._shapes]
        self._unmoved = [each for each in self._groups if not each.is_moved]
        is_of_all = (wanted.devices, wanted.project, wanted.entity) == (None, None, None)
        self._devices = None if is_of_all else self.devices()

    def shapes(self) -> Iterable[Shape]:
        """Those that its records may have, the oldest first."""
        return self._shapes.values()

    def devices(self) -> list[int]:
        """Likewise."""
        return sorted({each.device for each in self._groups})

    def pages(self) -> Iterator[list[Record]]:
        """Each record comes once. One whose time is corrected meanwhile may come last."""
        seen = _Seen()
        spots: Iterator[Spot] = (
            self._receivers_spots()
            if self._store.is_receivers
            else merge(self._unmoved_spots(), self._moved_spots())
        )
        sizes = _page_sizes()
        while page := [number for _, number in islice(spots, next(sizes))]:
            if records := [each for each in self._load(page) if seen.is_new(each.id)]:
                yield records
        place = self._head
        sql = f"""SELECT changed, id FROM records INDEXED BY records_by_changed
            WHERE changed > ? AND {self._condition()} ORDER BY changed LIMIT {_PAGE}"""
        while rows := self._rows(sql, place):
            place, changed = rows[-1][0], self._load([number for _, number in rows])
            if records := [each for each in changed if seen.is_new(each.id)]:
                yield records

    def by_device(self) -> Iterator[Record]:
        """In one pass however many devices there are, as a gateway may have no index of them."""
        columns = f"SELECT {TIME} AS time, id, device"
        if self._store.is_receivers:
            first, last = self._range(self._groups)
            rows = f"{columns} FROM records WHERE {self._condition()} AND type < {LIVENESS}"
            parts = [f"{rows} AND {TIME} BETWEEN {first} AND {last}"]
        else:
            first, last = self._range(self._unmoved)
            parts = [f"{columns} {self._unmoved_source()} AND key_time BETWEEN {first} AND {last}"]
            if moved := [number for _, number in self._moved_blocks()]:
                parts.append(self._moved_rows(min(moved), max(moved)))
        sql = f"SELECT id FROM ({' UNION ALL '.join(parts)}) AS spots ORDER BY device, time, id"
        for page in queries.in_pages(self._store.connection, sql, _PAGE):
            yield from self._load([number for (number,) in page])

    def _receivers_spots(self) -> Iterator[Spot]:
        store, (first, last), after = self._store, self._range(self._groups), None
        wanted = replace(
            self._wanted,
            devices=self._devices,
            start=first,
            end=last + 1,
            project=None,
            entity=None,
        )
        for size in _page_sizes():
            feed.begin_snapshot(store)
            try:
                spots, after = feed.by_time(store, wanted, after, size, newest_first=False)
            finally:
                feed.end_snapshot(store)
            yield from (spot for spot in spots if spot[1] <= self._head)
            if after is None:
                return

    def _unmoved_spots(self) -> Iterator[Spot]:
        (first, last), number = self._range(self._unmoved), 0
        sql = f"""SELECT key_time, id {self._unmoved_source()} AND key_time BETWEEN ?1 AND ?2
            AND (key_time != ?1 OR id > ?3) ORDER BY key_time, id LIMIT ?4"""
        for size in _page_sizes():
            if not (spots := self._rows(sql, first, last, number, size)):
                return
            yield from spots
            first, number = spots[-1]

    def _moved_spots(self) -> Iterator[Spot]:
        """They wait in a temporary table until no other block can hold an earlier one."""
        if not (blocks := sorted(self._moved_blocks())):
            return
        self._rows("""DROP TABLE IF EXISTS temp.moved;
            CREATE TEMP TABLE moved (time, id, PRIMARY KEY (time, id)) WITHOUT ROWID""")
        take = f"""DELETE FROM moved WHERE (time, id) IN (
            SELECT * FROM moved WHERE time < ? ORDER BY time, id LIMIT {_PAGE}) RETURNING *"""
        bounds = [earliest for earliest, _ in blocks[1:]] + [self._wanted.end]
        for (_, number), bound in zip(blocks, bounds, strict=True):
            self._rows(
                f"INSERT INTO moved SELECT time, id FROM ({self._moved_rows(number, number)})"
            )
            while spots := self._rows(take, bound):
                yield from sorted(spots)

    def _range(self, groups: list[_Group]) -> tuple[int, int]:
        """The first and the last time to look at."""
        wanted = self._wanted
        first = max(wanted.start, min((each.earliest for each in groups), default=wanted.end))
        return first, min(wanted.end - 1, max((each.latest for each in groups), default=first))

    def _unmoved_source(self) -> str:
        return f"""FROM records INDEXED BY records_by_key
            WHERE coalesce(time_offset, 0) = 0 AND {self._condition()}"""

    def _moved_blocks(self) -> list[tuple[int, int]]:
        """Each with the earliest time that it may hold."""
        shapes = {each.shape for each in self._groups if each.is_moved}
        if not shapes:
            return []
        sql = f"""SELECT min(earliest), number FROM {{parts}} WHERE is_moved
            GROUP BY number HAVING {self._overlap}"""
        return self._blocks.query(
            sql, f"{self._chosen} AND {_among('+shape', shapes)}", smallest=True
        )

    def _moved_rows(self, first: int, last: int) -> str:
        size, wanted = self._blocks.smallest, self._wanted
        return f"""SELECT {TIME} AS time, id, device FROM records NOT INDEXED
            WHERE id > {Block(size, first).run[0]} AND id <= {Block(size, last).run[1]}
            AND time_offset != 0 AND {TIME} >= {wanted.start} AND {TIME} < {wanted.end}
            AND {self._condition()}"""

    def _condition(self) -> str:
        """Adding zero keeps a planner to the index that suits."""
        wanted = self._wanted
        parts = [
            f"id + 0 <= {self._head} AND flags & {wanted.without_flags} = 0",
            _among("type + 0", (TYPE_NUMBERS[kind] for kind in wanted.types)),
        ]
        if self._devices is not None:
            parts.append(_among("device", self._devices))
        return " AND ".join(parts)

    def _suits(self, record: Record | Shape) -> bool:
        wanted = self._wanted
        return (
            record.type in wanted.types
            and wanted.project in (None, record.project)
            and wanted.entity in (None, record.entity)
        )

    def _load(self, numbers: list[int]) -> Iterator[Record]:
        """Those that have not gone, and are wanted as they are now."""
        found, wanted = (
            {each.id: each for each in self._store.records.by_ids(numbers)},
            self._wanted,
        )
        for record in (found[number] for number in numbers if number in found):
            is_timely = (
                wanted.start
                <= (record.key_time if record.time is None else record.time)
                < wanted.end
            )
            if is_timely and not record.flags & wanted.without_flags and self._suits(record):
                yield record

    def _rows(self, sql: str, *bindings: int) -> list[Any]:
        return queries.all_rows(self._store.connection, sql, bindings)


def _page_sizes() -> Iterator[int]:
    """The first records come soon, even if they are rare ones."""
    return chain((10, _PAGE // 10), repeat(_PAGE))


def _among(column: str, numbers: Iterable[int]) -> str:
    return f"{column} IN ({','.join(map(str, numbers)) or 'NULL'})"
