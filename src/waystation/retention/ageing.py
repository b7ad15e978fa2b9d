"""The clock by which data grows old. Only uptime and trusted time move it, and never backwards."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Final, NamedTuple

from msgspec import Struct

from waystation.clock import Stamp
from waystation.times import BEFORE_RELEASE

_RESOLUTION: Final = 64  # marks are at most this fraction of their age apart


class Mark(NamedTuple):
    """All up to this place and this event had come when the age clock read `reading`."""

    place: int = 0
    event: int = 0
    reading: int = 0


class AgeClock(Struct, frozen=True):
    reading: int = 0
    boot_id: str = ""
    uptime: int = 0
    # The latest trusted time, and the reading then.
    true_time: int = 0
    true_reading: int = 0

    def at(self, stamp: Stamp) -> "AgeClock":
        span, uptime, reading = stamp.span, stamp.uptime, self.reading
        if span.boot_id == self.boot_id:
            uptime = max(uptime, self.uptime)
            reading += uptime - self.uptime
        # An operator can mistype the year, and a system that is trusted blindly can boot in 1970.
        is_believed = span.trusted and span.voucher != "operator"
        if not is_believed or stamp.at <= max(self.true_time, BEFORE_RELEASE):
            return AgeClock(reading, span.boot_id, uptime, self.true_time, self.true_reading)
        if self.true_time:
            reading = max(reading, self.true_reading + stamp.at - self.true_time)
        return AgeClock(reading, span.boot_id, uptime, stamp.at, reading)


def needless(marks: Sequence[Mark], reading: int) -> list[Mark]:
    """Those whose data may as well count as old as the next one's. Under 3,000 remain."""
    dropped, kept = [], Mark()
    for mark, later in pairwise(marks):
        if kept.place and (later.reading - kept.reading) * _RESOLUTION < reading - later.reading:
            dropped.append(mark)
        else:
            kept = mark
    return dropped
