"""The statistics of a window, from readings or from shorter windows."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Final, TypeAlias

from waystation.derive.forms import Statistics

Metrics: TypeAlias = dict[str, Statistics]
# Readings in a row that have the same names: those, each reading's values, and their times.
Run: TypeAlias = tuple[Sequence[str], Sequence[Sequence[Any]], Sequence[int]]

MAX_METRICS: Final = 300  # the first by name, which keeps a rollup within a record's size
_LARGEST: Final = 1e290  # so that no sum overflows
_NUMBERS: Final = {int, float}
_NO_MEAN: Final = frozenset({"lat", "lon", "course"})


def summarise(start: int, runs: Iterable[Run]) -> Metrics:
    """The readings come in the order of their times."""
    series: dict[str, list[Any]] = {}
    last_at: dict[str, int] = {}
    for names, rows, times in runs:
        for name, column in zip(names, zip(*rows, strict=True), strict=True):
            if not set(map(type, column)) <= _NUMBERS or max(map(abs, column)) > _LARGEST:
                sound = [(at, v) for at, v in zip(times, column, strict=True) if _is_number(v)]
                if not sound:
                    continue
                last_at[name], column = sound[-1][0], tuple(value for _, value in sound)
            else:
                last_at[name] = times[-1]
            series.setdefault(name, []).extend(column)
    return {
        name: (len(each), min(each), max(each), math.fsum(each), each[-1], last_at[name] - start)
        for name in sorted(series.keys() - _NO_MEAN)[:MAX_METRICS]
        for each in [series[name]]
    }


def combine(start: int, parts: Iterable[tuple[int, Metrics]]) -> Metrics:
    """Each part comes with its own start. Of equal last times, the later part's counts."""
    found: dict[str, list[Statistics]] = {}
    for part_start, metrics in parts:
        for name, each in metrics.items():
            found.setdefault(name, []).append((*each[:5], each[5] + part_start - start))
    combined: Metrics = {}
    for name in sorted(found)[:MAX_METRICS]:
        counts, lows, highs, sums, lasts, offsets = zip(*found[name], strict=True)
        latest = len(offsets) - 1 - offsets[::-1].index(max(offsets))
        totals = sum(counts), min(lows), max(highs), math.fsum(sums)
        combined[name] = (*totals, lasts[latest], offsets[latest])
    return combined


def observed(start: int, end: int, unobserved: Iterable[tuple[int, int]]) -> float:
    missing = sum(max(min(until, end) - max(since, start), 0) for since, until in unobserved)
    return round(max(1 - missing / (end - start), 0), 4)


def _is_number(value: Any) -> bool:
    return type(value) in _NUMBERS and abs(value) <= _LARGEST
