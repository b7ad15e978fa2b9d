"""Charts and tracks as SVG. The style sheet colours them, by their classes."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Final, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import leather
from markupsafe import Markup

from waystation.times import DAY, HOUR, MINUTE, SECOND
from waystation.web import traces
from waystation.web.traces import Point

WIDTH: Final = 340  # a phone's, so that text keeps its size there
COLUMNS: Final = 280
STRETCHES: Final = 400  # of a track
_CHART_HEIGHT: Final = 180
_TRACK_HEIGHT: Final = 190
_MARGIN: Final = 20
_DIGIT_WIDTH: Final = 8
_LEAST_EXTENT: Final = 50  # metres, so that a resting device's jitter looks like none
_TIME_STEPS: Final = (
    *(n * MINUTE for n in (1, 5, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 7, 14, 30, 91)),
)


class _Scale(NamedTuple):
    """leather's own would widen the range to round numbers, which distorts a track."""

    low: float
    high: float

    def project(self, value: float, start: float, end: float) -> float:
        return round(start + (end - start) * (value - self.low) / (self.high - self.low), 1)


class _Plot(NamedTuple):
    group: Element
    width: float
    height: float
    across: _Scale
    up: _Scale

    def place(self, point: Point) -> tuple[float, float]:
        x = self.across.project(point.x, 0, self.width)
        return x, self.up.project(point.y, self.height, 0)

    def add_axis(self, side: str, ticks: Sequence[float], label: Callable[[float], str]) -> None:
        if ticks:
            axis = leather.Axis(ticks, lambda tick, *_: label(tick))
            scale = self.up if side == "left" else self.across
            self.group.append(axis.to_svg(self.width, self.height, scale, side))

    def add_trace(self, points: Sequence[Point]) -> None:
        path: list[tuple[float | None, float | None]] = []
        ends = [points[0], points[-1]]
        for before, point in zip([points[0], *points], points, strict=False):
            if point.line != before.line:
                path.append((None, None))
                ends += before, point
            path.append((point.x, point.y))
        self._add("line", leather.Line("currentColor"), path)
        self.add_dots("end", [each for each in ends if not each.is_late], 2.5)
        self.add_dots("late", [each for each in points if each.is_late], 3)

    def add_dots(self, kind: str, points: Sequence[Point], radius: float) -> None:
        """Of those that would cover each other, one is drawn."""
        apart = {tuple(n // (2 * radius) for n in self.place(p)): (p.x, p.y) for p in points}
        if apart:
            self._add(kind, leather.Dots("currentColor", radius), list(apart.values()))

    def _add(self, kind: str, shape: "leather.Shape", data: Sequence[object]) -> None:
        series = leather.Series(data)
        drawn = shape.to_svg(self.width, self.height, self.across, self.up, series, None)
        drawn.set("class", kind)
        self.group.append(drawn)


def chart(points: Sequence[Point], start: int, end: int, title: str) -> Markup:
    points = traces.thin(points, lambda each: (each.time - start) * COLUMNS // (end - start))
    low, high = min(each.y for each in points), max(each.y for each in points)
    room = max((high - low) * 0.08, abs(high) * 1e-8) if high - low > 1e-30 else abs(high) / 10 + 1
    step = _round_number((high - low + 2 * room) / 2.5)
    values = _multiples(step, low - room, high + room)
    left = max(len(_number(each)) for each in values) * _DIGIT_WIDTH + 10
    svg = _svg(_CHART_HEIGHT + 34, title)
    group = SubElement(svg, "g", transform=f"translate({left} 8)")
    across, up = _Scale(start, end), _Scale(low - room, high + room)
    plot = _Plot(group, WIDTH - left - _MARGIN, _CHART_HEIGHT, across, up)
    for one, other in traces.gaps(points):
        x, width = plot.place(one)[0], max(plot.place(other)[0] - plot.place(one)[0], 1)
        size = {"x": str(x), "width": f"{width:.1f}", "height": str(plot.height)}
        SubElement(group, "rect", size | {"class": "gap"})
    every = next((n for n in _TIME_STEPS if (end - start) / n <= 5), _TIME_STEPS[-1])
    plot.add_axis("left", values, _number)
    plot.add_axis("bottom", _multiples(every, start, end), _moment)
    plot.add_trace(points)
    return _markup(svg)


def track(points: Sequence[Point], title: str) -> Markup:
    """North is up, and a metre is as long in each direction."""
    stretch = {each.time: n * STRETCHES // len(points) for n, each in enumerate(points)}
    points = traces.thin(points, lambda each: stretch[each.time])
    xs, ys = [each.x for each in points], [each.y for each in points]
    width, height = WIDTH - 2 * _MARGIN, _TRACK_HEIGHT
    metres = max((max(xs) - min(xs)) / width, max(max(ys) - min(ys), _LEAST_EXTENT) / height)
    svg = _svg(height + 2 * _MARGIN + 24, title)
    group = SubElement(svg, "g", transform=f"translate({_MARGIN} {_MARGIN})")
    plot = _Plot(group, width, height, _around(xs, width * metres), _around(ys, height * metres))
    plot.add_trace(points)
    plot.add_dots("latest", points[-1:], 6)
    length, y = _round_number(width * metres / 3), height + _MARGIN + 14
    bar = length / metres
    SubElement(group, "path", {"class": "scale", "d": f"M0 {y - 6}v6h{bar:.1f}v-6"})
    label = f"{length / 1000:g} km" if length >= 1000 else f"{length:g} m"
    SubElement(group, "text", x=f"{bar + 8:.1f}", y=str(y)).text = label
    SubElement(group, "text", {"text-anchor": "end"}, x=str(width), y=str(y)).text = "North ↑"
    return _markup(svg)


def _svg(height: int, title: str) -> Element:
    return Element("svg", {"viewBox": f"0 0 {WIDTH} {height}", "role": "img", "aria-label": title})


def _markup(svg: Element) -> Markup:
    return Markup(ElementTree.tostring(svg, encoding="unicode"))  # which escapes all text


def _around(values: Sequence[float], extent: float) -> _Scale:
    middle = (min(values) + max(values)) / 2
    return _Scale(middle - extent / 2, middle + extent / 2)


def _round_number(most: float) -> float:
    power = 10.0 ** math.floor(math.log10(most))
    return max((n * power for n in (2, 5) if n * power <= most), default=power)


def _multiples(step: float, low: float, high: float) -> list[float]:
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _number(value: float) -> str:
    return f"{value:.10g}"


def _moment(at: float) -> str:
    moment = datetime.fromtimestamp(at / SECOND, UTC)
    return f"{moment:%H:%M}" if at % DAY else f"{moment.day} {moment:%b}"
