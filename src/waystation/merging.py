"""What a copy of a reading adds to the record that it was matched with."""

from enum import IntEnum
from typing import Final

from msgspec.structs import replace

from waystation import values
from waystation.model import (
    CLOCK_AHEAD,
    LOG_PATHS,
    TIME_FLAGS,
    TIME_SOURCES,
    TOO_OLD,
    UNSYNCED_CLOCK,
    Delivery,
    Record,
    Twin,
)

# Further repeats are counted, so that a device which never stops repeating costs no space.
MAX_LISTED_DELIVERIES: Final = 16
MAX_TWINS: Final = 32


class Effect(IntEnum):
    """How much a copy changed, from the least to the most."""

    COUNTED = 0  # at most a repeat count, which is not worth sending upstream
    DELIVERED = 1  # a delivery or a twin
    REVISED = 2  # the time or the values
    CREATED = 3


def content(record: Record) -> tuple[object, ...]:
    """What a revision number stands for."""
    return (
        record.time,
        record.time_source,
        record.device_time,
        record.flags,
        dict(record.values),
        record.project,
        record.entity,
    )


def agree(record: Record, copy: Record) -> bool:
    """Whether one record can hold both. It cannot if it would grow past the size limit."""
    for name, value in copy.values.items():
        if name in record.values:
            places = min(_places(record, name), _places(copy, name))
            if not _equal(record.values[name], value, places):
                return False
    if not (further := sum(name not in record.values for name in copy.values)):
        return True
    has_room = len(record.values) + further <= values.MAX_VALUES
    return has_room and values.fits(copy.values | record.values)


def merge(record: Record, copy: Record) -> Effect:
    """Add to `record` all that an agreeing copy knows."""
    revised = _add_values(record, copy) | _improve_time(record, copy)
    listed = [_add_delivery(record, delivery, revised) for delivery in copy.deliveries]
    twinned = _add_twins(record, copy.twins)
    if revised:
        record.revision += 1
        return Effect.REVISED
    return Effect.DELIVERED if twinned or any(listed) else Effect.COUNTED


def _places(record: Record, name: str) -> float:
    return (record.precision or {}).get(name, float("inf"))


def _equal(one: object, other: object, places: float) -> bool:
    if isinstance(one, bool) or isinstance(other, bool):
        return one is other
    if one == other:
        return True
    if isinstance(one, int | float) and isinstance(other, int | float):
        # A hair over half a unit, as a tie may have been rounded either way.
        return bool(abs(one - other) < 0.500001 * 10.0**-places)
    return False


def _add_values(record: Record, copy: Record) -> bool:
    better = {
        name: value
        for name, value in copy.values.items()
        if name not in record.values or _places(copy, name) > _places(record, name)
    }
    if better:
        kept = {name: n for name, n in (record.precision or {}).items() if name not in better}
        taken = {name: n for name, n in (copy.precision or {}).items() if name in better}
        record.values = record.values | better
        record.precision = kept | taken or None
    return bool(better)


def _time_rank(record: Record) -> tuple[int, ...]:
    """The best source wins. Ties are broken by the times, so that arrival order decides nothing.

    Of two receive times the earlier is nearer the reading. Of two device times, either would do.
    """
    time, source, flags = record.time, record.time_source, record.flags
    if record.basis is not None:  # our own corrections can be undone, so they decide nothing
        time, source, flags = record.basis.time, record.basis.source, record.basis.flags
    if time is None:
        return (-1,)
    if source == "device" and record.skew is not None and not flags & UNSYNCED_CLOCK:
        source = "derived"  # a clock that was measured and found right is as good
    # A resent message may carry its old sent_ts, so of two measurements the first stands.
    tie_break = 0 if source == "derived" else -time if record.device_time is None else time
    # One early arrival proves a clock ahead, and one timely arrival that it was not too old.
    verdict = bool(flags & CLOCK_AHEAD) - bool(flags & TOO_OLD)
    return TIME_SOURCES.index(source), tie_break, verdict


def _improve_time(record: Record, copy: Record) -> bool:
    if _time_rank(copy) <= _time_rank(record):
        return False
    record.time, record.time_source = copy.time, copy.time_source
    record.device_time, record.reason = copy.device_time, copy.reason
    record.flags = record.flags & ~TIME_FLAGS | copy.flags & TIME_FLAGS
    record.project, record.entity = copy.project, copy.entity
    record.skew, record.uncurated, record.basis = copy.skew, copy.uncurated, copy.basis
    record.curated_at = copy.curated_at
    return True


def _add_twins(record: Record, twins: tuple[Twin, ...]) -> bool:
    known = {(twin.signature, twin.form) for twin in record.twins}
    new = tuple(twin for twin in twins if (twin.signature, twin.form) not in known)
    new = new[: max(MAX_TWINS - len(record.twins), 0)]
    record.twins += new
    return bool(new)


def _add_delivery(record: Record, new: Delivery, brought_news: bool) -> bool:
    """Whether it was listed, as opposed to counted."""
    if new.event and any(known.event == new.event for known in record.deliveries):
        return False  # one frame held the reading twice
    listed = len(record.deliveries)
    limit = values.MAX_VALUES if brought_news else MAX_LISTED_DELIVERIES
    if listed >= limit or (new.path in LOG_PATHS and not brought_news):
        for known in reversed(record.deliveries):
            if (known.path, known.source, known.gateway) == (new.path, new.source, new.gateway):
                known.count += new.count
                known.last_seen_at = new.last_seen_at or new.ingested_at
                return False
    record.deliveries.append(replace(new))
    return True
