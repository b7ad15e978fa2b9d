"""The records table: its rows, and the ways of reading it."""

from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

import apsw
import msgspec

from waystation.model import RECORD_TYPES, Key, Record
from waystation.packing import Detail, Row, Shape, pack, unpack
from waystation.store import database, queries
from waystation.store.interning import CACHE_BYTES, Interned

TYPE_NUMBERS: Final = {name: number for number, name in enumerate(RECORD_TYPES)}
LIVENESS: Final = TYPE_NUMBERS["liveness"]
ROLLUP: Final = TYPE_NUMBERS["rollup"]
_FLEETS_SHAPE_BYTES: Final = 16 * 1024 * 1024  # each gateway has shapes of its own

_encode_values = msgspec.json.Encoder().encode
_decode_values = msgspec.json.Decoder(list).decode


class Entry(NamedTuple):
    id: int
    key: Key


class Records:
    def __init__(self, connection: queries.Connection, is_receivers: bool = False) -> None:
        self._connection = connection
        self._has_retention = not is_receivers
        cache_bytes = _FLEETS_SHAPE_BYTES if is_receivers else CACHE_BYTES
        self.shapes = Interned(connection, "shapes", Shape, cache_bytes)
        codec = msgspec.json if is_receivers else msgspec.msgpack  # its SQL views read JSON
        self._encode_detail: Callable[[Detail], bytes] = codec.Encoder().encode
        self._decode_detail: Callable[[bytes], Detail] = codec.Decoder(Detail).decode

    def head(self) -> int:
        """The latest place in the change sequence."""
        sql = """SELECT coalesce((SELECT max(id) FROM records), 0),
            coalesce((SELECT max(changed) FROM records WHERE changed IS NOT NULL), 0)"""
        if self._has_retention:  # which removes nothing past its last mark
            sql += ", coalesce((SELECT max(place) FROM marks), 0)"
        return int(max(self._connection.execute(sql).get))

    def by_id(self, number: int) -> Record:
        return self._select("WHERE id = ?", number)[0]

    def newest_through(self, number: int) -> Entry | None:
        """At a gateway, whether or not it has expired."""
        rows = "SELECT id, key_time, device, type, fingerprint FROM {} WHERE id <= ?1"
        sql = f"{rows.format('records')} UNION ALL {rows.format('expired')} ORDER BY 1 DESC LIMIT 1"
        for found, time, device, kind, mark in queries.all_rows(self._connection, sql, (number,)):
            return Entry(found, (time, device, RECORD_TYPES[kind], mark))
        return None

    def by_ids(self, numbers: Sequence[int]) -> list[Record]:
        return self._look_up("id = column1", [(number,) for number in numbers])

    def by_keys(self, keys: Sequence[Key]) -> list[Record]:
        return self._look_up(
            "(key_time, device, type, fingerprint) = (column1, column2, column3, column4)",
            [(time, device, TYPE_NUMBERS[kind], mark) for time, device, kind, mark in keys],
        )

    def sharing_time_with(self, record: Record) -> list[Record]:
        """The device's other records of this type and key time, among them its conflicts."""
        condition = """WHERE key_time = ? AND device = ? AND type = ? AND id != ?
            ORDER BY fingerprint LIMIT 100"""
        kind = TYPE_NUMBERS[record.type]
        return self._select(condition, record.key_time, record.device, kind, record.id)

    def stretch(
        self, after: int, last: int, device: int | None, limit: int, changed_after: int = 0
    ) -> tuple[list[Record], int]:
        """The next records by id, if need be only of one device, and how far the search went."""
        through = min(after + queries.ROWS_SEARCHED_AT_ONCE, last)
        condition = """WHERE id > ? AND id <= ? AND device = coalesce(?, device)
            AND coalesce(changed, id) > ? ORDER BY id LIMIT ?"""
        records = self._select(condition, after, through, device, changed_after, limit)
        return records, records[-1].id if len(records) == limit else through

    def write(self, new: Sequence[Record], updated: Sequence[Record]) -> None:
        queries.insert(self._connection, "records", [self._to_row(record) for record in new])
        rows = [self._to_row(record) for record in updated]
        sql = """INSERT INTO records VALUES {rows} ON CONFLICT (id) DO UPDATE SET
            changed = excluded.changed, revised = excluded.revised,
            revision = excluded.revision, flags = excluded.flags,
            time_offset = excluded.time_offset, ingest_offset = excluded.ingest_offset,
            event = excluded.event, shape = excluded.shape, readings = excluded.readings,
            detail = excluded.detail"""
        queries.in_bulk(self._connection, sql, rows)

    def _look_up(self, condition: str, wanted: Sequence[Sequence[int]]) -> list[Record]:
        rows = queries.look_up(self._connection, "records.*", "records", condition, wanted)
        if not isinstance(self._connection, apsw.Connection):
            self.shapes.get_many(row[-3] for row in rows)  # one round trip
        return [self.from_row(row) for row in rows]

    def _select(self, rest: str, *bindings: int | None) -> list[Record]:
        rows = queries.all_rows(self._connection, f"SELECT records.* FROM records {rest}", bindings)
        return [self.from_row(row) for row in rows]

    def _to_row(self, record: Record) -> tuple[Any, ...]:
        row = pack(record)
        return (
            record.id,
            record.changed,
            record.revised,
            row.key_time,
            row.device,
            TYPE_NUMBERS[record.type],
            row.fingerprint,
            row.revision,
            row.flags,
            row.time,
            row.ingested_at,
            row.event,
            self.shapes.id_of(row.shape),
            _encode_values(row.values).decode(),
            row.detail and self._encode_detail(row.detail),
        )

    def from_row(self, row: Sequence[Any]) -> Record:
        try:
            return self._from_row(row)
        except (ValueError, RecursionError):
            raise database.unreadable(f"record {row[0]}") from None

    def _from_row(self, row: Sequence[Any]) -> Record:
        number, changed, revised, key_time, device, _, *numbers, shape, values, detail = row
        fingerprint, revision, flags, time, ingested_at, event = numbers
        record = unpack(
            Row(
                self.shapes.get(shape),
                device,
                key_time,
                fingerprint,
                revision,
                flags,
                time,
                ingested_at,
                event,
                _decode_values(values),
                detail and self._decode_detail(detail),
            )
        )
        record.id, record.changed, record.revised = number, changed, revised
        return record
