"""Telling live records from backfill."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Final

from waystation import clock
from waystation.derive.fold import Subject
from waystation.model import QUEUED, UNSYNCED_CLOCK, Record
from waystation.store.notices import Watches
from waystation.store.receiver import ReceiverStore
from waystation.times import LATEST, MINUTE

if TYPE_CHECKING:
    from waystation.derive.alarms.rule import Rule

_LOOK_AROUND: Final = 512  # times


def is_dated_by_doubtful_clock(record: Record) -> bool:
    is_own_time = record.time_source in ("device", "true", "curated")
    return bool(record.flags & UNSYNCED_CLOCK) and not is_own_time


def is_own_clock_doubtful() -> bool:
    ours = clock.current.get()
    return ours is not None and not ours.stamp().span.trusted


class Freshness:
    """Of one device's records that concern one rule."""

    def __init__(self, rule: "Rule[Any]", subject: Subject) -> None:
        self._rule, self._ttl = rule, rule.terms.ttl
        self._store, self._timeline, self._now = subject.store, subject.timeline, subject.now

    @cached_property
    def reach(self) -> int:
        """Records dated ahead would hide the live ones that have come since, and so must wait.

        Those of a device whose clock is simply fast do not.
        """
        present = self._now + MINUTE
        ahead = self._between(present, LATEST)
        if not ahead or is_own_clock_doubtful():
            return LATEST
        latest = self._latest(present)
        return present if latest and latest.id > max(each.id for each in ahead) else LATEST

    def is_live_at(self, time: int) -> bool:
        if self._store.is_receivers and self._now - time > self._ttl:
            return False
        return any(map(self._is_live, self._between(time - 1, time)))

    def ends_live(self, start: int, end: int) -> bool:
        """Not by a record that was there first, as when a clock has gone back among old ones."""
        if not self.is_live_at(end):
            return False
        began = max((each.id for each in self._between(start - 1, start)), default=0)
        return any(each.id > began for each in self._between(end - 1, end))

    def began_in_order(self, time: int) -> bool:
        return not any(map(self._is_overtaken, self._between(time - 1, time)))

    def has_resumed(self) -> bool:
        """Whether the latest is live. Other fields may be live while this one is replayed."""
        latest = self._latest(self.reach)
        return latest is not None and self._is_live(latest)

    def wait_before_believing(self, silent_since: int) -> int:
        """How much longer a silence may be only a pause in a replay, or our own absence."""
        rule, uptime, wait = self._rule, self._rule.terms.uptime(), 0
        began = self._between(silent_since - 1, silent_since)
        if not began:  # retention has taken it
            wait = max(self._ttl - uptime, 0)
        for record in began + self._timeline.latest(rule.reads, self.reach, 1):
            arrival = self._arrival(record)
            if not 0 <= self._now - arrival <= uptime:
                is_in_doubt = record.flags & UNSYNCED_CLOCK or is_own_clock_doubtful()
                wait = max(wait, max(self._ttl, rule.duration if is_in_doubt else 0) - uptime)
            if self._came_late(record, arrival):
                wait = max(wait, min(arrival - self._now, 0) + self._ttl)
        return wait

    @cached_property
    def _watched_from(self) -> int:
        return Watches(self._store.connection).place_of(self._rule.fingerprint)

    def _is_live(self, record: Record) -> bool:
        if record.id <= self._watched_from:
            return False
        arrival = self._arrival(record)
        if abs(self._now - arrival) > self._ttl or (record.curated_at or 0) > arrival:
            return False
        return not (self._came_late(record, self._now) or self._is_overtaken(record))

    def _came_late(self, record: Record, at: int) -> bool:
        if record.flags & QUEUED:
            return True
        if self._has_no_age(record):
            return self._is_among_a_replay(record)
        return at - (record.time or 0) > self._ttl

    def _has_no_age(self, record: Record) -> bool:
        return bool(record.flags & UNSYNCED_CLOCK) and not self._store.is_receivers

    def _is_among_a_replay(self, record: Record) -> bool:
        """With no clock to go by, a replay still shows: it runs far faster than time does."""
        if is_dated_by_doubtful_clock(record):
            return False
        time, reads = record.time or 0, self._rule.reads
        far = self._timeline.latest(reads, time - self._ttl, 1)
        far += self._timeline.records(reads, time + self._ttl, LATEST, 1)
        return any(
            each.flags & UNSYNCED_CLOCK
            and abs(each.ingested_at - record.ingested_at) < self._ttl / 2
            for each in far
        )

    def _is_overtaken(self, record: Record) -> bool:
        """A record that is dated in the future overtakes nothing."""
        through = self._now + MINUTE
        if self._has_no_age(record):
            if is_dated_by_doubtful_clock(record):
                return False
            through = LATEST
        return any(each.id < record.id for each in self._between(record.time or 0, through))

    def _arrival(self, record: Record) -> int:
        if isinstance(self._store, ReceiverStore):
            return self._store.receipt_times([record]).get(record.id, (0, 0))[0]
        return record.ingested_at

    def _latest(self, through: int) -> Record | None:
        for count in (1, _LOOK_AROUND):
            latest = self._timeline.latest(self._rule.reads, through, count)
            if found := list(filter(self._rule.concerns, latest)):
                return found[-1]
        return None

    def _between(self, after: int, through: int) -> list[Record]:
        found = self._timeline.records(self._rule.reads, after, through, _LOOK_AROUND)
        return list(filter(self._rule.concerns, found))
