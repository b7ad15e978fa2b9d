"""One device's valid records in the order of their times."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any, Final

import msgspec

from waystation.derive.rollups import Run
from waystation.model import INVALID, Record, RecordType
from waystation.packing import Shape
from waystation.store import queries
from waystation.store.base import Store
from waystation.store.records import LIVENESS, TYPE_NUMBERS
from waystation.times import EARLIEST, LATEST

PERIODIC: Final[tuple[RecordType, ...]] = ("measurement", "position", "state")
# These are spelt as in `records_by_device` and `liveness`.
TIME: Final = "key_time + time_offset"
VALID: Final = f"flags & {INVALID} = 0 AND type < {LIVENESS}"
_CHANGES: Final = f"flags & {INVALID} = 0 AND type = {LIVENESS}"
# PostgreSQL's index holds timestamps, for the SQL views' sake.
TIMESTAMP: Final = "to_timestamp(CAST({} AS float8) / 1000)"
_TIES: Final = ("type", "key_time", "id")
_FORGOTTEN: Final = 0  # in place of a device

_decode_rows = msgspec.json.Decoder(list[list[Any]]).decode


def keep_index(store: Store, *, is_wanted: bool) -> None:
    """It costs a page for each device at each commit, so a gateway has it only to derive."""
    if not store.is_receivers:
        index = f"records_by_device ON records (device, {TIME}, type) WHERE {VALID}"
        create, drop = (
            f"CREATE INDEX IF NOT EXISTS {index}",
            "DROP INDEX IF EXISTS records_by_device",
        )
        store.connection.execute(create if is_wanted else drop)


def forget_through(connection: queries.Connection, time: int) -> None:
    """Keys or rollups of readings up to this time are gone."""
    _move_horizon(connection, _FORGOTTEN, time, LATEST)


class Timeline:
    """Ranges are of the times after one, up to and including another.

    A limit never cuts between records of one time, and so may be exceeded.
    """

    def __init__(self, store: Store, device: int) -> None:
        self._store = store
        self._device = device

    @cached_property
    def horizon(self) -> int:
        """Records up to this time may have been deleted."""
        return self._horizon_of(self._device)

    @cached_property
    def forgotten_through(self) -> int:
        return self._horizon_of(_FORGOTTEN)

    def has_lost_readings(self, start: int, end: int) -> bool:
        """At a gateway, and as far as their keys are kept."""
        sql = f"""SELECT 1 FROM expired WHERE key_time >= ? AND key_time < ? AND device = ?
            AND type <= {TYPE_NUMBERS["position"]} AND time_offset IS NOT NULL LIMIT 1"""
        return bool(self._store.connection.execute(sql, (start, end, self._device)).get)

    def first_time(self) -> int:
        """Of its periodic readings, among them those that are deleted."""
        sql = "SELECT first FROM horizons WHERE device = ?"
        saved = queries.all_rows(self._store.connection, sql, (self._device,))
        return min([LATEST, *self.times(PERIODIC, EARLIEST, LATEST, 1), *(at for (at,) in saved)])

    def move_horizon(self, time: int, first: int) -> None:
        _move_horizon(self._store.connection, self._device, time, first)
        sql = "DELETE FROM checkpoints WHERE device = ? AND time < ?"
        self._store.connection.execute(sql, (self._device, time))

    def times(self, types: Sequence[RecordType], after: int, through: int, limit: int) -> list[int]:
        """Each time once."""
        return self._times(types, after, through, limit, "")

    def latest_times(self, types: Sequence[RecordType], through: int, limit: int) -> list[int]:
        return self._times(types, EARLIEST, through, limit, "DESC")[::-1]

    def records(
        self, types: Sequence[RecordType], after: int, through: int, limit: int | None = None
    ) -> list[Record]:
        if limit is not None and len(times := self.times(types, after, through, limit)) == limit:
            through = times[-1]
        rows = self._select("records.*", types, after, through)
        return [self._store.records.from_row(row) for row in rows]

    def latest(self, types: Sequence[RecordType], through: int, limit: int) -> list[Record]:
        """Those of the last so many times, the oldest first."""
        times = self.latest_times(types, through, limit)
        return self.records(types, times[0] - 1, through) if times else []

    def runs(
        self, start: int, end: int, window: int, after_id: int = 0
    ) -> Iterator[tuple[int, list[Run], Shape]]:
        """For each window that has readings: its start, its readings, and the last one's shape."""
        types: list[RecordType] = ["measurement", "position"]
        rows = self._select(f"{TIME}, shape, readings", types, start - 1, end - 1, after_id)
        for number, inside in groupby(rows, lambda row: row[0] // window):
            runs: list[Run] = []
            for shape_id, alike in groupby(inside, itemgetter(1)):
                times, _, texts = zip(*alike, strict=True)
                shape = self._store.records.shapes.get(shape_id)
                runs.append((shape.names, _decode_rows(f"[{','.join(texts)}]"), times))
            yield number * window, runs, shape

    def _times(
        self, types: Sequence[RecordType], after: int, through: int, limit: int, order: str
    ) -> list[int]:
        rest, moment = self._source(types)
        column = TIME if moment == TIME else f"min({TIME})"
        sql = f"SELECT {column} {rest} GROUP BY {moment} ORDER BY {moment} {order} LIMIT {limit}"
        rows = queries.all_rows(self._store.connection, sql, (self._device, after, through))
        return [time for (time,) in rows]

    def _select(
        self, columns: str, types: Sequence[RecordType], after: int, through: int, after_id: int = 0
    ) -> list[Any]:
        rest, moment = self._source(types)
        sql = f"SELECT {columns} {rest} AND id + 0 > ? ORDER BY {moment}, {', '.join(_TIES)}"
        return queries.all_rows(
            self._store.connection, sql, (self._device, after, through, after_id)
        )

    def _source(self, types: Sequence[RecordType]) -> tuple[str, str]:
        """From FROM on, and the expression by which its index is ordered."""
        index, condition, spelling = "liveness", _CHANGES, "{}"
        if "liveness" not in types:
            numbers = ",".join(str(TYPE_NUMBERS[each]) for each in types)
            index, condition = "records_by_device", f"{VALID} AND type + 0 IN ({numbers})"
            spelling = TIMESTAMP if self._store.is_shared else spelling
        moment, bound = spelling.format(TIME), spelling.format("?")
        where = f"device = ? AND {moment} > {bound} AND {moment} <= {bound} AND {condition}"
        return f"FROM records INDEXED BY {index} WHERE {where}", moment

    def _horizon_of(self, device: int) -> int:
        sql = "SELECT time FROM horizons WHERE device = ?"
        time: int | None = self._store.connection.execute(sql, (device,)).get
        return EARLIEST - 1 if time is None else time


def _move_horizon(connection: queries.Connection, device: int, time: int, first: int) -> None:
    sql = """INSERT INTO horizons VALUES (?, ?, ?) ON CONFLICT (device)
        DO UPDATE SET time = excluded.time, first = excluded.first
        WHERE excluded.time > horizons.time"""
    connection.execute(sql, (device, time, first))
