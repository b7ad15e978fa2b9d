"""From one source event to timed copies of its readings. It writes no record."""

from typing import Final

from msgspec import Struct

from waystation import values
from waystation.clock import Stamp
from waystation.config.gateway import GatewayConfig
from waystation.intake.directory import Known
from waystation.intake.timing import Timing, has_own_time, receive_time
from waystation.model import Delivery, Record
from waystation.profile import Decoded, Frame, decode_safely
from waystation.store.events import Remark
from waystation.transport import Arrival

_REMARKS_SPELLED_OUT: Final = 5
_MAX_REMARK_LENGTH: Final = 500


class Outcome(Struct, gc=False):
    copies: list[Record]
    remark: Remark | None
    gave_up: bool = False


class Decoder:
    def __init__(self, config: GatewayConfig, store_id: str) -> None:
        self._json = config.json_profile
        self._timing = Timing(config.time_rules, store_id)

    def decode(
        self, event: int, source: str, stamp: Stamp, arrival: Arrival, known: Known
    ) -> Outcome:
        decoded = self._read(known, arrival, stamp)
        decoded.secret |= arrival.secret
        copies = []
        for position, reading in enumerate(decoded.readings):
            if arrival.retained and not has_own_time(reading):
                decoded.notes.append("a retained message with no time of its own is no new reading")
                continue
            sound = values.sift(reading.values, decoded.problems)
            if (names := known.vocabulary) and not names.cached.issuperset(sound):
                sound = names.admit(sound, known.device, known.is_configured, decoded.problems)
            if sound:
                reading.values = sound
                delivery = Delivery(arrival.path, source, stamp.at, arrival.path_time, event)
                copies.append(
                    self._timing.copy_of(reading, position, known.device, arrival, delivery, stamp)
                )
        if decoded.problems or decoded.notes or decoded.secret or not copies:
            remark = Remark(_summary(decoded.problems), _summary(decoded.notes), decoded.secret)
            return Outcome(copies, remark, decoded.gave_up)
        return Outcome(copies, None)

    def _read(self, known: Known, arrival: Arrival, stamp: Stamp) -> Decoded:
        if arrival.problem is not None:
            return Decoded(problems=[arrival.problem])
        if arrival.note is not None:
            return Decoded(notes=[arrival.note])
        profile, payload = known.profile, arrival.payload
        if profile is None:
            if arrival.as_json is None or not known.device:
                return Decoded(problems=[known.problem or ""])
            profile, payload = self._json, arrival.as_json
        frame = Frame(payload, arrival.path, arrival.port, receive_time(arrival, stamp)[0])
        return decode_safely(profile, frame)


def _summary(remarks: list[str]) -> str | None:
    distinct = [remark[:_MAX_REMARK_LENGTH] for remark in dict.fromkeys(remarks)]
    if len(distinct) > _REMARKS_SPELLED_OUT:
        distinct[_REMARKS_SPELLED_OUT:] = [f"and {len(distinct) - _REMARKS_SPELLED_OUT} more"]
    return "; ".join(distinct).encode(errors="backslashreplace").decode() or None
