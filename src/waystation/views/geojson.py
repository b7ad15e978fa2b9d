"""Tracks as GeoJSON (RFC 7946): a feature for each line."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from math import copysign
from typing import Any, Final, NamedTuple

import msgspec

from waystation.derive.tracks.fixes import Fix
from waystation.times import format_time
from waystation.views.lines import Track

# A feature is made in memory, so a longer line goes on in another from the same vertex.
MOST_VERTICES: Final = 50_000


class _Vertex(NamedTuple):
    lon: float
    lat: float
    time: int | None  # none where the antimeridian cuts a line, as nothing was read there


def render(tracks: Iterable[Track]) -> Iterator[str]:
    yield '{"type":"FeatureCollection","features":['
    separator = "\n"
    for track in tracks:
        for line in track.lines:
            fixes, is_continued = list(islice(line, MOST_VERTICES)), False
            while len(fixes) > is_continued:
                yield separator + msgspec.json.encode(_feature(track, fixes, is_continued)).decode()
                fixes = [fixes[-1], *islice(line, MOST_VERTICES - 1)]
                separator, is_continued = ",\n", True
    yield "\n]}\n"


def _feature(track: Track, fixes: Sequence[Fix], is_continued: bool) -> dict[str, Any]:
    parts = _cut_at_antimeridian(fixes)
    kind = "MultiLineString"
    places: Any = [[(each.lon, each.lat) for each in part] for part in parts]
    times: Any = [[format_time(each.time) for each in part] for part in parts]
    if len(fixes) == 1:
        kind, places, times = "Point", places[0][0], times[0]
    elif len(parts) == 1:
        kind, places, times = "LineString", places[0], times[0]
    properties = {
        "device": track.device.name,
        **({"site": track.device.site} if track.device.site else {}),
        "project": track.owner[0],
        "entity": track.owner[1],
        "start": format_time(fixes[0].time),
        "end": format_time(fixes[-1].time),
        "continued": is_continued,
        "coordinateProperties": {"times": times},
    }
    geometry = {"type": kind, "coordinates": places}
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def _cut_at_antimeridian(fixes: Sequence[Fix]) -> list[list[_Vertex]]:
    parts = [[_Vertex(fixes[0].lon, fixes[0].lat, fixes[0].time)]]
    for fix in fixes[1:]:
        last = parts[-1][-1]
        lon = copysign(180, last.lon) if abs(fix.lon) == 180 else fix.lon
        if abs(lon - last.lon) > 180:
            edge = copysign(180, last.lon)
            share = (edge - last.lon) / (lon + 2 * edge - last.lon)
            lat = round(last.lat + share * (fix.lat - last.lat), 7)
            parts[-1].append(_Vertex(edge, lat, None))
            parts.append([_Vertex(-edge, lat, None)])
        parts[-1].append(_Vertex(lon, fix.lat, fix.time))
    return parts
