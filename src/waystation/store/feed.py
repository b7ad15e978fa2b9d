"""Reading records a page at a time: in the order of their times, or of their changes.

A search passes a bounded number of rows, however few it wants, and says how far it came.
"""

from collections.abc import Iterator, Sequence
from typing import Final, TypeAlias

import msgspec
from msgspec import Struct

from waystation.model import INVALID, Record, RecordType
from waystation.store import queries, timeline
from waystation.store.base import Store
from waystation.store.records import TYPE_NUMBERS
from waystation.times import EARLIEST, LATEST

# Where a record stands in some order, and then its id.
Spot: TypeAlias = tuple[int, int]

# Spelt as in `records_by_time`. A record with no readable time stands at its key's.
_TIME: Final = "(key_time + coalesce(time_offset, 0))"
# Up to this many are searched one by one, so that a rare one is found at once.
_FEW_DEVICES: Final = 32
_LOADED_AT_ONCE: Final = 100


class Wanted(Struct, frozen=True):
    devices: Sequence[int] | None  # all, if None
    types: Sequence[RecordType]
    without_flags: int = 0
    project: str | None = None
    entity: str | None = None
    start: int = EARLIEST
    end: int = LATEST + 1


def begin_snapshot(store: Store) -> None:
    if store.is_shared:
        # A search mostly ends at its first rows, which PostgreSQL's planner cannot know.
        store.connection.execute(
            """BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL enable_sort = off;
            SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off"""
        )
    else:
        store.connection.execute("BEGIN")


def end_snapshot(store: Store) -> None:
    store.connection.execute("COMMIT")


def by_change(
    store: Store, wanted: Wanted, after: int, head: int, limit: int
) -> tuple[list[Spot], int]:
    """The next changes, and the place through which there are no others."""
    through = min(after + queries.ROWS_SEARCHED_AT_ONCE, head)
    condition, needles = _condition(wanted)
    sql = f"""SELECT id AS place, id AS record FROM records
        WHERE id > ? AND id <= ? AND changed IS NULL AND {condition}
        UNION ALL SELECT changed, id FROM records WHERE changed > ? AND changed <= ? AND {condition}
        ORDER BY place LIMIT {limit}"""
    spots = queries.all_rows(store.connection, sql, (after, through, *needles) * 2)
    return spots, spots[-1][0] if len(spots) == limit else through


def by_time(
    store: Store, wanted: Wanted, after: Spot | None, limit: int, newest_first: bool
) -> tuple[list[Spot], Spot | None]:
    """The next records, and the spot through which there are no others, unless that is the end."""
    devices = wanted.devices
    lanes: Sequence[int | None] = [None]
    if devices is not None and len(devices) <= _FEW_DEVICES and wanted.without_flags == INVALID:
        lanes = devices
    found: list[Spot] = []
    reached: list[Spot] = []
    for device in lanes:
        budget = max(queries.ROWS_SEARCHED_AT_ONCE // len(lanes), limit)
        spots, end = _search(store, wanted, device, after, limit, budget, newest_first)
        found += spots
        reached += [end] if end else []
    found.sort(reverse=newest_first)
    reached += found[limit - 1 : limit]
    if not reached:
        return found, None
    through = max(reached) if newest_first else min(reached)
    return [s for s in found if (s >= through if newest_first else s <= through)], through


def load(store: Store, spots: Sequence[Spot]) -> Iterator[list[Record]]:
    """In order, and in parts, as the caller may not have room for them all."""
    for start in range(0, len(spots), _LOADED_AT_ONCE):
        numbers = [number for _, number in spots[start : start + _LOADED_AT_ONCE]]
        found = {record.id: record for record in store.records.by_ids(numbers)}
        yield [found[number] for number in numbers]


def delivered_by(store: Store) -> list[tuple[int, str]]:
    """Each device with each gateway that has spoken for it."""
    sql = "SELECT DISTINCT device, gateway FROM claimants JOIN senders ON senders.id = sender"
    return queries.all_rows(store.connection, sql)


def _search(
    store: Store,
    wanted: Wanted,
    device: int | None,
    after: Spot | None,
    limit: int,
    budget: int,
    newest_first: bool,
) -> tuple[list[Spot], Spot | None]:
    first, last = wanted.start, wanted.end - 1
    beyond, order = ("<", "DESC") if newest_first else (">", "ASC")
    time, indexed, where, bindings = _TIME, "{}", "", list[int]()
    if device is not None:
        time, indexed = timeline.TIME, timeline.TIMESTAMP if store.is_shared else "{}"
        where, bindings = f"AND device = ? AND {timeline.VALID}", [device]
    if after is not None:
        first, last = (first, min(last, after[0])) if newest_first else (max(first, after[0]), last)
        where, bindings = f"{where} AND ({time} != ? OR id {beyond} ?)", [*bindings, *after]
    moment, bound, bindings = indexed.format(time), indexed.format("?"), [first, last, *bindings]
    run = f"""FROM records WHERE {moment} >= {bound} AND {moment} <= {bound} {where}
        ORDER BY {moment} {order}, id {order}"""
    condition, needles = _condition(wanted)
    # Without the + 0, SQLite confuses the two columns and sorts the whole run again.
    sql = f"""SELECT ms, id FROM (
            SELECT {moment} AS moment, {time} + 0 AS ms, id, device, type, flags, shape
            {run} LIMIT {budget}
        ) AS searched WHERE {condition} ORDER BY moment {order}, id {order} LIMIT {limit}"""
    spots = queries.all_rows(store.connection, sql, (*bindings, *needles))
    if len(spots) == limit:
        return spots, spots[-1]
    sql = f"SELECT {time}, id {run} LIMIT 1 OFFSET {budget - 1}"
    return spots, next(iter(queries.all_rows(store.connection, sql, bindings)), None)


def _condition(wanted: Wanted) -> tuple[str, list[str]]:
    """All but the times. Adding zero keeps a planner from leaving the index that gives order."""
    types = ",".join(str(TYPE_NUMBERS[kind]) for kind in wanted.types)
    parts = [f"type + 0 IN ({types})"]
    if wanted.without_flags:
        parts.append(f"(flags & {wanted.without_flags}) = 0")
    if wanted.devices is not None:
        parts.append(f"device + 0 IN ({','.join(map(str, wanted.devices)) or 'NULL'})")
    # A shape is JSON, in whose strings every quote is escaped, so only the field itself matches.
    needles = [
        f'"{field}":{msgspec.json.encode(name).decode()}'
        for field, name in (("project", wanted.project), ("entity", wanted.entity))
        if name is not None
    ]
    parts += ["shape IN (SELECT id FROM shapes WHERE replace(body, ?, '') != body)"] * len(needles)
    return " AND ".join(parts), needles
