"""A gateway's store: records, the source events behind them, and each upstream's progress."""

from msgspec import Struct

from waystation.clock import Clock, ClockSpan
from waystation.store.base import Store
from waystation.store.events import Events
from waystation.store.inbox import Inbox
from waystation.store.memory import SourceMemory


class Progress(Struct, frozen=True):
    delivered: int = 0  # the upstream has every change up to this one
    delivered_at: int | None = None


class GatewayStore(Store):
    _noted: tuple[ClockSpan, int] | None

    def progress(self, upstream: str) -> Progress:
        sql = "SELECT delivered, delivered_at FROM upstreams WHERE name = ?"
        return Progress(*self.connection.execute(sql, (upstream,)).get or ())

    def save_progress(self, upstream: str, progress: Progress) -> None:
        with self.transaction():
            row = (upstream, progress.delivered, progress.delivered_at)
            self.connection.execute("INSERT OR REPLACE INTO upstreams VALUES (?, ?, ?)", row)

    def clock(self, trust_system: bool) -> Clock:
        """Our clock, with all that the store knows of the time."""
        spans, last = self.events.clocks, self.events.last_id()
        trusted = self.events.latest_trusted()
        last_true = trusted.since if trusted else 0
        if last and (stamp := self.events.get(last).stamp).span == trusted:
            last_true = stamp.at
        latest = spans.where("true ORDER BY id DESC")
        if trusted and latest and trusted.boot_id == latest.boot_id:
            latest = trusted
        return Clock(trust_system, latest, last_true)

    def note_span(self, span: ClockSpan) -> int:
        """Its number. One that shows earlier times of its boot to be wrong starts their repair."""
        if self._noted is None or self._noted[0] is not span:
            boots = self.memory("")
            boot_id, head = boots.get("boot") or (None, 0)
            if boot_id != span.boot_id and self.events.first_trusted(span.boot_id) is None:
                boots.set("boot", (span.boot_id, head := self.records.head()))
            is_first = span.trusted and self.events.first_trusted(span.boot_id) is None
            latest = self.events.latest_trusted()
            mends_slip = latest is not None and span.shows_slip_in(latest)
            if (is_first or mends_slip) and self.records.head() > head:
                self.corrections.add_job("repair", None, head)
            self._noted = span, self.events.note_span(span)
        return self._noted[1]

    def memory(self, source: str) -> SourceMemory:
        return SourceMemory(self.connection, source)

    def _open_tables(self) -> None:
        super()._open_tables()
        self.events = Events(self.connection)
        self._noted = None
        self.inbox = Inbox(self.connection)
