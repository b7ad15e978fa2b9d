"""The matcher's view of the store: records are changed in memory and written together."""

from collections.abc import Sequence

import apsw

from waystation.merging import Effect
from waystation.model import INVALID, Key, Record, Twin
from waystation.store import queries
from waystation.store.records import Records


class StoreLedger:
    """Lives within one transaction."""

    def __init__(self, connection: apsw.Connection, records: Records) -> None:
        self._connection = connection
        self._records = records
        self._written = self.head = records.head()
        self._by_key: dict[Key, Record | None] = {}
        self._by_id: dict[int, Record] = {}
        self._new: list[Record] = []
        self._updated: dict[int, Record] = {}
        self._indexed: dict[int, tuple[Twin, ...]] = {}
        self._were_invalid: set[int] = set()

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

    def near(self, device: int, signature: int, start: int, end: int) -> list[Record]:
        rows = queries.all_rows(
            self._connection,
            "SELECT record FROM twins WHERE device = ? AND signature = ? AND time BETWEEN ? AND ?",
            (device, signature, start, end),
        )
        return [self.by_id(number) for (number,) in rows]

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
        self._written = self.head
        self._by_key, self._by_id, self._new, self._updated, self._indexed = {}, {}, [], {}, {}
        self._were_invalid = set()

    def hold(self, record: Record) -> Record:
        """The ledger's own object for a record that was read from the table."""
        if record.id not in self._by_id:
            self._by_key[record.key] = self._by_id[record.id] = record
            self._indexed[record.id] = record.twins
            if record.flags & INVALID:
                self._were_invalid.add(record.id)
        return self._by_id[record.id]

    def _index_twins(self, record: Record) -> None:
        indexed = self._indexed.get(record.id, ())
        if record.twins != indexed:
            self._indexed[record.id] = record.twins
            self._connection.executemany(
                "INSERT OR IGNORE INTO twins VALUES (?, ?, ?, ?)",
                [
                    (record.device, twin.signature, twin.time, record.id)
                    for twin in record.twins
                    if twin not in indexed
                ],
            )
