"""Questions about all of a device's records. The answers depend on the data, never on its order."""

from typing import Final, Literal

from msgspec import Struct

from waystation.model import CLOCK_AHEAD, INVALID, RETRACTED, UNSYNCED_CLOCK, Record
from waystation.packing import Shape
from waystation.store import queries
from waystation.store.base import Store
from waystation.store.records import LIVENESS
from waystation.times import EARLIEST, HOUR

_TIME: Final = "key_time + time_offset"
# Sorts as the time and then as the number that is given.
_ORDER: Final = f"""CAST(key_time + coalesce(time_offset, 0) + {10**15 - EARLIEST} AS TEXT)
    || CAST({2**62} + {{}} AS TEXT)"""
_LEAD: Final = "(time_offset - ingest_offset)"


class Summary(Struct):
    """Of the records that share a device, a shape and their flags.

    Those that are ahead also share their lead's order of magnitude, which sets a glitch apart.
    """

    device: int
    shape: Shape
    flags: int
    count: int
    earliest: int | None
    latest: int | None
    longest_lead: int | None  # of a time over its ingestion
    last_ingested_at: int
    last_id: int


def precedence(record: Record) -> tuple[int, int]:
    """Of equal device times the first stands. Equal receive times still came in order."""
    return record.time or 0, record.id if record.device_time is None else -record.id


def summarise(store: Store, table: Literal["records", "last_values"] = "records") -> list[Summary]:
    groups = f"""device, shape, flags,
        CASE flags & {CLOCK_AHEAD} WHEN 0 THEN 0 ELSE length(CAST({_LEAD} / {HOUR} AS TEXT)) END"""
    sql = f"""SELECT device, shape, flags, count(*), min({_TIME}), max({_TIME}),
            max({_LEAD}), max(key_time + ingest_offset), max(id)
        FROM {table} WHERE flags & {RETRACTED} = 0 AND type < {LIVENESS}
        GROUP BY {groups} ORDER BY {groups}"""
    return [
        Summary(device, store.records.shapes.get(shape), *rest)
        for device, shape, *rest in queries.all_rows(store.connection, sql)
    ]


def span_with_lead(store: Store, device: int, lead: int, within: int) -> tuple[int, int] | None:
    """The times of a device's valid records that were about this far ahead on arrival."""
    sql = f"""SELECT min({_TIME}), max({_TIME}) FROM records WHERE device = ?
        AND flags & {INVALID} = 0 AND time_offset = 0 AND abs({_LEAD} - ?) < ?"""
    ((first, last),) = queries.all_rows(store.connection, sql, (device, lead, within))
    return None if first is None else (first, last)


def newest_of_each_shape(store: Store, device: int, doubtful_after: int) -> list[Record]:
    """Among these valid records is the newest value of every field, with its equal-time rivals."""
    sql = f"""SELECT max({_ORDER.format("id")}), max({_ORDER.format("-id")})
        FROM records WHERE device = ? AND flags & {INVALID} = 0 AND type < {LIVENESS}
        GROUP BY shape, flags & {UNSYNCED_CLOCK} != 0 AND {_TIME} > ?"""
    rows = queries.all_rows(store.connection, sql, (device, doubtful_after))
    return _records(store, {_id_in(order) for row in rows for order in row})


def liveness_changes(store: Store, device: int | None = None) -> list[Record]:
    """One device's, oldest first. Without a device, each gateway's latest for every device."""
    source = f"""FROM records INDEXED BY liveness
        WHERE type = {LIVENESS} AND flags & {RETRACTED} = 0"""
    if device is not None:
        rows = queries.all_rows(store.connection, f"SELECT id {source} AND device = {device}")
        changes = _records(store, {number for (number,) in rows})
        return sorted(changes, key=lambda each: EARLIEST if each.time is None else each.time)
    # A gateway's own come in order, even across a boot whose clock was never right.
    order = _ORDER.format("id") if store.is_receivers else "id"
    sql = f"SELECT max({order}) {source} GROUP BY device, shape"
    rows = queries.all_rows(store.connection, sql)
    return _records(store, {_id_in(last) if store.is_receivers else last for (last,) in rows})


def _id_in(order: str) -> int:
    return abs(int(order[16:]) - 2**62)


def _records(store: Store, numbers: set[int]) -> list[Record]:
    return sorted(store.records.by_ids(list(numbers)), key=lambda record: record.id)
