"""The list of devices, and each one's own page."""

from itertools import islice
from typing import Final, get_args

from msgspec.structs import replace
from starlette.exceptions import HTTPException

from waystation.config.gateway import GatewayConfig
from waystation.errors import UserError
from waystation.liveness.monitor import Sighting
from waystation.liveness.states import Liveness
from waystation.model import Device
from waystation.store.recent import Recent, as_number, devices_with_readings
from waystation.store.timeline import PERIODIC
from waystation.times import DAY, HOUR, YEAR_2000, format_time, parse_moment
from waystation.views.devices import find_device, sightings, state
from waystation.views.records import View, show_record
from waystation.web import figures
from waystation.web.asking import Question
from waystation.web.traces import LATE_AFTER

MAX_FIELDS: Final = 200
MAX_RECORDS: Final = 10
SPANS: Final = {
    "1h": ("1 hour", HOUR),
    "6h": ("6 hours", 6 * HOUR),
    "1d": ("24 hours", DAY),
    "7d": ("7 days", 7 * DAY),
    "30d": ("30 days", 30 * DAY),
    "365d": ("1 year", 365 * DAY),
}
_STATES: Final = get_args(Liveness)[::-1]
_OF_A_FIX: Final = ("lat", "lon", "alt", "accuracy", "course")  # rarely what is to be charted


def listing(asked: Question) -> tuple[str, View]:
    config, store = asked.config, asked.store
    seen, heard = asked.survey(sightings), devices_with_readings(store)
    devices = [each for each in store.devices.all() if each.id in heard or each.id in seen]
    if isinstance(config, GatewayConfig):
        unheard = config.devices.keys() - {each.name for each in devices}
        devices += [Device(0, "", name) for name in unheard]
    search, liveness = asked.query.get("q", "").strip(), asked.choice("liveness", _STATES)
    if words := search.casefold().split():
        devices = [each for each in devices if _matches(each, words)]
    if liveness:
        devices = [d for d in devices if _liveness(seen.get(d.id))["liveness"] == liveness]
    page = asked.page("page", sorted(devices, key=lambda each: each.name.casefold()))
    page.items = [_row(asked, each) | _liveness(seen.get(each.id)) for each in page.items]
    return "devices", {"devices": page, "search": search, "liveness": liveness, "states": _STATES}


def detail(asked: Question) -> tuple[str, View]:
    config, store = asked.config, asked.store
    if (device := _find(asked)) is None:
        return listing(replace(asked, query={"q": asked.query.get("name", "")}))
    fields, recent = state(config, store, device), Recent(store, device.id)
    metrics = [name for name, each in fields.items() if as_number(each["value"]) is not None]
    metrics.sort(key=lambda name: name in _OF_A_FIX)
    metric = asked.query.get("metric") or next(iter(metrics), None)
    span = asked.choice("span", SPANS) or "1d"
    end = _end(asked, recent.last_time(PERIODIC), SPANS[span][1])
    start = end - SPANS[span][1]
    has_track = recent.last_time(["position"]) is not None
    return "device", _liveness(asked.survey(sightings).get(device.id)) | {
        "device": device,
        "fields": dict(islice(fields.items(), MAX_FIELDS)),
        "more_fields": max(len(fields) - MAX_FIELDS, 0),
        "metrics": list(dict.fromkeys([*metrics[:MAX_FIELDS], metric])),
        "metric": metric,
        "spans": SPANS,
        "span": span,
        "start": start,
        "end": end,
        "until": asked.query.get("until"),
        "is_past": end < asked.now,
        "late_after": LATE_AFTER,
        "chart": metric and figures.chart(config, recent, device, metric, start, end),
        "track": has_track and figures.track(config, recent, device, start, end),
        "records": [
            show_record(device, each) | {"late_by": _late_by(each.ingested_at - (each.time or 0))}
            for each in recent.records(MAX_RECORDS)
        ],
    }


def _find(asked: Question) -> Device | None:
    """None if the name is that of no device, or of several."""
    if "uid" not in asked.query:
        try:
            return find_device(asked.store, asked.query.get("name", ""))
        except UserError:
            return None
    if device := asked.store.devices.with_uid(asked.query["uid"]):
        return device
    raise HTTPException(404, "No such device has been heard.")


def _end(asked: Question, last: int | None, length: int) -> int:
    """Now, unless that would show none of its readings or leave the last one out."""
    if until := asked.query.get("until"):
        try:
            return max(parse_moment(until), YEAR_2000)
        except ValueError as error:
            raise HTTPException(400, f"The until is not a time: {error}.") from None
    is_near = last is not None and asked.now - length < last <= asked.now
    return asked.now if last is None or is_near or last > asked.now + DAY else last


def _matches(device: Device, words: list[str]) -> bool:
    known = " ".join([device.name, device.uid, device.site or "", *device.hardware]).casefold()
    return all(word in known or (word.replace(":", "") or word) in known for word in words)


def _row(asked: Question, device: Device) -> View:
    """With the values of its newest reading, for which one "as of" is true."""
    fields = state(asked.config, asked.store, device) if device.id else {}
    time = max((each["time"] for each in fields.values()), default=None)
    latest = {name: each for name, each in fields.items() if each["time"] == time}
    return {
        "device": device,
        "time": time,
        "latest": {name: each["value"] for name, each in latest.items()},
        "is_stale": any(each["stale"] for each in latest.values()),
    }


def _liveness(sighting: Sighting | None) -> View:
    if sighting is None:
        return {"liveness": "unknown", "since": None, "as_of": None}
    since, as_of = format_time(sighting.since), format_time(sighting.as_of)
    return {"liveness": sighting.liveness, "since": since, "as_of": as_of}


def _late_by(delay: int) -> int | None:
    return delay if delay > LATE_AFTER else None
