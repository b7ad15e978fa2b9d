"""Single sentences. One damaged line in 256 has a good checksum, so every field is checked too."""

import re
from datetime import date
from functools import reduce
from operator import xor
from typing import Final

from msgspec import Struct

from waystation.model import Values
from waystation.times import DAY, HOUR, MINUTE, SECOND

KINDS: Final = frozenset({"RMC", "GGA", "ZDA"})
# In a frame, this marks a sentence of another instant that is there only for its date.
LENT: Final = b"date from "
NO_SENTENCE: Final = "it is not a whole NMEA sentence"
KNOT: Final = 1852 / 3600

_SENTENCE: Final = re.compile(rb"[$!]([A-Z0-9]{3,10})(,[ -#%-)+-~]*)?(?:\*([0-9A-Fa-f]{2})|\Z)")
_CLOCK: Final = re.compile(r"([01]\d|2[0-3])([0-5]\d)([0-5]\d|60)(?:\.(\d*))?")
# Some firmware counts years from 2000, and so writes 1999 as -1.
_DATE: Final = re.compile(r"(\d\d)(\d\d)(\d\d|-\d)")
_ANGLE: Final = re.compile(r"(\d{1,3})([0-5]\d(?:\.\d*)?)")
_NUMBER: Final = re.compile(r"[-+]?(?:\d{1,8}(?:\.\d*)?|\.\d+)")
_FEWEST_FIELDS: Final = {"RMC": 10, "GGA": 13, "ZDA": 5}  # counting the sentence's name
_MEASURED_QUALITIES: Final = frozenset("12345")
_UNMEASURED_MODES: Final = frozenset("NEMS")
_EPOCH: Final = date(1970, 1, 1).toordinal()


class Sentence(Struct, gc=False):
    text: bytes
    kind: str
    clock: int | None = None  # since midnight, UTC
    midnight: int | None = None  # of the date as stated; a void RMC has none
    fix: Values | None = None  # only if the receiver calls it valid


def checksum(body: bytes) -> int:
    return reduce(xor, body, 0)


def parse(text: bytes) -> Sentence:
    """The sentence that the text starts with. Raises ValueError, which quotes no field."""
    match = _SENTENCE.match(text)
    if match is None:
        raise ValueError(NO_SENTENCE)
    name, stated = match[1].decode(), match[3]
    proprietary = name.startswith("P")
    if stated is None and not proprietary:
        raise ValueError("the sentence has no checksum")
    body = text[1 : match.end() - 3]
    if stated is not None and int(stated, 16) != checksum(body):
        raise ValueError("the sentence's checksum is wrong")
    sentence = Sentence(match[0], name if proprietary or len(name) != 5 else name[2:])
    if sentence.kind in KINDS:
        try:
            _read_fields(sentence, body.decode().split(","))
        except ValueError:
            raise ValueError(f"a field of the {sentence.kind} sentence is malformed") from None
    return sentence


def dated(instant: list[Sentence]) -> Sentence | None:
    """What dates an instant that has a fix. ZDA comes first, as it states the century."""
    candidates = [each for each in instant if each.midnight is not None]
    return max(candidates, key=lambda each: each.kind, default=None)


def _read_fields(sentence: Sentence, fields: list[str]) -> None:
    if len(fields) < _FEWEST_FIELDS[sentence.kind]:
        raise ValueError
    sentence.clock = _clock(fields[1])
    if sentence.kind == "ZDA":
        if all(fields[2:5]) and len(fields[4]) == 4:
            sentence.midnight = _midnight(int(fields[4]), int(fields[3]), int(fields[2]))
    elif sentence.kind == "GGA":
        if fields[6] in _MEASURED_QUALITIES:
            sentence.fix = _gga(fields)
    elif fields[2] == "A" and _UNMEASURED_MODES.isdisjoint(fields[12:13]):
        sentence.fix, sentence.midnight = _rmc(fields), _short_date(fields[9])
    if sentence.fix and sentence.clock is None:
        raise ValueError


def _rmc(fields: list[str]) -> Values:
    fix = _position(*fields[3:7])
    if fields[7]:
        fix["speed"] = round(_number(fields[7], 0, 20_000) * KNOT, 3)
    if fields[8]:
        fix["course"] = _number(fields[8], 0, 360)
    return fix


def _gga(fields: list[str]) -> Values:
    fix = _position(*fields[2:6])
    if fields[9] and fields[10] == "M":
        fix["alt"] = _number(fields[9], -20_000, 10**6)
    if fields[7]:
        fix["satellites"] = int(_number(fields[7], 0, 255))
    if fields[8]:
        fix["hdop"] = _number(fields[8], 0, 10_000)
    fix["fix_quality"] = int(fields[6])
    return fix


def _position(lat: str, north_south: str, lon: str, east_west: str) -> Values:
    return {
        "lat": _angle(lat, 90) * (1, -1)[("N", "S").index(north_south)],
        "lon": _angle(lon, 180) * (1, -1)[("E", "W").index(east_west)],
    }


def _angle(text: str, limit: int) -> float:
    match = _ANGLE.fullmatch(text)
    if match is None or (degrees := int(match[1]) + float(match[2]) / 60) > limit:
        raise ValueError
    return round(degrees, 9)


def _number(text: str, low: float, high: float) -> float:
    if not _NUMBER.fullmatch(text) or not low <= (number := float(text)) <= high:
        raise ValueError
    return number


def _clock(text: str) -> int | None:
    match = _CLOCK.fullmatch(text)
    if match is None:
        return None
    hours, minutes, seconds, fraction = match.groups("")
    # A leap second must not take the key of the second after it.
    within_minute = min(int(seconds) * SECOND + int(fraction[:3].ljust(3, "0")), MINUTE - 1)
    return int(hours) * HOUR + int(minutes) * MINUTE + within_minute


def _short_date(text: str) -> int | None:
    if not text:
        return None
    match = _DATE.fullmatch(text)
    if match is None:
        raise ValueError
    day, month, year = map(int, match.groups())
    return _midnight(year + (1900 if year >= 80 else 2000), month, day)


def _midnight(year: int, month: int, day: int) -> int | None:
    """None for such as the 00/00/0000 of a receiver that does not know the date yet."""
    try:
        return (date(year, month, day).toordinal() - _EPOCH) * DAY
    except (ValueError, OverflowError):
        return None
