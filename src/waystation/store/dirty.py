"""Which hours of which devices have changed since their results were worked out."""

from collections.abc import Iterable, Sequence
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from waystation.model import RecordType
from waystation.store import queries
from waystation.store.records import LIVENESS, TYPE_NUMBERS
from waystation.times import HOUR, LATEST

# Hours that are worked out together: at most so many, so far apart, and with so many changes.
_RUN_HOURS: Final = 500
_RUN_SPACING: Final = 2 * HOUR
_RUN_RECORDS: Final = 4000
_TIME: Final = "key_time + time_offset"
_COLUMNS: Final = "device, first, last, types, count, due"


class Dirt(Struct, gc=False):
    device: int
    first: int  # times
    last: int
    types: int  # a bit for each type of record
    count: int = 0  # of changes; with none, it only has folds go on
    due: int = 0  # if set, it is dirty from then


def mask_of(types: Iterable[RecordType]) -> int:
    return sum(1 << TYPE_NUMBERS[each] for each in types)


class DirtyWindows:
    def __init__(self, connection: queries.Connection, lane: int) -> None:
        self._connection = connection
        self._lane = int(lane)

    def cursor(self) -> tuple[int, int]:
        """The signature of the lane's settings, or 0, and the last change that is marked."""
        sql = "SELECT signature, collected FROM lanes WHERE lane = ?"
        return self._connection.execute(sql, (self._lane,)).get or (0, 0)

    def save_cursor(self, place: int) -> None:
        self._connection.execute(
            "UPDATE lanes SET collected = ? WHERE lane = ?", (place, self._lane)
        )

    def restart(self, signature: int) -> None:
        """Times that records have left stay marked, as no change would show them again."""
        sql = """INSERT INTO lanes VALUES (?, ?, 0)
            ON CONFLICT (lane) DO UPDATE SET signature = excluded.signature, collected = 0"""
        self._connection.execute(sql, (self._lane, signature))

    def changes(self, after: int, head: int) -> tuple[list[Dirt], int]:
        """The next of the change sequence, and how far that is."""
        through = min(after + queries.ROWS_SEARCHED_AT_ONCE, head)
        rows = f"SELECT device, type, {_TIME} AS time FROM records WHERE type <= {LIVENESS}"
        sql = f"""SELECT device, min(time), max(time), type, count(*) FROM (
                {rows} AND id > ?1 AND id <= ?2 UNION ALL {rows} AND changed > ?1 AND changed <= ?2
            ) AS changes WHERE time > 0 GROUP BY device, time / {HOUR}, type"""
        found = queries.all_rows(self._connection, sql, (after, through))
        return [Dirt(d, first, last, 1 << kind, n) for d, first, last, kind, n in found], through

    def mark(self, dirt: Sequence[Dirt]) -> None:
        merged: dict[tuple[int, int, int], Dirt] = {}
        for each in dirt:
            key = int(each.due > 0), each.device, each.first // HOUR
            if (other := merged.get(key)) is not None:
                span = min(each.first, other.first), max(each.last, other.last)
                sums = each.types | other.types, each.count + other.count
                each = Dirt(each.device, *span, *sums, min(each.due, other.due))
            merged[key] = each

        def least(column: str, order: str = "<") -> str:
            new, old = f"excluded.{column}", f"dirty.{column}"
            return f"{column} = CASE WHEN {new} {order} {old} THEN {new} ELSE {old} END"

        sql = f"""INSERT INTO dirty VALUES {{rows}} ON CONFLICT (lane, waits, device, hour)
            DO UPDATE SET {least("first")}, {least("last", ">")}, {least("due")},
            types = dirty.types | excluded.types, count = dirty.count + excluded.count"""
        rows = [
            (self._lane, *k, d.first, d.last, d.types, d.count, d.due) for k, d in merged.items()
        ]
        queries.in_bulk(self._connection, sql, rows)

    def wake(self, now: int) -> None:
        sql = f"DELETE FROM dirty WHERE lane = ? AND waits = 1 AND due <= ? RETURNING {_COLUMNS}"
        due = queries.all_rows(self._connection, sql, (self._lane, now))
        self.mark([replace(Dirt(*row), due=0) for row in due])

    def next_due(self) -> int | None:
        sql = "SELECT min(due) FROM dirty WHERE lane = ? AND waits = 1"
        due: int | None = self._connection.execute(sql, (self._lane,)).get
        return due

    def take(self, device: int | None = None, until: int = LATEST) -> list[Dirt]:
        """One device's earliest dirty hours, which are then clean."""
        ours = "FROM dirty WHERE lane = ?1 AND waits = 0"
        chosen = f"(SELECT min(device) {ours})" if device is None else int(device)
        sql = f"""SELECT hour, {_COLUMNS} {ours} AND device = {chosen} AND hour <= ?2
            ORDER BY hour LIMIT {_RUN_HOURS}"""
        run, count, last_hour = list[Dirt](), 0, 0
        cursor = self._connection.execute(sql, (self._lane, until // HOUR))
        for hour, *row in cursor:
            dirt = Dirt(*row)
            count += dirt.count
            if run and (count > _RUN_RECORDS or dirt.first - run[-1].last > _RUN_SPACING):
                break
            run.append(dirt)
            last_hour = hour
        cursor.close()
        if run:
            sql = f"DELETE {ours} AND device = ?2 AND hour <= ?3"
            self._connection.execute(sql, (self._lane, run[0].device, last_hour))
        return run

    def count(self) -> int:
        sql = "SELECT count(*) FROM dirty WHERE lane = ? AND waits = 0"
        return int(self._connection.execute(sql, (self._lane,)).get)


def mark_vacated(connection: queries.Connection, vacated: Sequence[Dirt]) -> None:
    """Times that records have moved away from, for every lane that has ever derived anything."""
    for (lane,) in queries.all_rows(connection, "SELECT lane FROM lanes") if vacated else ():
        DirtyWindows(connection, lane).mark(vacated)
