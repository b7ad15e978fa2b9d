"""A device's chart and track over a span, each with what its caption must own up to."""

from collections.abc import Sequence
from typing import Final

from markupsafe import Markup
from msgspec import Struct

from waystation.derive.tracks import TrackRules
from waystation.model import Device
from waystation.store.recent import Recent
from waystation.views.devices import Config
from waystation.web import drawing, traces
from waystation.web.traces import Point

MAX_READINGS: Final = 30_000
MAX_POSITIONS: Final = 5_000


class Figure(Struct):
    cut_at: int | None  # up to this time the span is not shown, as it holds too much
    count: int
    gaps: int
    late: int
    svg: Markup | None = None
    low: float = 0
    high: float = 0
    wild: int = 0


def chart(
    config: Config, recent: Recent, device: Device, metric: str, start: int, end: int
) -> Figure:
    samples, cut_at = recent.samples(metric, start, end, MAX_READINGS)
    start = start if cut_at is None else min(cut_at, end - 1)
    points = traces.of_metric(samples, config.plan.policy(device).report_interval)
    figure = _figure(points := [each for each in points if each.time > start], cut_at)
    if points:
        figure.svg = drawing.chart(points, start, end, f"Chart of {metric}")
        figure.low, figure.high = min(p.y for p in points), max(p.y for p in points)
    return figure


def track(config: Config, recent: Recent, device: Device, start: int, end: int) -> Figure:
    records, cut_at = recent.positions(start, end, MAX_POSITIONS)
    start = start if cut_at is None else cut_at
    sieve = (config.plan.tracks or TrackRules()).sieve(config.plan.policy(device).fix_interval)
    points = [each for each in traces.of_positions(records, sieve) if each.time > start]
    figure = _figure(points, cut_at)
    figure.wild = len({each.time for each in records if (each.time or 0) > start}) - len(points)
    if points:
        figure.svg = drawing.track(points, f"Track of {device.name}")
    return figure


def _figure(points: Sequence[Point], cut_at: int | None) -> Figure:
    late = sum(each.is_late for each in points)
    return Figure(cut_at, len(points), len(traces.gaps(points)), late)
