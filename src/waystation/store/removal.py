"""Retention's own tables, and its deleting."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any, Final

import apsw
import msgspec
from msgspec import Struct, field

from waystation.model import RESULT_KINDS, UNSYNCED_CLOCK, Record
from waystation.retention.ageing import AgeClock, Mark
from waystation.spans import Spans
from waystation.store import queries, resends
from waystation.store.memory import SourceMemory
from waystation.store.records import LIVENESS, ROLLUP, Records
from waystation.store.timeline import TIME, VALID
from waystation.times import MINUTE

_AMONG: Final = "IN (SELECT value FROM json_each(?))"
_NEIGHBOURS: Final = 101


class Tier(IntEnum):
    """Which of the ages a record has."""

    RAW = 0
    KEYS = 1
    RESULTS = 2


_MINUTE_ROLLUP: Final = f"(type = {ROLLUP} AND fingerprint = {MINUTE})"
_TIERS: Final = {
    Tier.RAW: f"type < {LIVENESS}",
    Tier.KEYS: _MINUTE_ROLLUP,
    Tier.RESULTS: f"type >= {LIVENESS} AND NOT {_MINUTE_ROLLUP}",
}


def tier_of(record: Record) -> Tier:
    if record.type == "rollup" and record.fingerprint == MINUTE:
        return Tier.KEYS
    return Tier.RESULTS if record.type in ("liveness", *RESULT_KINDS) else Tier.RAW


class Removed(Struct):
    records: int = 0
    events: int = 0
    keys: int = 0
    results: int = 0  # with changes of liveness


class Standing(Struct):
    """How far retention has come."""

    clock: AgeClock = AgeClock()
    measured: int = 0  # the place up to which lateness is known
    # For each tier, the ids whose records are gone or in `spared`.
    swept: list[Spans] = field(default_factory=lambda: [Spans() for _ in Tier])
    events_swept: list[int] = field(default_factory=lambda: [0, 0])  # and with the bad frames
    cut_at: int | None = None  # the age clock's reading up to which raw data has gone for space
    removed: Removed = field(default_factory=Removed)


class Removal:
    def __init__(self, connection: apsw.Connection, records: Records) -> None:
        self._connection, self._records = connection, records
        self._memory = SourceMemory(connection, "")

    def standing(self) -> Standing:
        return msgspec.convert(self._memory.get("retention") or {}, Standing)

    def save(self, standing: Standing) -> None:
        self._memory.set("retention", standing)

    def marks(self) -> list[Mark]:
        return [Mark(*row) for row in self._rows("SELECT * FROM marks ORDER BY place, event")]

    def last_mark(self) -> Mark:
        sql = "SELECT * FROM marks ORDER BY place DESC, event DESC LIMIT 1"
        return Mark(*self._connection.execute(sql).get or ())

    def add_mark(self, mark: Mark, needless: Iterable[Mark]) -> None:
        self._connection.execute("INSERT OR IGNORE INTO marks VALUES (?, ?, ?)", mark)
        sql = "DELETE FROM marks WHERE (place, event) = (?, ?)"
        self._connection.executemany(sql, [each[:2] for each in needless])

    def latest_times(self, after: int, through: int, present: int) -> list[tuple[int, int]]:
        """Each device's, among these ids' valid records that a trusted clock has judged."""
        sql = f"""SELECT device, max({TIME}) FROM records NOT INDEXED WHERE id > ? AND id <= ?
            AND {VALID} AND NOT flags & {UNSYNCED_CLOCK} AND {TIME} <= ? GROUP BY device"""
        return self._rows(sql, after, through, present)

    def times_after(self, place: int) -> list[int]:
        """Of the next few valid records."""
        sql = f"""SELECT {TIME} FROM records NOT INDEXED
            WHERE id > ?1 AND id <= ?1 + ?2 AND {VALID} ORDER BY id LIMIT {_NEIGHBOURS}"""
        return [time for (time,) in self._rows(sql, place, queries.ROWS_SEARCHED_AT_ONCE)]

    def stretch(self, tier: Tier, after: int, through: int, limit: int) -> list[Record]:
        condition = f"NOT INDEXED WHERE id > ? AND id <= ? AND {_TIERS[tier]} ORDER BY id LIMIT ?"
        return self._select(f"records {condition}", after, through, limit)

    def spared_after(self, after: int, limit: int) -> list[Record]:
        source = "spared CROSS JOIN records ON id = record WHERE record > ? ORDER BY record LIMIT ?"
        return self._select(source, after, limit)

    def spare(self, numbers: Iterable[int]) -> None:
        sql = "INSERT OR IGNORE INTO spared SELECT value FROM json_each(?)"
        self._rows(sql, _listed(numbers))

    def set_aside(self, upstream: str, numbers: Sequence[int]) -> dict[int, int]:
        """The place at which each was refused."""
        sql = "SELECT record, place FROM set_aside WHERE upstream = ? AND record BETWEEN ? AND ?"
        return dict(self._rows(sql, upstream, min(numbers, default=0), max(numbers, default=0)))

    def last_values(self, devices: Iterable[int]) -> list[Record]:
        """Expired records that may still be part of their devices' state."""
        return self._select(f"last_values AS records WHERE device {_AMONG}", _listed(devices))

    def change_last_values(self, added: Iterable[int], dropped: Iterable[int]) -> None:
        sql = f"INSERT INTO last_values SELECT * FROM records WHERE id {_AMONG}"
        self._rows(sql, _listed(added))
        self._rows(f"DELETE FROM last_values WHERE id {_AMONG}", _listed(dropped))

    def delete_records(self, numbers: Iterable[int]) -> None:
        listed = _listed(numbers)
        for rows in (
            "records WHERE id",
            "spared WHERE record",
            "set_aside WHERE upstream IN (SELECT name FROM upstreams) AND record",
        ):
            self._rows(f"DELETE FROM {rows} {_AMONG}", listed)

    def delete_events(self, after: int, through: int, *, bad_too: bool) -> int:
        """Returns how many there were."""
        resends.keep_digests(self._connection, after, through)
        spent = "" if bad_too else "AND problem IS NULL"
        self._rows(f"DELETE FROM remarks WHERE event > ? AND event <= ? {spent}", after, through)
        sql = """DELETE FROM events WHERE id > ? AND id <= ?
            AND NOT EXISTS (SELECT 1 FROM remarks WHERE event = id)"""
        self._rows(sql, after, through)
        return self._connection.changes()

    def end_of_events(self, after: int, through: int, limit: int) -> int:
        """The id up to which there are at most so many."""
        sql = "SELECT id FROM events WHERE id > ? AND id <= ? ORDER BY id LIMIT 1 OFFSET ?"
        return self._connection.execute(sql, (after, through, limit - 1)).get or through

    def bytes_used_and_free(self) -> tuple[int, int]:
        """Within the file."""
        sql = "SELECT * FROM pragma_page_size, pragma_page_count, pragma_freelist_count"
        size, pages, free = self._connection.execute(sql).get
        return (pages - free) * size, free * size

    def give_back(self, pages: int) -> None:
        self._rows(f"PRAGMA incremental_vacuum({pages})")

    def _select(self, source: str, *bindings: int | str) -> list[Record]:
        rows = self._rows(f"SELECT records.* FROM {source}", *bindings)
        return [self._records.from_row(row) for row in rows]

    def _rows(self, sql: str, *bindings: int | str) -> list[Any]:
        return queries.all_rows(self._connection, sql, bindings)


def _listed(numbers: Iterable[int]) -> str:
    return msgspec.json.encode(list(numbers)).decode()
