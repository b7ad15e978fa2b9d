"""The `sdi12` profile. A frame is the data responses of one measurement, a line each."""

from itertools import zip_longest
from typing import Final

from waystation import values
from waystation.config.table import Table
from waystation.firmware_profiles.sdi12 import responses
from waystation.model import Path
from waystation.profile import Decoded, Frame, Profile, Reading

_USUAL_INVALID: Final = (-9999.0,)
_SAMPLED_PER_LINE: Final = 6


class Sdi12(Profile):
    binary = False

    def __init__(self, names: list[str], invalid: frozenset[float]) -> None:
        self._names = names
        self._invalid = invalid

    def sample(self, path: Path, time: int) -> Frame:
        numbers = [
            b"%+.1f" % (10 + (time // 1000 + n) % 200 / 10) for n in range(len(self._names) or 1)
        ]
        starts = range(0, len(numbers), _SAMPLED_PER_LINE)
        lines = [b"0" + b"".join(numbers[at : at + _SAMPLED_PER_LINE]) for at in starts]
        return Frame(b"\r\n".join(lines), path, 1 if path == "lorawan" else None, time)

    def decode(self, frame: Frame) -> Decoded:
        try:
            lines = [responses.parse(line) for line in frame.payload.splitlines()]
        except ValueError as error:
            return Decoded(problems=[str(error)])
        if len({line.address for line in lines}) > 1:
            return Decoded(problems=["its lines come from different addresses"])
        numbers = [number for line in lines for number in line.values]
        if not numbers:
            return Decoded(notes=["the sensor had no values"])
        decoded, named = Decoded(), {}
        for place, (name, number) in enumerate(zip_longest(self._names, numbers), 1):
            if name != "" and number is not None and number not in self._invalid:
                named[name or f"value_{place}"] = number
        if len(numbers) < len(self._names):
            decoded.notes.append(f"{len(self._names)} values are named, and {len(numbers)} came")
        if named:
            decoded.readings.append(Reading("measurement", named))
        else:
            decoded.notes.append("every value is left out or stands for no reading")
        return decoded


def _read_invalid(options: Table) -> frozenset[float]:
    invalid = options.array("invalid", float, "[-9999, -99.9]")
    return frozenset(_USUAL_INVALID if invalid is None else invalid)


def build(options: Table) -> Sdi12:
    names = options.array("values", str, '["moisture", "temperature"]') or []
    given = [name for name in names if name]
    if len(set(given)) < len(given) or not all(map(values.is_name, given)):
        fix = 'Give each value a short name of its own, or "" to leave it out.'
        raise options.fault("values", "has a name twice, or one that cannot be used", fix)
    return Sdi12(names, _read_invalid(options))
