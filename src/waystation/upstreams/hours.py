"""The times of day at which an upstream may be used."""

import re
from datetime import UTC, datetime, tzinfo
from typing import Final

from msgspec import Struct

from waystation.config.table import Table

_DAY: Final = 24 * 3600
_TIME: Final = r"\s*([01]?\d|2[0-3]|24(?=[:.]00))[:.]([0-5]\d)\s*"
_WINDOW: Final = re.compile(f"{_TIME}[-\N{EN DASH}]{_TIME}")
_EXAMPLE: Final = '["06:00-07:00", "22:30-02:00"]'


class Hours(Struct, frozen=True):
    windows: tuple[
        tuple[int, int], ...
    ]  # the second of the day at which each opens, and its length
    zone: tzinfo

    def opens_in(self, now: int) -> float:
        """Seconds, or 0 if it is open. Ask again then, as summer time may begin or end."""
        local = datetime.fromtimestamp(now / 1000, self.zone)
        second = local.hour * 3600 + local.minute * 60 + local.second
        return min(
            0 if (second - start) % _DAY < length else (start - second) % _DAY
            for start, length in self.windows
        )


def read_hours(table: Table) -> Hours | None:
    texts = table.array("windows", str, _EXAMPLE)
    if texts is None:
        return None
    windows = []
    for text in texts or [""]:
        if not (match := _WINDOW.fullmatch(text)) or match.group(1, 2) == match.group(3, 4):
            fix = f"Write it like {_EXAMPLE}."
            raise table.fault("windows", f"{text!r} is not a span of the day", fix)
        start, end = (int(match[n]) * 3600 + int(match[n + 1]) * 60 for n in (1, 3))
        windows.append((start, (end - start) % _DAY or _DAY))
    return Hours(tuple(windows), table.zone("timezone") or UTC)
