"""Tracks as GPX 1.1: a segment for each line."""

from collections.abc import Iterable, Iterator
from html import escape

from waystation.derive.tracks.fixes import Fix
from waystation.logs import printable
from waystation.times import format_time
from waystation.views.lines import Track


def render(tracks: Iterable[Track]) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield '<gpx version="1.1" creator="Waystation" xmlns="http://www.topografix.com/GPX/1/1">\n'
    for device, (project, entity), lines in tracks:
        facts = {"site": device.site, "project": project, "entity": entity}
        about = ", ".join(f"{name}: {value}" for name, value in facts.items() if value)
        yield f"<trk>{_element('name', device.name)}{_element('desc', about)}\n"
        for line in lines:
            yield "<trkseg>\n"
            yield from map(_point, line)
            yield "</trkseg>\n"
        yield "</trk>\n"
    yield "</gpx>\n"


def _element(name: str, text: str) -> str:
    return f"<{name}>{escape(printable(text))}</{name}>" if text else ""


def _point(fix: Fix) -> str:
    """The schema allows neither exponents nor a longitude of 180."""
    lon = -180 if round(fix.lon, 7) == 180 else fix.lon
    height = "" if fix.alt is None else f"<ele>{fix.alt:.3f}</ele>"
    time = f"<time>{format_time(fix.time)}</time>"
    return f'<trkpt lat="{fix.lat:.7f}" lon="{lon:.7f}">{height}{time}</trkpt>\n'
