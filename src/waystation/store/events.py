"""Source events: every arrival's bytes, exactly as they came."""

from collections.abc import Iterator, Sequence
from typing import Any, Final

import apsw
import msgspec
from msgspec import Struct

from waystation.clock import ClockSpan, Stamp
from waystation.liveness.clocks import DeviceClock
from waystation.model import Path, digest
from waystation.store import database, queries, resends
from waystation.store.interning import Interned
from waystation.store.memory import SourceMemory
from waystation.transport import Arrival

_SESSION_AFTER: Final = "the last event before this session"
_PAGE: Final = 100


class Origin(Struct, frozen=True, array_like=True, gc=False):
    source: str
    path: Path
    sender: str | None


class Remark(Struct, gc=False):
    problem: str | None = None
    note: str | None = None
    secret: bool = False
    digest: int | None = None


class Event(Struct):
    id: int
    source: str
    stamp: Stamp
    arrival: Arrival
    remark: Remark


class _Facts(Struct, array_like=True, omit_defaults=True, gc=False):
    path_time: int | None = None
    message_id: str | None = None
    id_window: int = 0
    port: int | None = None
    link: dict[str, Any] | None = None
    as_json: bytes | None = None
    retained: bool = False
    problem: str | None = None
    note: str | None = None
    secret: bool = False
    waited: bool = False
    clock: DeviceClock | None = None


_NO_FACTS: Final = _Facts()
_encode = msgspec.msgpack.Encoder().encode


class Events:
    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self.origins = Interned(connection, "origins", Origin)
        self.clocks = Interned(connection, "clocks", ClockSpan)
        self._rows: list[tuple[Any, ...]] = []
        self._first_trusted: dict[str, ClockSpan | None] = {}
        self._corrections: dict[ClockSpan, ClockSpan | None] = {}

    def first_trusted(self, boot_id: str) -> ClockSpan | None:
        """The span by which a boot's earlier times are repaired."""
        if boot_id not in self._first_trusted:
            condition = "body ->> 'boot_id' = ? AND body ->> 'voucher' IS NOT NULL ORDER BY id"
            self._first_trusted[boot_id] = self.clocks.where(condition, boot_id)
        return self._first_trusted[boot_id]

    def note_span(self, span: ClockSpan) -> int:
        if span.trusted and self.first_trusted(span.boot_id) is None:
            self._first_trusted[span.boot_id] = span
        self._corrections.clear()
        return self.clocks.id_of(span)

    def latest_trusted(self) -> ClockSpan | None:
        return self.clocks.where("body ->> 'voucher' IS NOT NULL ORDER BY id DESC")

    def repaired(self, stamp: Stamp) -> Stamp:
        """The stamp as it should have been, if we have since learnt that."""
        if not stamp.span.trusted and (span := self.first_trusted(stamp.span.boot_id)):
            stamp = stamp.moved_to(span)
        while stamp.span.voucher == "operator" and (span := self._correction_of(stamp.span)):
            stamp = stamp.moved_to(span)
        return stamp

    def _correction_of(self, span: ClockSpan) -> ClockSpan | None:
        if span not in self._corrections:
            later = self.clocks.where(
                """id > (SELECT id FROM clocks WHERE body = ?)
                AND body ->> 'voucher' IS NOT NULL ORDER BY id""",
                msgspec.json.encode(span).decode(),
            )
            self._corrections[span] = later if later and later.shows_slip_in(span) else None
        return self._corrections[span]

    def device_clocks(self, numbers: list[int]) -> dict[int, DeviceClock]:
        sql = """SELECT id, facts FROM (VALUES {rows}) CROSS JOIN events ON id = column1
            WHERE facts IS NOT NULL"""
        rows = queries.in_bulk(self._connection, sql, [(number,) for number in numbers])
        clocks = {n: msgspec.msgpack.decode(blob, type=_Facts).clock for n, blob in rows}
        return {number: clock for number, clock in clocks.items() if clock is not None}

    def true_times(self, numbers: list[int]) -> dict[int, int]:
        """When these events arrived, for those whose boot has had a trusted clock."""
        sql = "SELECT id, clock, ingested_at FROM (VALUES {rows}) CROSS JOIN events ON id = column1"
        rows = queries.in_bulk(self._connection, sql, [(number,) for number in numbers])
        stamps = {n: self.repaired(Stamp(at, self.clocks.get(clock))) for n, clock, at in rows}
        return {number: stamp.at for number, stamp in stamps.items() if stamp.span.trusted}

    def last_id(self) -> int:
        return self._connection.execute("SELECT max(id) FROM events").get or 0

    def add(self, number: int, origin: int, clock: int, at: int, arrival: Arrival) -> None:
        """Queue an event for `flush`."""
        facts = _Facts(
            arrival.path_time,
            arrival.message_id,
            arrival.id_window,
            arrival.port,
            arrival.link,
            arrival.as_json,
            arrival.retained,
            arrival.problem,
            arrival.note,
            arrival.secret,
            arrival.waited or arrival.resent,
            arrival.clock,
        )
        blob = None if facts == _NO_FACTS else _encode(facts)
        self._rows.append((number, origin, clock, at, arrival.packet_id, arrival.payload, blob))

    def add_remark(self, event: int, remark: Remark) -> None:
        row = (event, remark.problem, remark.note, remark.secret, remark.digest)
        self._connection.execute("INSERT INTO remarks VALUES (?, ?, ?, ?, ?)", row)

    def replace_remark(self, event: Event, remark: Remark | None) -> None:
        if (remark or Remark()) != event.remark:
            sql = "DELETE FROM remarks WHERE event = ? RETURNING digest"
            kept = self._connection.execute(sql, (event.id,)).get
            if remark is not None:
                self.add_remark(event.id, msgspec.structs.replace(remark, digest=kept))

    def has_remark(self, digest: int) -> bool:
        sql = "SELECT 1 FROM remarks WHERE digest = ? LIMIT 1"
        return bool(self._connection.execute(sql, (digest,)).get)

    def flush(self) -> None:
        queries.in_bulk(self._connection, "INSERT INTO events VALUES {rows}", self._rows)
        self._rows = []

    def forget_packet_ids(self, source: str) -> None:
        SourceMemory(self._connection, source).set(_SESSION_AFTER, self.last_id())

    def not_yet_stored(self, source: str, arrivals: Sequence[Arrival]) -> list[Arrival]:
        """Leave out what a broker resent only because our acknowledgement never reached it."""
        session_after = SourceMemory(self._connection, source).get(_SESSION_AFTER) or 0
        packet_ids = [arrival.packet_id for arrival in arrivals if arrival.resent]
        stored = resends.latest_uses(self._connection, source, session_after, packet_ids)
        return [
            each
            for each in arrivals
            if not each.resent
            or each.packet_id is None
            or stored.get(each.packet_id) != digest(each.sender, each.payload)
        ]

    def get(self, number: int) -> Event:
        return self._select("WHERE id = ?", number)[0]

    def find(self, number: int) -> Event | None:
        """None if it has expired."""
        return next(iter(self._select("WHERE id = ?", number)), None)

    def stretch(
        self, after: int, last: int, senders: list[str] | None, limit: int
    ) -> tuple[list[Event], int]:
        """The next events, if need be only of some senders, and how far the search went."""
        through = min(after + queries.ROWS_SEARCHED_AT_ONCE, last)
        chosen = None if senders is None else msgspec.json.encode(senders).decode()
        events = self._select(
            """WHERE id > ? AND id <= ? AND (?3 IS NULL OR origin IN (
                SELECT id FROM origins WHERE body ->> 2 IN (SELECT value FROM json_each(?3))
            )) ORDER BY id LIMIT ?4""",
            *(after, through, chosen, limit),
        )
        return events, events[-1].id if len(events) == limit else through

    def latest(self, after: int, last: int, origins: list[int], limit: int) -> list[Event]:
        """Oldest first."""
        rest = """WHERE id > ? AND id <= ? AND origin IN (SELECT value FROM json_each(?))
            ORDER BY id DESC LIMIT ?"""
        return self._select(rest, after, last, msgspec.json.encode(origins).decode(), limit)[::-1]

    def census(self, after: int, last: int, since: int) -> list[tuple[int, int, int, int]]:
        """By origin: it, the count, the latest event, and the latest with more than a note."""
        sql = """SELECT origin, count(*), max(id),
            coalesce(max(id) FILTER (WHERE note IS NULL), max(id))
            FROM events LEFT JOIN remarks ON event = id
            WHERE id > ? AND id <= ? AND ingested_at >= ? GROUP BY origin"""
        return queries.all_rows(self._connection, sql, (after, last, since))

    def newest_first(self, only_problems: bool) -> Iterator[Event]:
        column, wanted = ("event", "problem IS NOT NULL") if only_problems else ("id", "true")
        rest = f"WHERE {wanted} AND {column} < ? ORDER BY {column} DESC LIMIT {_PAGE}"
        before = self.last_id() + 1
        while page := self._select(rest, before):
            yield from page
            before = page[-1].id

    def _select(self, rest: str, *bindings: object) -> list[Event]:
        sql = "SELECT events.*, problem, note, secret FROM events LEFT JOIN remarks ON event = id"
        rows = queries.all_rows(self._connection, f"{sql} {rest}", bindings)
        return [self.from_row(row) for row in rows]

    def from_row(self, row: Sequence[Any]) -> Event:
        number, origin_id, clock, at, packet_id, payload, blob, problem, note, secret = row
        origin = self.origins.get(origin_id)
        try:
            facts = msgspec.msgpack.decode(blob, type=_Facts) if blob else _NO_FACTS
        except (ValueError, RecursionError):
            raise database.unreadable(f"frame {number}") from None
        arrival = Arrival(
            origin.path,
            origin.sender,
            payload,
            packet_id=packet_id,
            **msgspec.structs.asdict(facts),
        )
        stamp = Stamp(at, self.clocks.get(clock))
        return Event(number, origin.source, stamp, arrival, Remark(problem, note, bool(secret)))
