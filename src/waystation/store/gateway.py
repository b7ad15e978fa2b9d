"""A gateway's store: records, and the source events behind them."""

from collections.abc import Iterator
from contextlib import contextmanager

import apsw

from waystation.clock import Clock, ClockSpan
from waystation.errors import UserError
from waystation.store.base import Store
from waystation.store.events import Events
from waystation.store.expired import ExpiredKeys, GatewayLedger
from waystation.store.inbox import Inbox
from waystation.store.lateness import Lateness
from waystation.store.memory import SourceMemory
from waystation.store.removal import Removal
from waystation.store.salvaging import Salvaging
from waystation.store.space import Reserve


class GatewayStore(Store):
    connection: apsw.Connection
    reserve: Reserve | None = None  # a daemon keeps one
    _noted: tuple[ClockSpan, int] | None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        reserve = None if self._is_writing else self.reserve
        if reserve:
            reserve.keep()
        with super().transaction():
            yield
        if reserve:
            reserve.keep()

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

    def unvouched_after(self, span: ClockSpan) -> int | None:
        """Where this boot's changes begin, while nothing has vouched for its clock."""
        boot_id, head = self.memory("").get("boot") or (None, 0)
        is_unvouched = boot_id == span.boot_id and self.events.first_trusted(boot_id) is None
        return head if is_unvouched else None

    @property
    def missing_through(self) -> int:
        return self.salvaging.through

    def insist_on_whole(self) -> None:
        if self.missing_through:
            fix = "Try again once `waystation status` no longer says so."
            raise UserError(f"The store is being salvaged. {fix}")

    def memory(self, source: str) -> SourceMemory:
        return SourceMemory(self.connection, source)

    def ledger(self) -> GatewayLedger:
        return GatewayLedger(self.connection, self.records)

    def _open_tables(self) -> None:
        super()._open_tables()
        self.events = Events(self.connection)
        self._noted = None
        self.inbox = Inbox(self.connection)
        self.expired = ExpiredKeys(self.connection)
        self.removal = Removal(self.connection, self.records)
        self.salvaging = Salvaging(self.memory(""))
        self.lateness = Lateness(self.connection)
