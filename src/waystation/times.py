"""Times are integer milliseconds since 1970, in UTC. Durations are milliseconds too."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

YEAR_2000 = 946_684_800_000
BEFORE_RELEASE = 1_767_225_600_000  # 2026: it is later than this, whatever anyone says
# What RFC 3339 can spell: the years 1 to 9999.
EARLIEST = -62_135_596_800_000
LATEST = 253_402_300_799_999

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "min": MINUTE, "s": SECOND, "ms": 1}
_DURATION_PART = re.compile(r"(\d{1,9}(?:\.\d{1,3})?)\s*+(min|ms|[wdhms])")


def now() -> int:
    return time.time_ns() // 1_000_000


def from_datetime(moment: datetime) -> int:
    if moment.utcoffset() is None:
        raise ValueError("a time without a zone is ambiguous")
    return (moment - _EPOCH) // _MILLISECOND


def format_time(at: int | None) -> str | None:
    if at is None:
        return None
    return (_EPOCH + at * _MILLISECOND).isoformat(timespec="milliseconds")[:-6] + "Z"


def parse_moment(text: str) -> int:
    """Read a date, which begins at midnight UTC, or a date and time with its offset."""
    with suppress(ValueError):
        if len(text) == len("2026-07-01"):
            text += "T00:00:00Z"
        if EARLIEST <= (at := from_datetime(datetime.fromisoformat(text.upper()))) <= LATEST:
            return at
    raise ValueError("write it like 2026-07-01, or with a zone, like 2026-07-01T06:00:00+02:00")


def parse_duration(text: str) -> int:
    """Read "90s", "1.5h" or "1h 30m"."""
    parts = _DURATION_PART.findall(text)
    if not parts or _DURATION_PART.sub("", text).strip():
        raise ValueError(f"{text!r} is not a duration")
    return sum(round(float(number) * _UNITS[unit]) for number, unit in parts)


def format_duration(span: int) -> str:
    """The two largest units of a duration, such as "2h 5m"."""
    parts = []
    for unit in ("d", "h", "m", "s"):
        count, span = divmod(span, _UNITS[unit])
        if count:
            parts.append(f"{count}{unit}")
    return " ".join(parts[:2]) or f"{span}ms"
