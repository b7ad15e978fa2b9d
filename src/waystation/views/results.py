"""A derived result as every output shows it."""

from typing import Final

from waystation.derive.forms import Alarm, Form, Gap, Rollup, Segment, Statistics, result_of
from waystation.derive.plan import WINDOWS
from waystation.identity import format_key
from waystation.model import INVALID, Device, Record
from waystation.times import SECOND, format_duration, format_time
from waystation.views.records import View

TIME_NAMES: Final = ("start", "end", "computed_at", "raised_at", "announced_at")
_WINDOW_NAMES: Final = {length: name for name, length in WINDOWS.items()}


def show_result(device: Device, record: Record, arrives_at: int | None = None) -> list[View]:
    """One line, or of a rollup one for each metric. Those share its key and its revision."""
    return lines_of(show_whole(device, record, arrives_at))


def show_whole(device: Device, record: Record, arrives_at: int | None = None) -> View:
    """With a rollup's `metrics` together, so that a revision replaces them all."""
    view: View = {"kind": record.type, "device": device.name, **facts_of(record, arrives_at)}
    view |= {name: format_time(view[name]) for name in TIME_NAMES if name in view}
    view |= {"key": format_key(device.uid, record)}
    view |= {"project": record.project, "entity": record.entity}
    if device.site is not None:
        view |= {"site": device.site, "gateway": record.deliveries[0].gateway}
    return view


def lines_of(whole: View) -> list[View]:
    if "metrics" not in whole:
        return [whole]
    shared = {name: value for name, value in whole.items() if name != "metrics"}
    return [shared | {"metric": name} | each for name, each in whole["metrics"].items()]


def facts_of(record: Record, arrives_at: int | None = None) -> View:
    """With times in milliseconds. `arrives_at` is when it first reaches whoever it is for."""
    start, form = record.key_time, result_of(record).form
    return {
        "start": start,
        "end": form.end,
        "revision": record.revision,
        "retracted": bool(record.flags & INVALID),
        "computed_at": record.ingested_at,
        "duration_s": None if form.end is None else (form.end - start) / SECOND,
        **_particulars(start, form, arrives_at),
    }


def is_backfill(alarm: Alarm, arrives_at: int | None) -> bool:
    """One that was live where it was raised is history to whoever hears of it late and over."""
    if arrives_at is None or alarm.announced_at is None or alarm.end is None:
        return alarm.backfill
    is_late = arrives_at - alarm.announced_at > alarm.ttl
    return alarm.backfill or (is_late and alarm.end <= arrives_at)


def _particulars(start: int, form: Form, arrives_at: int | None) -> View:
    match form:
        case Rollup():
            return {
                "window": _WINDOW_NAMES.get(form.end - start) or format_duration(form.end - start),
                "observed": form.observed,
                "ongoing": form.open,
                "metrics": {name: _statistics(each) for name, each in form.metrics.items()},
            }
        case Gap():
            return {
                "explanation": form.explanation,
                "expected_s": form.expected / SECOND,
                "quiet_s": form.quiet / SECOND,
                "dark_s": form.dark / SECOND,
                "unknown_s": form.unknown / SECOND,
            }
        case Segment():
            return {
                "observed_s": (form.end - start - form.inferred) / SECOND,
                "inferred_s": form.inferred / SECOND,
                "distance_m": form.distance,
                "observed_m": round(form.distance - form.inferred_distance, 3),
                "inferred_m": form.inferred_distance,
                "ongoing": form.ongoing,
                "start_lat": form.lat,
                "start_lon": form.lon,
                "end_lat": form.end_lat,
                "end_lon": form.end_lon,
            }
        case Alarm():
            return {
                "rule": form.rule,
                "rule_type": form.type,
                "value": form.value,
                "ongoing": form.end is None,
                "raised_at": form.raised_at,
                "announced_at": form.announced_at,
                "backfill": is_backfill(form, arrives_at),
            }


def _statistics(statistics: Statistics) -> View:
    count, low, high, total, last, _ = statistics
    mean = min(max(total / count, low), high)  # rounding can take it past either
    return {"count": count, "min": low, "max": high, "mean": mean, "last": last}
