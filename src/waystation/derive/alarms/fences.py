"""An area from a GeoJSON file. As there, an edge is straight in longitude and latitude."""

import codecs
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import cos, degrees, radians
from typing import Annotated, Any, Final, TypeAlias

import msgspec
from msgspec import Meta, Struct

from waystation import geo
from waystation.config.table import Table
from waystation.model import digest

MAX_BYTES: Final = 4 * 1024 * 1024
MAX_CORNERS: Final = 50_000
_BANDS: Final = 128
_LEAST_BAND: Final = 1e-9  # degrees, so that dividing by it cannot overflow

_Ring: TypeAlias = list[Annotated[list[float], Meta(min_length=2)]]
_Polygon: TypeAlias = list[_Ring]  # its outline, and then its holes
# Longitude and latitude of either end, and the number of its polygon.
_Edge: TypeAlias = tuple[float, float, float, float, int]


class _Node(Struct):
    type: str
    coordinates: Any = None
    geometry: "_Node | None" = None
    geometries: "list[_Node]" = []
    features: "list[_Node]" = []


class Fence:
    """The union of its polygons. Edges are filed by latitude, so a fix meets few of them."""

    def __init__(self, polygons: Sequence[_Polygon]) -> None:
        edges = [
            (one[0], one[1], other[0], other[1], number)
            for number, polygon in enumerate(polygons)
            for ring in polygon
            for one, other in pairwise(ring + ring[:1])
        ]
        self.signature = digest(edges)
        self._west, self._east = min(e[0] for e in edges), max(e[0] for e in edges)
        self._south, north = min(e[1] for e in edges), max(e[1] for e in edges)
        self._height = max((north - self._south) / _BANDS, _LEAST_BAND)
        self._bands: list[list[_Edge]] = [[] for _ in range(_BANDS + 1)]
        for edge in edges:
            for band in self._bands_between(*sorted((edge[1], edge[3]))):
                band.append(edge)

    def contains(self, lat: float, lon: float) -> bool:
        for x in self._spellings(lon, 0):
            around: set[int] = set()
            for band in self._bands_between(lat, lat):
                for x1, y1, x2, y2, polygon in band:
                    if (y1 > lat) != (y2 > lat) and x < x1 + (lat - y1) * (x2 - x1) / (y2 - y1):
                        around ^= {polygon}
            if around:
                return True
        return False

    def is_near(self, lat: float, lon: float, metres: float) -> bool:
        """To any edge."""
        reach, shrink = degrees(metres / geo.RADIUS), max(cos(radians(lat)), 1e-6)
        return any(
            _distance(lat, x, edge, shrink) <= metres
            for x in self._spellings(lon, reach / shrink)
            for band in self._bands_between(lat - reach, lat + reach)
            for edge in band
        )

    def _spellings(self, lon: float, reach: float) -> list[float]:
        """A map that is drawn on across the antimeridian counts on past 180 degrees."""
        return [
            x for x in (lon - 360, lon, lon + 360) if self._west - reach <= x <= self._east + reach
        ]

    def _bands_between(self, south: float, north: float) -> list[list[_Edge]]:
        first, last = (int((lat - self._south) // self._height) for lat in (south, north))
        return self._bands[max(first, 0) : max(last + 1, 0)]


def _distance(lat: float, lon: float, edge: _Edge, shrink: float) -> float:
    """`shrink` is the length here of a degree of longitude, in degrees of latitude."""
    x1, y1, x2, y2, _ = edge
    east, north = (x2 - x1) * shrink, y2 - y1
    along = ((lon - x1) * shrink * east + (lat - y1) * north) / (east**2 + north**2 or 1)
    along = min(max(along, 0), 1)
    return geo.distance(lat, lon, y1 + along * north, x1 + along * (x2 - x1))


def read_fence(table: Table, key: str) -> Fence:
    if (path := table.file(key)) is None:
        raise table.missing(key, '"reserve.geojson"')
    with path.open("rb") as file:
        text = file.read(MAX_BYTES + 1)
    simplify = "Simplify it, as with Vector > Geometry Tools > Simplify in QGIS."
    if len(text) > MAX_BYTES:
        raise table.fault(key, f"{path} is over {MAX_BYTES >> 20} MiB", simplify)
    try:
        root = msgspec.json.decode(text.removeprefix(codecs.BOM_UTF8), type=_Node)
        polygons = [each for each in _polygons(root) if each and len(each[0]) >= 3]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        fix = "Save it as GeoJSON, in UTF-8."
        raise table.fault(key, f"{path} is not GeoJSON ({error})", fix) from None
    corners = [corner for polygon in polygons for ring in polygon for corner in ring]
    if not corners:
        fix = "Draw an area: points and lines enclose nothing."
        raise table.fault(key, f"{path} holds no polygon", fix)
    if len(corners) > MAX_CORNERS:
        raise table.fault(key, f"{path} has over {MAX_CORNERS:,} corners", simplify)
    if any(abs(lon) > 540 or abs(lat) > 90 for lon, lat, *_ in corners):
        fix = "Save it in WGS 84 (EPSG:4326), with the longitude first."
        raise table.fault(key, f"the coordinates in {path} are not degrees", fix)
    return Fence(polygons)


def _polygons(node: _Node) -> Iterator[_Polygon]:
    if node.type == "Polygon":
        yield msgspec.convert(node.coordinates, _Polygon)
    elif node.type == "MultiPolygon":
        yield from msgspec.convert(node.coordinates, list[_Polygon])
    for inner in filter(None, (node.geometry, *node.geometries, *node.features)):
        yield from _polygons(inner)
