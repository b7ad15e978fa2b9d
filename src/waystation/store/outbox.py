"""The store as one upstream sees it: what waits, what was set aside, and its progress."""

import sys
from collections.abc import Collection, Generator, Iterator, Mapping
from typing import Final

import msgspec
from msgspec import Struct

from waystation import proof
from waystation.model import INVALID, Record, RecordType
from waystation.spans import Spans
from waystation.store import database, queries
from waystation.store.base import Store
from waystation.store.progress import MAX_TESTS, ORDINARY, URGENT, Progress, Replay
from waystation.store.records import TYPE_NUMBERS

_POSITION: Final = TYPE_NUMBERS["position"]
_CHECK: Final = TYPE_NUMBERS["check"]
_URGENT_TYPES: Final = ("event", "liveness", "alarm")
# Spelt as in the partial index that serves the first.
_LANES: Final = {URGENT: "type BETWEEN 3 AND 5", ORDINARY: f"type NOT IN (3, 4, 5, {_CHECK})"}
_TIME: Final = "key_time + coalesce(time_offset, 0)"
_MAX_FRESH: Final = 5000
_LISTING_PAGE: Final = 1000
_ROWS_PER_PAGE: Final = 50  # at most, so that a search from this far back begins on an earlier one


class Refusal(Struct, frozen=True):
    place: int  # a later change of the record is sent as usual
    reason: str
    at: int


def lane_of(record: Record) -> int:
    return URGENT if record.type in _URGENT_TYPES else ORDINARY


def saved_progress(store: Store, upstream: str) -> Progress:
    body = store.connection.execute("SELECT body FROM upstreams WHERE name = ?", (upstream,)).get
    try:
        return Progress() if body is None else msgspec.msgpack.decode(body, type=Progress)
    except ValueError:
        raise database.unreadable(f"the progress of {upstream}") from None


def all_progress(store: Store) -> dict[str, Progress]:
    names = queries.all_rows(store.connection, "SELECT name FROM upstreams")
    return {name: saved_progress(store, name) for (name,) in names}


def stored_tests(store: Store, limit: int, through: int = sys.maxsize) -> list[Record]:
    """The latest test records up to this id, the newest first."""
    sql = f"""SELECT * FROM records INDEXED BY records_by_key
        WHERE (key_time, device, type) = ({proof.KEY_TIME}, {proof.DEVICE.id}, {_CHECK})
        AND id <= ? ORDER BY id DESC LIMIT ?"""
    rows = queries.all_rows(store.connection, sql, (through, limit))
    return [store.records.from_row(row) for row in rows]


class Outbox:
    def __init__(self, store: Store, upstream: str, mirrors: bool) -> None:
        self._store = store
        self._upstream = upstream
        self._mirrors = mirrors
        self._moved = "changed" if mirrors else "revised"
        self._place = f"coalesce({self._moved}, id)"
        self._is_aside = f"upstream = :upstream AND record = id AND place = {self._place}"

    def place(self, record: Record) -> int:
        return (record.changed if self._mirrors else record.revised) or record.id

    def read(
        self, lane: int | Replay, types: Collection[RecordType], after: int, through: int
    ) -> Generator[tuple[Record, int], None, None]:
        """A run's records in order, each with its rough size. Close it if it is not exhausted."""
        numbers = ",".join(str(TYPE_NUMBERS[kind]) for kind in types)
        sql = self._both(f"{self._condition(lane)} AND +type IN ({numbers})", "*")
        cursor = self._store.connection.execute(
            f"{sql} ORDER BY position", self._bindings(after, through)
        )
        try:
            for row in cursor:
                yield self._store.records.from_row(row[1:]), len(row[-2]) + len(row[-1] or b"")
        finally:
            cursor.close()

    def insist_on_readable(self, after: int, through: int) -> None:
        """SQLite reads a zeroed row as one of NULLs with id 0, and a search passes over it."""
        sql = """SELECT min(+id) <= ?1 OR count(type + 0) < count(*)
            FROM records NOT INDEXED WHERE id > ?1 AND id <= ?2"""
        if self._store.connection.execute(sql, (max(after - _ROWS_PER_PAGE, 0), through)).get:
            raise database.unreadable(f"a record before {through}")

    def newest_positions(self, after: int, through: int) -> list[tuple[int, int, int]]:
        """Of each device's in a run: the device, the time and the place."""
        rows = self._both(f"type = {_POSITION} AND NOT flags & {INVALID}", f"device, {_TIME} AS t")
        sql = f"SELECT device, max(t), position FROM ({rows}) GROUP BY device"
        return queries.all_rows(self._store.connection, sql, self._bindings(after, through))

    def fresh_places(self, start: int, end: int) -> list[int]:
        """Of the latest measurements and states that were read between these times."""
        sql = f"""SELECT {self._place} FROM (
            SELECT * FROM records WHERE key_time BETWEEN ? AND ?
            ORDER BY key_time DESC LIMIT {_MAX_FRESH}
        ) WHERE type IN ({TYPE_NUMBERS["measurement"]}, {TYPE_NUMBERS["state"]})"""
        return [place for (place,) in queries.all_rows(self._store.connection, sql, (start, end))]

    def waiting_test(self, progress: Progress) -> Record | None:
        """It stands at its id whatever becomes of it, so that it is sent once."""
        tests = stored_tests(self._store, MAX_TESTS)
        return next((each for each in tests if each.id not in progress.done[ORDINARY]), None)

    def count_pending(self, progress: Progress) -> int:
        head = self._store.records.head()
        waiting = [(lane, progress.done[lane].gaps(0, head)) for lane in _LANES]
        return sum(self._count(lane, spans) for lane, spans in waiting) + sum(
            self._count(replay, progress.done[lane].gaps(0, replay.last))
            for lane, replay in progress.replays.items()
        )

    def backlog(self, progress: Progress) -> tuple[int, int | None]:
        """At most how many changes wait, and when the first of them arrived."""
        head, done = self._store.records.head(), progress.done
        waiting = done[ORDINARY].gaps(0, head) | done[URGENT].gaps(0, head)
        return waiting.size, self._first_arrival(f"type != {_CHECK}", waiting)

    def urgent_since(self, progress: Progress) -> int | None:
        waiting = progress.done[URGENT].gaps(0, self._store.records.head())
        return self._first_arrival(_LANES[URGENT], waiting)

    def count_replayed(self, replay: Replay) -> int:
        return self._count(replay, Spans.run(0, replay.last))

    def count_set_aside(self) -> int:
        sql = f"SELECT count(*) FROM set_aside CROSS JOIN records WHERE {self._is_aside}"
        return int(self._store.connection.execute(sql, self._bindings()).get)

    def set_aside(self) -> Iterator[tuple[Record, Refusal]]:
        sql = f"""SELECT place, reason, at, records.* FROM set_aside CROSS JOIN records
            WHERE {self._is_aside} AND record > :after ORDER BY record LIMIT {_LISTING_PAGE}"""
        after = 0
        while rows := queries.all_rows(self._store.connection, sql, self._bindings(after)):
            for row in rows:
                yield self._store.records.from_row(row[3:]), Refusal(*row[:3])
            after = rows[-1][3]

    def save(self, progress: Progress, verdicts: Mapping[int, Refusal | None]) -> None:
        """A verdict sets a record aside or, with None, takes it back."""
        name, connection = self._upstream, self._store.connection
        taken = [(name, n) for n, v in verdicts.items() if v is None]
        refused = [(name, n, v.place, v.reason, v.at) for n, v in verdicts.items() if v is not None]
        with self._store.transaction():
            row = name, msgspec.msgpack.encode(progress)
            connection.execute("INSERT OR REPLACE INTO upstreams VALUES (?, ?)", row)
            connection.executemany("DELETE FROM set_aside WHERE (upstream, record) = (?, ?)", taken)
            queries.in_bulk(connection, "INSERT OR REPLACE INTO set_aside VALUES {rows}", refused)

    def _first_arrival(self, condition: str, spans: Spans) -> int | None:
        sql = self._both(condition, "key_time + ingest_offset") + " ORDER BY position LIMIT 1"
        rows = (self._store.connection.execute(sql, self._bindings(*run)).get for run in spans)
        return next((row[1] for row in rows if row), None)

    def _count(self, lane: int | Replay, spans: Spans) -> int:
        sql = f"SELECT count(*) FROM ({self._both(self._condition(lane), 'NULL')})"
        return sum(self._store.connection.execute(sql, self._bindings(*run)).get for run in spans)

    def _condition(self, lane: int | Replay) -> str:
        if isinstance(lane, int):
            return _LANES[lane]
        if lane.times is None:
            return f"EXISTS (SELECT 1 FROM set_aside WHERE {self._is_aside})"
        start, end = lane.times
        unreplayed = TYPE_NUMBERS["liveness"], _CHECK
        return f"{_TIME} BETWEEN {start} AND {end - 1} AND type NOT IN {unreplayed}"

    def _both(self, condition: str, columns: str) -> str:
        """A record stands at its id until it changes."""
        moved = self._moved
        return f"""SELECT id AS position, {columns} FROM records
            WHERE id > :after AND id <= :through AND {moved} IS NULL AND {condition}
            UNION ALL SELECT {moved}, {columns} FROM records INDEXED BY records_by_{moved}
            WHERE {moved} > :after AND {moved} <= :through AND {condition}"""

    def _bindings(self, after: int = 0, through: int = 0) -> dict[str, int | str]:
        return {"upstream": self._upstream, "after": after, "through": through}
