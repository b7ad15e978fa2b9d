"""Questions about all of a device's records. The answers depend on the data, never on its order."""

from typing import Final

from msgspec import Struct

from waystation.model import CLOCK_AHEAD, INVALID, RETRACTED, UNSYNCED_CLOCK, Record
from waystation.packing import Shape
from waystation.store import queries
from waystation.store.base import Store
from waystation.store.records import LIVENESS
from waystation.times import EARLIEST, HOUR

_TIME: Final = "key_time + time_offset"
# Sorts as the time and then as the number that is given.
_ORDER: Final = f"format('%015d%019d', {_TIME} - {EARLIEST}, {{}})"
_LEAD: Final = "(time_offset - ingest_offset)"
_LAST_ID: Final = 2**62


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


def summarise(store: Store) -> list[Summary]:
    sql = f"""SELECT device, shape, flags, count(*), min({_TIME}), max({_TIME}),
            max({_LEAD}), max(key_time + ingest_offset), max(id)
        FROM records WHERE NOT flags & {RETRACTED} AND type != {LIVENESS}
        GROUP BY device, shape, flags, iif(flags & {CLOCK_AHEAD}, length({_LEAD} / {HOUR}), 0)"""
    return [
        Summary(device, store.records.shapes.get(shape), *rest)
        for device, shape, *rest in queries.all_rows(store.connection, sql)
    ]


def span_with_lead(store: Store, device: int, lead: int, within: int) -> tuple[int, int] | None:
    """The times of a device's valid records that were about this far ahead on arrival."""
    sql = f"""SELECT min({_TIME}), max({_TIME}) FROM records WHERE device = ?
        AND NOT flags & {INVALID} AND time_offset = 0 AND abs({_LEAD} - ?) < ?"""
    ((first, last),) = queries.all_rows(store.connection, sql, (device, lead, within))
    return None if first is None else (first, last)


def newest_of_each_shape(store: Store, device: int, doubtful_after: int) -> list[Record]:
    """Among these valid records is the newest value of every field, with its equal-time rivals."""
    sql = f"""SELECT max({_ORDER.format("id")}), max({_ORDER.format(f"{_LAST_ID} - id")})
        FROM records WHERE device = ? AND NOT flags & {INVALID} AND type != {LIVENESS}
        GROUP BY shape, flags & {UNSYNCED_CLOCK} AND {_TIME} > ?"""
    rows = queries.all_rows(store.connection, sql, (device, doubtful_after))
    numbers = {n for last, first in rows for n in (int(last[15:]), _LAST_ID - int(first[15:]))}
    return [store.records.by_id(number) for number in sorted(numbers)]


def liveness_changes(store: Store, device: int | None = None) -> list[Record]:
    """One device's, oldest first. Without a device, each gateway's latest for every device."""
    source = f"FROM records INDEXED BY liveness WHERE type = {LIVENESS} AND NOT flags & {RETRACTED}"
    if device is None:
        # A gateway's own come in order, even across a boot whose clock was never right.
        order = "id" if not store.is_receivers else _ORDER.format("id")
        sql = f"SELECT id, max({order}) {source} GROUP BY device, shape"
    else:
        sql = f"SELECT id {source} AND device = {device} ORDER BY {_TIME}, id"
    return [store.records.by_id(row[0]) for row in queries.all_rows(store.connection, sql)]
