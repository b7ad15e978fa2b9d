"""Distances on the Earth. Angles are degrees, and lengths metres."""

from math import asin, cos, radians, sin, sqrt
from typing import Final

RADIUS: Final = 6_371_008.8  # the mean: a sphere is at most 0.6% off the ellipsoid


def distance(lat1: float, lon1: float, lat2: float, lon2: float) -> float:
    """Along the great circle, so neither the antimeridian nor a pole is special."""
    north, east = sin(radians(lat2 - lat1) / 2), sin(radians(lon2 - lon1) / 2)
    haversine = north * north + cos(radians(lat1)) * cos(radians(lat2)) * east * east
    return 2 * RADIUS * asin(sqrt(haversine) if haversine < 1 else 1)
