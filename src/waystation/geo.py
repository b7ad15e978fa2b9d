"""Distances and means on the Earth. Angles are degrees, and lengths metres."""

from collections.abc import Iterable
from math import asin, atan2, cos, degrees, hypot, radians, sin, sqrt
from typing import Final

RADIUS: Final = 6_371_008.8  # the mean: a sphere is at most 0.6% off the ellipsoid


def distance(lat1: float, lon1: float, lat2: float, lon2: float) -> float:
    """Along the great circle, so neither the antimeridian nor a pole is special."""
    north, east = sin(radians(lat2 - lat1) / 2), sin(radians(lon2 - lon1) / 2)
    haversine = north * north + cos(radians(lat1)) * cos(radians(lat2)) * east * east
    return 2 * RADIUS * asin(sqrt(haversine) if haversine < 1 else 1)


def mean(places: Iterable[tuple[float, float, float]]) -> tuple[float, float]:
    """Of places given as latitude, longitude and weight."""
    x = y = z = 0.0
    for lat, lon, weight in places:
        north, east = radians(lat), radians(lon)
        flat = weight * cos(north)
        x, y, z = x + flat * cos(east), y + flat * sin(east), z + weight * sin(north)
    return degrees(atan2(z, hypot(x, y))), degrees(atan2(y, x))
