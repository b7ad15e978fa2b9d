"""When a reading was taken, how far that can be believed, and what identifies it."""

from typing import Final, TypeGuard

from msgspec.structs import replace

from waystation import identity, model
from waystation.clock import Stamp
from waystation.config.gateway import ClockConfig
from waystation.intake.laps import Laps
from waystation.model import Delivery, Record, TimeSource, Twin, digest
from waystation.profile import COUNTER_WINDOW, RECEIVED, Reading
from waystation.times import EARLIEST, LATEST, MINUTE, YEAR_2000, format_duration
from waystation.transport import Arrival

_NETWORK_PATHS: Final = frozenset({"lorawan", "satellite"})
_NETWORK_LEAD: Final = MINUTE


def has_own_time(reading: Reading) -> bool:
    """Whether its time can be its identity. A time before 2000 recurs at every boot."""
    return _is_date(reading.time) or _is_date(reading.true_time)


def receive_time(arrival: Arrival, stamp: Stamp) -> tuple[int, TimeSource]:
    """The network's time, unless it cannot be right, and otherwise ours."""
    at = arrival.path_time
    if at is None or arrival.path not in _NETWORK_PATHS or at < YEAR_2000:
        return stamp.at, "gateway"
    if stamp.span.trusted and at > stamp.at + _NETWORK_LEAD:
        return stamp.at, "gateway"
    return at, "network"


class Timing:
    """Makes timed and keyed copies from readings."""

    def __init__(self, rules: ClockConfig, store_id: str) -> None:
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
            precision=reading.precision,
            twins=reading.twins,
        )
        if has_own_time(reading):
            if _is_date(reading.true_time):
                copy.time, copy.time_source = reading.true_time, "true"
                if not _is_date(stated):
                    copy.key_time = reading.true_time
        else:
            self._key_by_arrival(copy, reading, position, arrival, stamp)
        if copy.twins:
            at = receive_time(arrival, stamp)[0]
            copy.twins = tuple(replace(t, time=at) if t.time == RECEIVED else t for t in copy.twins)
        self._judge(copy, stamp)
        return copy

    def _key_by_arrival(
        self, copy: Record, reading: Reading, position: int, arrival: Arrival, stamp: Stamp
    ) -> None:
        """Give it a key that nothing else has, so that only an id or a twin makes it a repeat."""
        copy.fingerprint = self._salt + copy.deliveries[0].event + (position << 40)
        copy.key_time, source = receive_time(arrival, stamp)
        own_id, window = reading.message_id, reading.id_window
        if reading.time is None and reading.true_time is None and not reading.bad_time:
            copy.time, copy.time_source = copy.key_time, source
        else:
            copy.flags = model.BAD_TS
            copy.reason = reading.bad_time or _likely_cause(copy.time)
            if own_id is None and reading.time is not None:
                own_id, window = str(reading.time), COUNTER_WINDOW
        if own_id is not None and _identifies_a_message(own_id, window, arrival):
            lap = self._laps.lap_of(copy.device, own_id, copy.key_time, window)
            copy.twins += (_id_twin(digest(own_id, reading.values, lap), window),)
        if arrival.message_id is not None:
            signature = digest(arrival.message_id, arrival.payload, position)
            copy.twins += (_id_twin(signature, arrival.id_window),)

    def _judge(self, copy: Record, stamp: Stamp) -> None:
        if not stamp.span.trusted:
            copy.flags |= model.UNSYNCED_CLOCK  # a clock that may be wrong condemns nothing
        elif copy.time is not None and not copy.flags:
            lead, oldest = copy.time - stamp.at, self._rules.oldest_accepted
            if lead > self._rules.future_tolerance:
                copy.flags = model.CLOCK_AHEAD
                copy.reason = f"dated {format_duration(lead)} after it arrived"
            elif oldest is not None and -lead > oldest:
                copy.flags = model.TOO_OLD
                copy.reason = f"{format_duration(-lead)} old on arrival, beyond oldest_accepted"


def _identifies_a_message(own_id: str, window: int, arrival: Arrival) -> bool:
    if arrival.path == "file" and window <= COUNTER_WINDOW:
        return False  # a file holds many rounds of a counter, and its lines have their places
    return arrival.sender != identity.named(own_id)  # many devices send their name as "id"


def _is_date(time: int | None) -> TypeGuard[int]:
    return time is not None and YEAR_2000 <= time <= LATEST


def _id_twin(signature: int, window: int) -> Twin:
    return Twin(signature, form=0, time=RECEIVED, within=0, within_form=window)


def _likely_cause(time: int | None) -> str:
    if time is None:
        return "the stated time is not a date"
    return "dated before 2000, so the device's clock was probably never set"
