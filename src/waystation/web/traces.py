"""Points to draw: where their lines break, which came late, and which few stand for them all."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, pairwise
from math import cos, radians
from operator import attrgetter
from typing import Final

from msgspec import Struct

from waystation import geo
from waystation.derive import rhythm
from waystation.derive.tracks.sifting import Sieve
from waystation.model import Record
from waystation.store.recent import Sample
from waystation.times import MINUTE

LATE_AFTER: Final = 5 * MINUTE


class Point(Struct, gc=False):
    time: int
    x: float
    y: float
    line: int  # only points of one line may be joined
    is_late: bool


def of_metric(samples: Sequence[Sample], interval: int | None) -> list[Point]:
    """From all of a device's readings, in order. Some may lack the metric, which is then rarer."""
    chosen = [each for each in samples if each.value is not None]
    times, own = (list(dict.fromkeys(s.time for s in each)) for each in (samples, chosen))
    resumptions = _ends_of_gaps(times, interval)
    if len(own) < len(times):
        resumptions = sorted(resumptions + _ends_of_gaps(own, None))
    points, line = [], 0
    for time, ingested_at, value in chosen:
        while line < len(resumptions) and resumptions[line] <= time:
            line += 1
        points.append(Point(time, time, value or 0.0, line, ingested_at - time > LATE_AFTER))
    return points


def of_positions(records: Sequence[Record], sieve: Sieve) -> list[Point]:
    """In metres east and north of their middle, without the wild ones."""
    if not (fixes := list(sieve.sift([records]))):
        return []
    late = {each.time for each in records if each.ingested_at - (each.time or 0) > LATE_AFTER}
    lat, lon = geo.mean((fix.lat, fix.lon, 1) for fix in fixes)
    north = radians(geo.RADIUS)
    east = north * cos(radians(lat))
    points, line, owner = [], 0, fixes[0].owner
    for fix in fixes:
        line, owner = line + (fix.after_gap or fix.owner != owner), fix.owner
        x, y = ((fix.lon - lon + 180) % 360 - 180) * east, (fix.lat - lat) * north
        points.append(Point(fix.time, x, y, line, fix.time in late))
    return points


def thin(points: Iterable[Point], group_of: Callable[[Point], int]) -> list[Point]:
    """At most ten of each group: its ends, its extremes, its first gap and its late points."""
    kept = []
    for _, members in groupby(points, group_of):
        group = list(members)
        notable = [group[0], group[-1]]
        for key in attrgetter("x"), attrgetter("y"):
            notable += min(group, key=key), max(group, key=key)
        if group[0].line != group[-1].line:
            notable += next(pair for pair in pairwise(group) if pair[0].line != pair[1].line)
        late = [each for each in group if each.is_late]
        wanted = set(map(id, notable + late[:1] + late[-1:]))
        kept += [each for each in group if id(each) in wanted]
    return kept


def gaps(points: Sequence[Point]) -> list[tuple[Point, Point]]:
    return [(one, other) for one, other in pairwise(points) if one.line != other.line]


def _ends_of_gaps(times: list[int], interval: int | None) -> list[int]:
    places = range(len(times) - 1)
    return [times[n + 1] for n in places if rhythm.missed_interval(times, n, interval)]
