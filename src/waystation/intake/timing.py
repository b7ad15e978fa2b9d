"""When a reading was taken, how far that can be believed, and what identifies it."""

from typing import Final, TypeGuard

from msgspec.structs import replace

from waystation import identity, model
from waystation.clock import Stamp
from waystation.config.policies import TimeRules
from waystation.intake.laps import Laps
from waystation.liveness.clocks import DeviceClock, are_alike
from waystation.model import LOG_PATHS, Delivery, Record, TimeSource, Twin, digest
from waystation.profile import COUNTER_WINDOW, RECEIVED, Reading
from waystation.timekeeping.judging import HARMLESS_SKEW, NEVER_SET, allow_for_skew, judge
from waystation.timekeeping.repairing import NETWORK_LEAD, is_same_wrong_clock
from waystation.times import EARLIEST, LATEST, YEAR_2000
from waystation.transport import Arrival

_NETWORK_PATHS: Final = frozenset({"lorawan", "satellite"})
_QUEUED_PATHS: Final = frozenset({"satellite", "file"})


def has_own_time(reading: Reading) -> bool:
    """Whether its time can be its identity. A time before 2000 recurs at every boot."""
    return _is_date(reading.time) or _is_date(reading.true_time)


def receive_time(arrival: Arrival, stamp: Stamp) -> tuple[int, TimeSource]:
    """The network's time, unless it cannot be right, and otherwise ours."""
    at = arrival.path_time
    if at is None or arrival.path not in _NETWORK_PATHS or at < YEAR_2000:
        return stamp.at, "gateway"
    if stamp.span.trusted and at > stamp.at + NETWORK_LEAD:
        return stamp.at, "gateway"
    return at, "network"


def with_true_path_time(arrival: Arrival, stamp: Stamp) -> Arrival:
    """Files, and a network server on this box, are dated by the system's clock and not by ours."""
    at, error = arrival.path_time, stamp.system_error
    if not error or at is None:
        return arrival
    if arrival.path in LOG_PATHS or is_same_wrong_clock(at, stamp.at - error, error):
        return replace(arrival, path_time=at + error)
    return arrival


def is_live(arrival: Arrival, stamp: Stamp) -> bool:
    """Whether it was sent a moment ago. Only then is its age a measure of anything."""
    if arrival.path in _QUEUED_PATHS or arrival.waited or arrival.resent or arrival.retained:
        return False
    at = arrival.path_time
    return at is None or not stamp.span.trusted or stamp.at - at <= HARMLESS_SKEW


class Timing:
    """Makes timed and keyed copies from readings."""

    def __init__(self, rules: TimeRules, store_id: str) -> None:
        self._rules = rules
        self._laps = Laps()
        # Keeps our fingerprints apart from those of another gateway in the same millisecond.
        self._salt = int(store_id[:5], 16)

    def copy_of(
        self,
        reading: Reading,
        position: int,
        device: int,
        arrival: Arrival,
        delivery: Delivery,
        stamp: Stamp,
    ) -> Record:
        """`position` is the reading's place in its frame."""
        stated = reading.time
        if stated is not None and not EARLIEST <= stated <= LATEST:
            stated = None
        copy = Record(
            device,
            reading.type,
            stated or 0,
            reading.fingerprint,
            stated,
            "device",
            stated,
            reading.values,
            [delivery],
            0 if stamp.span.voucher else model.UNSYNCED_CLOCK,
            precision=reading.precision,
            twins=reading.twins,
        )
        is_keyed = has_own_time(reading)
        if not is_keyed:
            _time_by_arrival(copy, reading, arrival, stamp)
        if _is_date(reading.true_time):
            copy.time, copy.time_source = reading.true_time, "true"
            if not _is_date(stated):
                copy.key_time = reading.true_time
        elif stated is not None and not reading.bad_time:
            if reading.skew is not None and _is_date(stated + reading.skew):
                copy.time, copy.time_source = stated + reading.skew, "derived"
            elif reading.sent_time is not None or arrival.clock is not None:
                copy.skew = _skew(reading, stated, arrival, stamp)
                allow_for_skew(copy)
        if not is_keyed:
            self._key_by_arrival(copy, reading, position, arrival)
        if copy.twins:
            at = receive_time(arrival, stamp)[0]
            copy.twins = tuple(replace(t, time=at) if t.time == RECEIVED else t for t in copy.twins)
        judge(copy, self._rules)
        return copy

    def _key_by_arrival(
        self, copy: Record, reading: Reading, position: int, arrival: Arrival
    ) -> None:
        """Give it a key that nothing else has, so that only an id or a twin makes it a repeat."""
        copy.fingerprint = self._salt + copy.deliveries[0].event + (position << 40)
        own_id, window = reading.message_id, reading.id_window
        if own_id is None and reading.time is not None:
            own_id, window = str(reading.time), COUNTER_WINDOW
        if own_id is not None and _identifies_a_message(own_id, window, arrival):
            lap = self._laps.lap_of(copy.device, own_id, copy.key_time, window)
            # A derived time is the same however late the repeat comes.
            at = copy.time if copy.time_source == "derived" else None
            copy.twins += (_id_twin(digest(own_id, reading.values, lap), window, at),)
        if arrival.message_id is not None:
            signature = digest(arrival.message_id, arrival.payload, position)
            copy.twins += (_id_twin(signature, arrival.id_window),)


def _time_by_arrival(copy: Record, reading: Reading, arrival: Arrival, stamp: Stamp) -> None:
    copy.key_time, source = receive_time(arrival, stamp)
    if reading.time is None and reading.true_time is None and not reading.bad_time:
        copy.time, copy.time_source = copy.key_time, source
        if source == "gateway" and (arrival.waited or arrival.resent):
            copy.flags |= model.QUEUED
    else:
        copy.flags |= model.BAD_TS
        copy.reason = reading.bad_time or _likely_cause(copy.time)


def _skew(reading: Reading, stated: int, arrival: Arrival, stamp: Stamp) -> int | None:
    """What the device's clock lacked, if anything measures it. Delay is not skew."""
    live, trusted, sent = is_live(arrival, stamp), stamp.span.trusted, reading.sent_time
    clock = arrival.clock
    if clock is not None and clock.awaits_trust and not trusted:
        clock = None
    by_message = None
    if live and sent is not None and sent >= stated - HARMLESS_SKEW and are_alike(sent, stated):
        by_message = stamp.at - sent
        if clock is None or not clock.is_fresh or _has_stepped(clock, sent, stamp.at):
            return by_message
    by_heartbeat = clock.skew_of(stated, stamp.at) if clock else None
    if by_heartbeat is None:
        return by_message
    # A message that is dated as it arrives is from a clock that was set since the heartbeat.
    age = stamp.at - stated if by_message is None else by_message
    if trusted and ((live and abs(age) <= HARMLESS_SKEW) or abs(by_heartbeat) <= HARMLESS_SKEW):
        return None if sent is None else 0
    return by_heartbeat


def _has_stepped(clock: DeviceClock, sent: int, now: int) -> bool:
    """An old `sent_ts` is otherwise taken for a resent message's."""
    return clock.skew_of(sent, now) is None or clock.may_have_rebooted(sent, now + HARMLESS_SKEW)


def _identifies_a_message(own_id: str, window: int, arrival: Arrival) -> bool:
    if arrival.path == "file" and window <= COUNTER_WINDOW:
        return False  # a file holds many rounds of a counter, and its lines have their places
    return arrival.sender != identity.named(own_id)  # many devices send their name as "id"


def _is_date(time: int | None) -> TypeGuard[int]:
    return time is not None and YEAR_2000 <= time <= LATEST


def _id_twin(signature: int, window: int, at: int | None = None) -> Twin:
    return Twin(signature, 0, RECEIVED if at is None else at, within=0, within_form=window)


def _likely_cause(time: int | None) -> str:
    if time is None:
        return "the stated time is not a date"
    return NEVER_SET
