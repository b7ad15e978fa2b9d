"""One device's liveness. Times are seconds on a clock that never steps."""

import math
from collections import deque
from typing import Final, Literal, TypeAlias

from msgspec import Struct

# From the least to the most alive.
Liveness: TypeAlias = Literal["unknown", "dark", "quiet", "replaying", "live"]

_MISSED_INTERVALS: Final = 2.5
_GRACE: Final = 1.0
_QUIET_INTERVALS: Final = 3
_OLD_AFTER: Final = 60.0
_GAPS_REMEMBERED: Final = 3


class Ear(Struct):
    """How well we can hear a device."""

    open_since: float | None
    # When it last heard anything at all, if it is of a kind that can go deaf without an error.
    heard_at: float | None = None
    deaf_at: float = math.inf


class Watch:
    def __init__(self, interval: float | None) -> None:
        self.interval = interval
        self.since = -math.inf  # when it began to be watched at this interval
        self.beat_at = self._data_at = self._old_data_at = -math.inf
        self._gaps = deque[float](maxlen=_GAPS_REMEMBERED)

    def note_data(self, now: float, oldest_age: float) -> None:
        """`oldest_age` is that of the oldest new reading, on arrival."""
        interval = self.interval or 0
        if oldest_age > max(_OLD_AFTER, _QUIET_INTERVALS * interval, self._usual_gap()):
            self._old_data_at = now
        elif now - self._data_at > interval and self._data_at > -math.inf:
            self._gaps.append(now - self._data_at)
        self._data_at = now

    def state(self, now: float, ear: Ear) -> tuple[Liveness, float]:
        """Also when it may change unless something is heard."""
        if self.interval is None or ear.open_since is None:
            return "unknown", math.inf
        patience = _MISSED_INTERVALS * self.interval + _GRACE
        dark_at = max(self.beat_at, ear.open_since, self.since) + patience
        # Readings that are new to us and old to it show that it is back.
        if now < (until := self._old_data_at + patience):
            return "replaying", until
        if now >= dark_at:
            missed_at = dark_at - patience + self.interval
            if now >= ear.deaf_at or (ear.heard_at is not None and ear.heard_at < missed_at):
                return "unknown", now + self.interval
            return "dark", math.inf if ear.heard_at is None else min(
                now + self.interval, ear.deaf_at
            )
        if self.beat_at < ear.open_since:
            return "unknown", dark_at
        # A device that reports less often than it beats is not quiet between its reports.
        quiet_at = self._data_at + max(_QUIET_INTERVALS * self.interval, self._usual_gap())
        return ("live", min(quiet_at, dark_at)) if now < quiet_at else ("quiet", dark_at)

    def _usual_gap(self) -> float:
        return 2 * min(self._gaps) if len(self._gaps) == _GAPS_REMEMBERED else 0.0
