"""Reading a stated time without ever guessing its unit or its zone."""

import math
import re
from datetime import datetime, tzinfo
from typing import Final

from waystation.times import EARLIEST, LATEST, YEAR_2000, from_datetime

NANOSECONDS_PER: Final = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_UNIT_NAMES: Final = {
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}
_YEAR_2100: Final = 4_102_444_800_000
_NUMBER: Final = re.compile(r"-?[0-9]{1,20}(\.[0-9]{1,9})?")


def read_time(stated: object, unit: str, zone: tzinfo | None) -> tuple[int | None, str | None]:
    """What it literally says, if that is a date at all, and what is wrong with it."""
    if isinstance(stated, str):
        text = stated.strip()
        if not _NUMBER.fullmatch(text):
            return _read_text(text, zone)
        stated = float(text) if "." in text else int(text)
    if type(stated) is not int and not (type(stated) is float and abs(stated) < 1e30):
        return None, "the time is neither a number nor text"
    time = _to_milliseconds(stated, unit)
    if YEAR_2000 <= time <= LATEST:
        return time, None
    literal = time if EARLIEST <= time <= LATEST else None
    for other, name in _UNIT_NAMES.items():
        if YEAR_2000 <= _to_milliseconds(stated, other) < _YEAR_2100:
            return (
                literal,
                f'{stated} looks like {name}; if so, give the device ts_unit = "{other}"',
            )
    return literal, "the time is a number too large to be a date" if literal is None else None


def _to_milliseconds(number: float, unit: str) -> int:
    if isinstance(number, int):
        return number * NANOSECONDS_PER[unit] // 10**6
    # To the microsecond first, as 0.123 s may be held as 0.122999...
    return math.floor(round(number * (NANOSECONDS_PER[unit] / 10**6), 3))


def _read_text(text: str, zone: tzinfo | None) -> tuple[int | None, str | None]:
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        return None, f"{text[:40]!r} is not an RFC 3339 time such as 2026-07-02T06:00:40Z"
    if moment.tzinfo is None:
        if zone is None:
            return None, f"{text[:40]!r} has no zone; send an offset, or set ts_zone"
        moment = moment.replace(tzinfo=zone)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            return None, f"{text[:40]!r} falls in a change of daylight saving time"
    if not EARLIEST <= (time := from_datetime(moment)) <= LATEST:
        return None, f"{text[:40]!r} is outside the years 1 to 9999 in UTC"
    return time, None
