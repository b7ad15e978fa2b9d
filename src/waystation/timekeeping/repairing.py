"""Mending what our own clock stamped before anything vouched for it."""

from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from waystation.config.policies import TimeRules
from waystation.model import LOG_PATHS, UNSYNCED_CLOCK, Record
from waystation.timekeeping.correcting import uncorrect
from waystation.timekeeping.judging import allow_for_skew, judge
from waystation.times import MINUTE, SECOND

NETWORK_LEAD: Final = MINUTE
_SAME_CLOCK: Final = 5 * SECOND


def repair(record: Record, true_arrivals: Sequence[int | None], rules: TimeRules) -> None:
    """`true_arrivals` has each delivery's true time, if known. Correct the record afterwards."""
    steps: dict[int, int] = {}  # for each time that came from the wrong clock
    first_step = 0
    for delivery, true in zip(record.deliveries, true_arrivals, strict=True):
        if true is None or not (step := true - delivery.ingested_at):
            continue
        first_step = step if delivery is record.deliveries[0] else first_step
        steps[delivery.ingested_at] = step
        # A network server on this box, or one as wrong, had the same clock.
        if (at := delivery.path_time) is not None and (
            delivery.path in LOG_PATHS or abs(at - delivery.ingested_at) < _SAME_CLOCK < abs(step)
        ):
            steps[at], delivery.path_time = step, at + step
        delivery.ingested_at = true
        if delivery.last_seen_at is not None:
            delivery.last_seen_at = max(delivery.last_seen_at, true)
    if not record.flags & UNSYNCED_CLOCK or true_arrivals[0] is None:
        return

    uncorrect(record)
    record.flags &= ~UNSYNCED_CLOCK
    if record.device_time is None and record.time is not None and record.time_source != "true":
        record.time += steps.get(record.time, 0)
        if record.time > record.ingested_at + NETWORK_LEAD:
            record.time, record.time_source = record.ingested_at, "gateway"
    if record.skew is not None:
        if record.time_source == "derived" and record.time is not None:
            steps[record.time] = first_step
        record.skew += first_step
        allow_for_skew(record)
    record.twins = tuple(replace(t, time=t.time + steps.get(t.time, 0)) for t in record.twins)
    judge(record, rules)
