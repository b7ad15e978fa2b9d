"""What a record's time is once its device's clock is allowed for, and whether it is valid."""

from typing import Final

from waystation.config.policies import TimeRules
from waystation.model import BAD_TS, CLOCK_AHEAD, TOO_OLD, UNSYNCED_CLOCK, Record
from waystation.times import EARLIEST, LATEST, SECOND, YEAR_2000, format_duration

# A clock that is off by no more than this may merely have been slow to reach us.
HARMLESS_SKEW: Final = 10 * SECOND
NEVER_SET: Final = "dated before 2000, so the device's clock was probably never set"


def allow_for_skew(record: Record) -> None:
    """While our own clock is in doubt, a plausible device clock may well be the right one."""
    stated, skew = record.device_time, record.skew
    if stated is None or skew is None or not EARLIEST <= stated + skew <= LATEST:
        return
    is_off = abs(skew) > HARMLESS_SKEW and not record.flags & UNSYNCED_CLOCK
    if is_off or stated < YEAR_2000:
        record.time, record.time_source = stated + skew, "derived"
        record.flags &= ~BAD_TS
        record.reason = None
    else:
        record.time, record.time_source = stated, "device"


def judge(record: Record, rules: TimeRules) -> None:
    if record.time is None or record.flags & BAD_TS:
        return
    record.flags &= ~(CLOCK_AHEAD | TOO_OLD)
    record.reason = None
    if record.flags & UNSYNCED_CLOCK:
        return  # a clock that may be wrong condemns nothing
    lead = record.time - record.deliveries[0].ingested_at
    if lead > rules.future_tolerance:
        record.flags |= CLOCK_AHEAD
        record.reason = f"dated {format_duration(lead)} after it arrived"
    elif rules.oldest_accepted is not None and -lead > rules.oldest_accepted:
        record.flags |= TOO_OLD
        record.reason = f"{format_duration(-lead)} old on arrival, beyond oldest_accepted"
