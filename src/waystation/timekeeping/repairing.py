"""Mending what our own clock stamped before anything vouched for it."""

from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from waystation.config.policies import TimeRules
from waystation.liveness.clocks import DeviceClock
from waystation.model import BAD_TS, LOG_PATHS, UNSYNCED_CLOCK, Record
from waystation.timekeeping.correcting import uncorrect
from waystation.timekeeping.judging import HARMLESS_SKEW, NEVER_SET, allow_for_skew, judge
from waystation.times import MINUTE, SECOND, YEAR_2000

NETWORK_LEAD: Final = MINUTE
_SAME_CLOCK: Final = 5 * SECOND


def is_same_wrong_clock(path_time: int, wrong_time: int, error: int) -> bool:
    return abs(path_time - wrong_time) < _SAME_CLOCK < abs(error)


def repair(
    record: Record, true_arrivals: Sequence[int | None], clock: DeviceClock | None, rules: TimeRules
) -> None:
    """`true_arrivals` has each delivery's true time, if known, and `clock` is as the first found
    the device's. Correct the record afterwards.
    """
    steps: dict[int, int] = {}  # for each time that came from the wrong clock
    first_step = 0
    for delivery, true in zip(record.deliveries, true_arrivals, strict=True):
        if true is None or not (step := true - delivery.ingested_at):
            continue
        first_step = step if delivery is record.deliveries[0] else first_step
        steps[delivery.ingested_at] = step
        # A network server on this box, or one as wrong, had the same clock.
        if (at := delivery.path_time) is not None and (
            delivery.path in LOG_PATHS or is_same_wrong_clock(at, delivery.ingested_at, step)
        ):
            steps[at], delivery.path_time = step, at + step
        delivery.ingested_at = true
        if delivery.last_seen_at is not None:
            delivery.last_seen_at = max(delivery.last_seen_at, true)
    if not (record.flags & UNSYNCED_CLOCK or first_step) or true_arrivals[0] is None:
        return

    uncorrect(record)
    record.flags &= ~UNSYNCED_CLOCK
    if record.device_time is None and record.time is not None and record.time_source != "true":
        record.time += steps.get(record.time, 0)
        if record.time > record.ingested_at + NETWORK_LEAD:
            record.time, record.time_source = record.ingested_at, "gateway"
    if record.skew is not None and record.time_source == "derived" and record.time is not None:
        steps[record.time] = first_step
    if record.device_time is not None:
        _measure_again(record, record.device_time, first_step, clock)
    record.twins = tuple(replace(t, time=t.time + steps.get(t.time, 0)) for t in record.twins)
    judge(record, rules)


def _measure_again(record: Record, stated: int, step: int, clock: DeviceClock | None) -> None:
    arrived_at, path_time = record.ingested_at, record.deliveries[0].path_time
    if clock is not None and not clock.awaits_trust:
        clock = clock.moved(step)
    if record.skew is None:
        is_plain = record.time_source == "device" and not record.flags & BAD_TS
        if clock is not None and is_plain and abs(arrived_at - stated) > HARMLESS_SKEW:
            record.skew = clock.skew_of(stated, arrived_at)
    elif path_time is not None and arrived_at - path_time > HARMLESS_SKEW:
        # Only now does it show that a network had held the message, and delay is not skew.
        record.skew = clock.skew_of(stated, arrived_at) if clock else None
        record.time, record.time_source = stated, "device"
        if stated < YEAR_2000:
            record.flags, record.reason = record.flags | BAD_TS, NEVER_SET
    else:
        record.skew += step
    allow_for_skew(record)
