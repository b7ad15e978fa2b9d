"""What tracks need of a position record."""

from math import inf
from typing import Any, Final, TypeAlias

from msgspec import Struct

from waystation import geo
from waystation.model import Record

Owner: TypeAlias = tuple[str | None, str | None]  # project and entity

_NUMBERS: Final = (float, int)


class Fix(Struct, array_like=True, gc=False):
    time: int
    lat: float
    lon: float
    accuracy: float = 0.0  # if unstated
    alt: float | None = None
    owner: Owner = (None, None)
    after_gap: bool = False

    def weight(self, radius: float) -> float:
        """In a mean. Fixes that are good enough for this idle radius count alike."""
        return max(self.accuracy, radius / 4) ** -2

    def rank(self) -> tuple[float, float, float, str]:
        """The lowest stands among those of one time, whichever came first."""
        return self.accuracy or inf, self.lat, self.lon, repr(self)


def fix_of(record: Record) -> Fix | None:
    get = record.values.get
    lat, lon = _within(get("lat"), 90), _within(get("lon"), 180)
    if lat is None or lon is None or record.time is None:
        return None
    accuracy, alt = _within(get("accuracy"), geo.RADIUS) or 0.0, _within(get("alt"), geo.RADIUS)
    return Fix(record.time, lat, lon, max(accuracy, 0.0), alt, (record.project, record.entity))


def apart(one: Fix, other: Fix) -> float:
    return geo.distance(one.lat, one.lon, other.lat, other.lon)


def _within(value: Any, limit: float) -> float | None:
    return float(value) if type(value) in _NUMBERS and -limit <= value <= limit else None
