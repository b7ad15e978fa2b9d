"""What a device's heartbeats show of its clock."""

from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from waystation.timekeeping.judging import HARMLESS_SKEW
from waystation.times import HOUR, SECOND, YEAR_2000

_JITTER: Final = 5 * SECOND
_MAX_DRIFT: Final = 0.0005  # ten times that of a poor crystal
_DRIFT_NEEDS: Final = HOUR


class Stretch(Struct, array_like=True, frozen=True):
    """Between two steps of a device's clock. Its times are the device's, and skews add to them."""

    first: int
    first_skew: int
    last: int
    last_skew: int
    # The earliest that it can have begun, unless we know of no step.
    start: int | None = None

    def skew_at(self, time: int) -> int:
        if self.last - self.first < _DRIFT_NEEDS:
            return self.last_skew
        drift = (self.last_skew - self.first_skew) / (self.last - self.first)
        return self.last_skew + round(drift * (time - self.last))

    def moved(self, step: int) -> "Stretch":
        return replace(self, first_skew=self.first_skew + step, last_skew=self.last_skew + step)


class DeviceClock(Struct, array_like=True, omit_defaults=True, frozen=True):
    now: Stretch
    is_fresh: bool = True
    before: Stretch | None = None
    # Measured against the true time before a reboot of ours, and so of no use until we have that.
    awaits_trust: bool = False

    @property
    def heard_at(self) -> int:
        return self.now.last + self.now.last_skew

    def moved(self, step: int) -> "DeviceClock":
        """As it is after our own clock has stepped."""
        return replace(
            self, now=self.now.moved(step), before=self.before and self.before.moved(step)
        )

    def may_have_rebooted(self, stated: int, received_at: int) -> bool:
        """Whether a clock that counts from boot can have started again and got this far."""
        has_fallen = stated < min(self.now.last - _JITTER, YEAR_2000)
        return has_fallen and stated <= received_at - self.heard_at

    def skew_of(self, stated: int, received_at: int) -> int | None:
        """None if the time cannot be from the clock as we have seen it."""
        now, before = self.now, self.before
        if self.may_have_rebooted(stated, received_at):
            return None
        if are_alike(stated, now.last) and (now.start is None or stated >= now.start):
            skew = now.skew_at(stated)
            if stated + skew <= received_at + HARMLESS_SKEW:
                return skew
        if before is not None and are_alike(stated, before.last) and before.first <= stated:
            skew = before.skew_at(stated)
            if stated + skew <= now.first + now.first_skew:
                return skew
        return None


def are_alike(one: int, other: int) -> bool:
    """Whether both are dates, or both count from boot."""
    return (one < YEAR_2000) == (other < YEAR_2000)


def measure(clock: DeviceClock | None, stated: int, received_at: int) -> DeviceClock:
    skew = received_at - stated
    if clock is None:
        return DeviceClock(Stretch(stated, skew, stated, skew))
    elapsed = max(received_at - clock.heard_at, 0)
    if abs(skew - clock.now.skew_at(stated)) <= _JITTER + _MAX_DRIFT * elapsed:
        return DeviceClock(replace(clock.now, last=stated, last_skew=skew), before=clock.before)
    return DeviceClock(Stretch(stated, skew, stated, skew, stated - elapsed), before=clock.now)
