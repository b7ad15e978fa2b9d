"""The matcher's view of the store: records are changed in memory and written together."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import Final

from waystation.merging import Effect
from waystation.model import INVALID, RESULT_KINDS, Key, Record, Twin
from waystation.store import queries
from waystation.store.dirty import Dirt, mark_vacated, mask_of
from waystation.store.records import Records

_MAX_PREFETCHED_TWINS: Final = 20_000


class StoreLedger:
    """Lives within one transaction."""

    def __init__(self, connection: queries.Connection, records: Records) -> None:
        self._connection = connection
        self._records = records
        self._written = self.head = records.head()
        self._by_key: dict[Key, Record | None] = {}
        self._by_id: dict[int, Record] = {}
        self._new: list[Record] = []
        self._updated: dict[int, Record] = {}
        self._indexed: dict[int, tuple[Twin, ...]] = {}
        self._were_invalid: set[int] = set()
        self._old_times: dict[int, int] = {}
        self._near: dict[tuple[int, int, int, int], list[tuple[int, ...]]] = {}
        self._new_twins: dict[tuple[int, int], list[tuple[int, int]]] = {}  # times and records

    def prefetch(self, keys: Sequence[Key]) -> None:
        """Look up many keys at once, so that `get` need not."""
        unknown = [key for key in keys if key not in self._by_key]
        self._by_key.update(dict.fromkeys(unknown))
        for record in self._records.by_keys(unknown):
            self.hold(record)

    def get(self, key: Key) -> Record | None:
        if key not in self._by_key:
            self.prefetch([key])
        return self._by_key[key]

    def by_id(self, number: int) -> Record:
        return self._by_id.get(number) or self.hold(self._records.by_id(number))

    def prefetch_twins(self, copies: Sequence[Record]) -> None:
        """Likewise, for `near`."""
        wanted = {
            (copy.device, twin.signature, twin.time - reach, twin.time + reach)
            for copy in copies
            for twin in copy.twins
            for reach in [max(twin.within, twin.within_form)]
        }
        rows = queries.look_up(
            self._connection,
            "column1, column2, column3, column4, record",
            "twins",
            "device = column1 AND signature = column2 AND time BETWEEN column3 AND column4",
            list(wanted),
            _MAX_PREFETCHED_TWINS,
        )
        if len(rows) < _MAX_PREFETCHED_TWINS:
            self._near = {each: [] for each in wanted}
            for row in rows:
                self._near[row[:4]].append(row[4:])
            for record in self._records.by_ids(list({row[4] for row in rows} - self._by_id.keys())):
                self.hold(record)

    def near(self, device: int, signature: int, start: int, end: int) -> list[Record]:
        if (rows := self._near.get(wanted := (device, signature, start, end))) is None:
            sql = """SELECT record FROM twins
                WHERE device = ? AND signature = ? AND time BETWEEN ? AND ?"""
            rows = queries.all_rows(self._connection, sql, wanted)
        if new := self._new_twins.get((device, signature)):
            rows = rows + new[bisect_left(new, (start,)) : bisect_left(new, (end + 1,))]
        return [self.by_id(row[-1]) for row in rows]

    def add(self, record: Record) -> None:
        record.id = self.head = self.head + 1
        self._by_key[record.key] = self._by_id[record.id] = record
        self._new.append(record)
        if record.twins:
            self._index_twins(record)

    def update(self, record: Record, effect: Effect) -> None:
        self._index_twins(record)
        if record.id <= self._written:
            self._updated[record.id] = record
            if effect > Effect.COUNTED:
                record.changed = self.head = self.head + 1
            stays_invalid = record.id in self._were_invalid and record.flags & INVALID
            if effect > Effect.DELIVERED and not stays_invalid:
                record.revised = record.changed

    def flush(self) -> None:
        """Write all changes. Records that were looked up before must not be used after."""
        self._records.write(self._new, list(self._updated.values()))
        twins = [(*key, *each) for key, new in self._new_twins.items() for each in new]
        sql = "INSERT INTO twins VALUES {rows} ON CONFLICT DO NOTHING"
        queries.in_bulk(self._connection, sql, twins)
        vacated = [
            Dirt(record.device, time, time, mask_of([record.type]), 1)
            for record in self._updated.values()
            if (time := self._old_times.get(record.id, 0)) > 0 and time != record.time
        ]
        mark_vacated(self._connection, vacated)
        self._written, self._old_times = self.head, {}
        self._by_key, self._by_id, self._new, self._updated, self._indexed = {}, {}, [], {}, {}
        self._were_invalid, self._near, self._new_twins = set(), {}, {}

    def hold(self, record: Record) -> Record:
        """The ledger's own object for a record that was read from the table."""
        if record.id not in self._by_id:
            self._by_key[record.key] = self._by_id[record.id] = record
            self._indexed[record.id] = record.twins
            if record.flags & INVALID:
                self._were_invalid.add(record.id)
            elif record.time is not None and record.type not in RESULT_KINDS:
                self._old_times[record.id] = record.time
        return self._by_id[record.id]

    def _index_twins(self, record: Record) -> None:
        indexed = self._indexed.get(record.id, ())
        if record.twins != indexed:
            self._indexed[record.id] = record.twins
            for twin in record.twins:
                if twin not in indexed:
                    new = self._new_twins.setdefault((record.device, twin.signature), [])
                    insort(new, (twin.time, record.id))
