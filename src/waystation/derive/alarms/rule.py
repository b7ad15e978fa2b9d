"""What all rules share: a condition begins, may last long enough to raise an alarm, and ends."""

import math
import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, TypeVar

from msgspec import Struct

from waystation.derive.alarms.announcing import Review
from waystation.derive.alarms.freshness import Freshness
from waystation.derive.fold import Fold, Subject
from waystation.derive.forms import Alarm, Number, Result
from waystation.identity import Selection
from waystation.model import Device, Record, digest
from waystation.times import SECOND

S = TypeVar("S", bound="State")


class Uptime:
    """How long a daemon has been listening under these rules. In a command it stays at zero."""

    def __init__(self) -> None:
        self.began = math.inf  # on the monotonic clock

    def __call__(self) -> int:
        return round(max(time.monotonic() - self.began, 0) * SECOND)


class Terms(Struct, frozen=True):
    """The settings that every type of rule has."""

    name: str
    devices: Selection | None
    ttl: int
    channels: tuple[str, ...]
    uptime: Uptime


class Episode(Struct, array_like=True):
    start: int
    project: str | None
    entity: str | None
    raised_at: int | None = None
    value: Number | None = None


class State(Struct, array_like=True):
    episode: Episode | None = None
    seen: int | None = None  # the time of the last record that concerned the rule


class Rule(Fold[S]):
    kinds = ("alarm",)
    type: Literal["threshold", "geofence", "dark", "stale"]
    is_about_silence = False  # so no live record will come to show that its alarm is still open

    def __init__(self, terms: Terms, duration: int, *settings: object) -> None:
        self.terms, self.duration = terms, duration
        self.fingerprint = digest("alarm", terms.name)
        patterns = terms.devices and terms.devices.patterns
        self.signature = digest(terms.name, self.type, patterns, terms.ttl, duration, settings)

    def covers(self, device: Device) -> bool:
        return self.terms.devices is None or device in self.terms.devices

    @abstractmethod
    def concerns(self, record: Record) -> bool:
        """Whether it says anything about the condition."""

    def reach(self, subject: Subject) -> int:
        return Freshness(self, subject).reach

    def settled(self, state: S) -> int | None:
        if state.episode is not None:
            return state.episode.start
        return None if state.seen is None else state.seen + 1

    def review(
        self, subject: Subject, stored: list[Result], fresh: list[Result], *, is_latest: bool
    ) -> None:
        Review(self, subject).run(stored, fresh, is_latest=is_latest)

    def _moments(self, records: Sequence[Record]) -> Iterator[tuple[int, list[Record]]]:
        """Those of one time come together, in an order that their arrival has no part in."""
        for at, alike in groupby(filter(self.concerns, records), lambda record: record.time or 0):
            yield at, sorted(alike, key=lambda record: record.key)

    def _alarms(self, episode: Episode | None, end: int | None) -> list[Result]:
        """One, if it was raised."""
        if episode is None or episode.raised_at is None:
            return []
        terms = self.terms
        form = Alarm(end, terms.name, self.type, episode.raised_at, episode.value, ttl=terms.ttl)
        return [Result("alarm", episode.start, form, episode.project, episode.entity)]
