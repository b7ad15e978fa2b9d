"""The keys of records that retention has removed, by which their repeats are still known."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, Final

import msgspec
from msgspec.structs import astuple

from waystation.merging import Effect
from waystation.model import RECORD_TYPES, RETRACTED, Key, Record, Twin
from waystation.store import queries
from waystation.store.ledger import StoreLedger
from waystation.store.records import TYPE_NUMBERS, Records

# Added to a ghost's id, so that a record which turns out to be the same reading is the older.
_GHOSTLY: Final = 2**62
_BY_KEY: Final = "(key_time, device, type, fingerprint) = (column1, column2, column3, column4)"

_decode_twins = msgspec.msgpack.Decoder(list[tuple[int, int, int, int, int]]).decode


class ExpiredKeys:
    """An expired record keeps its id, and its rows in `twins`."""

    def __init__(self, connection: queries.Connection) -> None:
        self._connection = connection

    def add(self, records: Sequence[tuple[Record, int | None]]) -> None:
        """Before they are deleted. Each comes with its time, if that is to be believed."""
        sql = """INSERT OR REPLACE INTO expired
            SELECT id, key_time, device, type, fingerprint, shape, column2 - key_time, column3
            FROM (VALUES {rows}) CROSS JOIN records ON id = column1"""
        rows = [(each.id, time, _pack_twins(each)) for each, time in records]
        queries.in_bulk(self._connection, sql, rows)

    def rows_of(self, keys: Sequence[Key]) -> list[Any]:
        times = list(map(itemgetter(0), keys))
        sql = "SELECT 1 FROM expired WHERE key_time BETWEEN ? AND ? LIMIT 1"
        if not times or not self._connection.execute(sql, (min(times), max(times))).get:
            return []  # which is all that live data costs
        wanted = [(time, device, TYPE_NUMBERS[kind], mark) for time, device, kind, mark in keys]
        return queries.look_up(self._connection, "expired.*", "expired", _BY_KEY, wanted)

    def has_any_beside(self, record: Record) -> bool:
        """Of its device, type and key time."""
        sql = "SELECT 1 FROM expired WHERE (key_time, device, type) = (?, ?, ?) LIMIT 1"
        wanted = record.key_time, record.device, TYPE_NUMBERS[record.type]
        return bool(self._connection.execute(sql, wanted).get)

    def has_any_through(self, place: int) -> bool:
        sql = "SELECT 1 FROM expired WHERE id <= ? LIMIT 1"
        return bool(self._connection.execute(sql, (place,)).get)

    def forget(self, through: int, limit: int) -> tuple[int, int | None]:
        """The oldest keys up to a place. Returns how many, and their latest time."""
        sql = """DELETE FROM expired
            WHERE id IN (SELECT id FROM expired WHERE id <= ? ORDER BY id LIMIT ?) RETURNING *"""
        rows = queries.all_rows(self._connection, sql, (through, limit))
        self.unindex([(row[0], ghost_of(row)) for row in rows if row[-1]])
        times = [row[1] + row[6] for row in rows if row[6] is not None]
        return len(rows), max(times, default=None)

    def unindex(self, records: Sequence[tuple[int, Record]]) -> None:
        """Each comes with its id."""
        self._connection.executemany(
            "DELETE FROM twins WHERE (device, signature, time, record) = (?, ?, ?, ?)",
            [(r.device, t.signature, t.time, number) for number, r in records for t in r.twins],
        )


class GatewayLedger(StoreLedger):
    """To the matcher an expired record is a ghost: one with no values, so that all copies agree."""

    def __init__(self, connection: queries.Connection, records: Records) -> None:
        super().__init__(connection, records)
        self._expired = ExpiredKeys(connection)
        self._shapes: dict[int, int] = {}  # of the ghosts

    def prefetch(self, keys: Sequence[Key]) -> None:
        unknown = [key for key in keys if key not in self._by_key]
        super().prefetch(unknown)
        for row in self._expired.rows_of(unknown):
            ghost = self._summon(row)
            self._by_key[ghost.key] = self._by_key[ghost.key] or ghost

    def by_id(self, number: int) -> Record:
        if number in self._by_id:
            return self._by_id[number]
        for record in self._records.by_ids([number]):
            return self.hold(record)
        if row := self._connection.execute("SELECT * FROM expired WHERE id = ?", (number,)).get:
            return self._summon(row)
        # A twin that a repair or a new decode has replaced stays indexed when its record goes.
        return Record(0, "event", 0, 0, None, "gateway", None, {}, [], RETRACTED)

    def update(self, record: Record, effect: Effect) -> None:
        if not is_ghost(record):
            super().update(record, effect)
        elif record.twins != self._indexed[number := record.id - _GHOSTLY]:
            self._indexed[number] = record.twins
            sql = "UPDATE expired SET twins = ? WHERE id = ?"
            self._connection.execute(sql, (_pack_twins(record), number))
            rows = [(record.device, each.signature, each.time, number) for each in record.twins]
            queries.in_bulk(self._connection, "INSERT OR IGNORE INTO twins VALUES {rows}", rows)

    def lay_to_rest(self, record: Record) -> tuple[str, ...]:
        """Undo what a copy gave a ghost, and return the names of the values that it once had."""
        record.values, record.deliveries, record.precision, record.flags = {}, [], None, 0
        record.time = None
        return self._records.shapes.get(self._shapes[record.id]).names

    def flush(self) -> None:
        super().flush()
        self._shapes = {}

    def _summon(self, row: Sequence[Any]) -> Record:
        if (number := row[0]) not in self._by_id:
            ghost = self._by_id[number] = ghost_of(row)
            self._shapes[ghost.id], self._indexed[number] = row[5], ghost.twins
        return self._by_id[number]


def is_ghost(record: Record) -> bool:
    return record.id >= _GHOSTLY


def ghost_of(row: Sequence[Any]) -> Record:
    number, base, device, kind, fingerprint, _, _, blob = row
    ghost = Record(device, RECORD_TYPES[kind], base, fingerprint, None, "gateway", None, {}, [])
    packed = _decode_twins(blob) if blob else []
    ghost.twins = tuple(Twin(s, form, base + time, *reach) for s, form, time, *reach in packed)
    ghost.id = number + _GHOSTLY
    return ghost


def _pack_twins(record: Record) -> bytes | None:
    base = record.key_time
    twins = [(s, form, time - base, *reach) for s, form, time, *reach in map(astuple, record.twins)]
    return msgspec.msgpack.encode(twins) if twins else None
