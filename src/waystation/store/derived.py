"""Finding derived results of one kind, of whatever making, in the order of their starts."""

from collections.abc import Sequence
from typing import Final, TypeAlias

from msgspec import Struct

from waystation.model import INVALID, Record, RecordType
from waystation.store import queries
from waystation.store.base import Store
from waystation.store.records import LIVENESS, ROLLUP, TYPE_NUMBERS
from waystation.times import EARLIEST, LATEST, MINUTE

# A start and a device. All results that may stand for the same thing share one.
Place: TypeAlias = tuple[int, int]

# Spelt as in the index `results`.
_RARE: Final = f"records INDEXED BY results WHERE type > {LIVENESS} AND type < {ROLLUP}"
_STARTS_AT_ONCE: Final = 2000


class Sought(Struct, frozen=True):
    kind: RecordType
    devices: Sequence[int] | None = None  # all, if None
    start: int = EARLIEST
    end: int = LATEST + 1
    window: int | None = None
    metric: str | None = None
    retracted_too: bool = False


def find_places(
    store: Store, sought: Sought, first: Place, limit: int
) -> tuple[list[Place], Place | None]:
    """Some from this one on, and where to go on unless that is the end. The search is bounded."""
    chosen = "true"
    if sought.devices is not None:
        chosen = f"device IN ({','.join(map(str, [0, *sought.devices]))})"
    if sought.kind == "rollup":
        places, onward = _of_rollups(store, sought, chosen, first)
    else:
        sql = f"""SELECT DISTINCT key_time, device FROM {_RARE} AND type = ? AND {chosen}
            AND (key_time + 0, device + 0) >= (?, ?) AND key_time + 0 < ?
            ORDER BY 1, 2 LIMIT {limit + 1}"""
        bindings = TYPE_NUMBERS[sought.kind], *first, sought.end
        places, onward = queries.all_rows(store.connection, sql, bindings), None
    return places[:limit], places[limit] if len(places) > limit else onward


def results_at(store: Store, kind: RecordType, places: Sequence[Place]) -> list[Record]:
    condition = f"key_time = column1 AND device = column2 AND type = {TYPE_NUMBERS[kind]}"
    source = "records INDEXED BY records_by_key"
    rows = queries.look_up(store.connection, "records.*", source, condition, places)
    return [store.records.from_row(row) for row in rows]


def fingerprints(store: Store, device: int, kind: RecordType) -> list[int]:
    sql = f"SELECT DISTINCT fingerprint FROM {_RARE} AND device = ? AND type = ?"
    return [n for (n,) in queries.all_rows(store.connection, sql, (device, TYPE_NUMBERS[kind]))]


def last_in_force(
    store: Store, device: int, kind: RecordType, fingerprint: int, through: int = LATEST
) -> Record | None:
    sql = f"""SELECT records.* FROM {_RARE} AND device = ? AND type = ? AND fingerprint = ?
        AND key_time <= ? AND flags & {INVALID} = 0 ORDER BY key_time DESC LIMIT 1"""
    bindings = device, TYPE_NUMBERS[kind], fingerprint, through
    rows = queries.all_rows(store.connection, sql, bindings)
    return store.records.from_row(rows[0]) if rows else None


def _of_rollups(
    store: Store, sought: Sought, chosen: str, first: Place
) -> tuple[list[Place], Place | None]:
    """They need no index of their own: keys are in time order, and a window starts on the dot.

    So this hops from one start to the next, past all readings and all empty stretches.
    """
    window, devices = sought.window or MINUTE, sought.devices or range(store.devices.count())
    count = min(max(queries.ROWS_SEARCHED_AT_ONCE // 5 // max(len(devices), 1), 1), _STARTS_AT_ONCE)
    hop = f"""SELECT key_time + ({window} - key_time % {window}) % {window} FROM records
        WHERE key_time > {{}} ORDER BY key_time LIMIT 1"""
    sql = f"""WITH RECURSIVE starts (start) AS (
            SELECT ({hop.format(":after")})
            UNION ALL SELECT ({hop.format("start")}) FROM starts WHERE start < :end
        ) SELECT start FROM starts WHERE start < :end LIMIT {count + 1}"""
    starts = queries.all_rows(store.connection, sql, {"after": first[0] - 1, "end": sought.end})
    condition = f"key_time = column1 AND {chosen} AND type = {ROLLUP}"
    source = "records INDEXED BY records_by_key"
    found = queries.look_up(store.connection, "key_time, device", source, condition, starts[:count])
    places = sorted({place for place in found if place >= first})
    return places, (starts[count][0], 0) if len(starts) > count else None
