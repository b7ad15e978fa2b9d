"""The `cayenne-lpp` profile: a run of channel, type and value."""

import struct
from collections.abc import Iterator
from typing import Final

from waystation.config.table import Table
from waystation.firmware_profiles.advertised import turned_away, wrong_length
from waystation.firmware_profiles.cayenne_lpp.types import POSITION, SIGNED_ELECTRICAL, TYPES, Types
from waystation.firmware_profiles.quantities import Occurrences, sample_temperature
from waystation.model import Path, Values
from waystation.profile import Decoded, Frame, Profile, Reading
from waystation.times import SECOND

# Six times the longest LoRaWAN payload, and too few for more values than a record holds.
MAX_BYTES: Final = 1500


class CayenneLpp(Profile):
    def __init__(self, types: Types) -> None:
        self._types = types

    def sample(self, path: Path, time: int) -> Frame:
        temperature = struct.pack(">BBh", 1, 103, round(10 * sample_temperature(time)))
        seconds = struct.pack(">BBI", 2, 100, time // SECOND % 2**32)
        return Frame(temperature + seconds, path, 1 if path == "lorawan" else None, time)

    def decode(self, frame: Frame) -> Decoded:
        if refusal := turned_away(frame, "Cayenne LPP", None):
            return refusal
        if len(frame.payload) > MAX_BYTES:
            return wrong_length("the frame", frame.payload, f"at most {MAX_BYTES}")
        decoded, seen = Decoded(), Occurrences()
        measured: Values = {}
        for channel, kind, values in self._split(frame.payload, decoded.problems):
            if kind == POSITION:
                _add_position(decoded, channel, values)
            else:
                for name, value in values.items():
                    measured[seen.suffixed(f"{name}_{channel}")] = value
        if measured:
            decoded.readings.insert(0, Reading("measurement", measured))
        return decoded

    def _split(self, data: bytes, problems: list[str]) -> Iterator[tuple[int, int, Values]]:
        """Values state no length, so nothing after an unknown type can be found."""
        at = 0
        while at + 2 <= len(data):
            channel, kind = data[at : at + 2]
            if kind not in self._types:
                problems.append(f"type {kind} is not known, so the rest cannot be read")
                return
            at += 2
            values = {}
            for quantity in self._types[kind]:
                values[quantity.name] = quantity.read(data[at : at + quantity.size], "big")
                at += quantity.size
            if at <= len(data):
                yield channel, kind, values
        if at != len(data):
            problems.append("the last value is cut short")


def _add_position(decoded: Decoded, channel: int, values: Values) -> None:
    if values["lat"] == values["lon"] == 0:
        decoded.notes.append(f"channel {channel} has no fix")
    elif abs(values["lat"]) > 90 or abs(values["lon"]) > 180:
        decoded.problems.append(f"channel {channel} has a lat or lon that is out of range")
    else:
        decoded.readings.append(Reading("position", values | {"channel": channel}))


def build(options: Table) -> CayenneLpp:
    return CayenneLpp(TYPES | SIGNED_ELECTRICAL if options.flag("signed_electrical") else TYPES)
