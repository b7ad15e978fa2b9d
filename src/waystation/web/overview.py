"""The first page: what needs attention, and how the daemon's parts are doing."""

import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Final

from waystation.times import format_time
from waystation.views.attention import attention
from waystation.views.devices import sightings
from waystation.views.records import View
from waystation.views.words import failure
from waystation.web import health
from waystation.web.asking import Question
from waystation.web.standing import standing

_NAMED: Final = 5  # of the dark devices
_TITLES: Final = {
    "gateway_clock": "The gateway's clock may be wrong",
    "gateway_dark": "A gateway is dark",
    "undecodable": "Frames cannot be decoded",
    "disk_full": "A disk is full",
    "short_of_space": "Space is short",
    "salvaging": "The store is being salvaged",
    "lost": "A disk was full or damaged",
    "set_aside": "Records were refused",
    "clock_ahead": "Readings are from the future",
    "clock_wrong": "Its clock is wrong",
    "bad_ts": "Times cannot be used",
    "too_old": "Readings are too old",
    "conflict": "Copies disagree",
    "unattributed": "Records belong to nobody",
}


def overview(asked: Question) -> tuple[str, View]:
    status, seen = asked.survey(standing), asked.survey(sightings)
    dark = [number for number, each in seen.items() if each.liveness == "dark"]
    items = [*_failures(asked, status), *_silences(asked, dark)]
    items += [
        each | {"title": _TITLES.get(each["kind"], each["kind"].replace("_", " ").capitalize())}
        for each in asked.survey(attention)
    ]
    gateways = sorted(status.get("gateways", {}).items(), key=lambda g: (g[1]["liveness"], g[0]))
    sources = {name: each for name, each in asked.actors.items() if name.startswith("sources.")}
    return "overview", {
        "status": status,
        "surveyed_at": format_time(asked.surveys.taken_at(standing, sightings, attention)),
        "actors": asked.actors,
        "attention": asked.page("page", items),
        "gateways": asked.page("gateways", gateways),
        "liveness": dict(sorted(Counter(each.liveness for each in seen.values()).items())),
        "sources": {name.partition(".")[2]: sources[name] for name in sorted(sources)},
    }


def _failures(asked: Question, status: View) -> Iterator[View]:
    doctor = shlex.join(["waystation", "doctor", "-c", str(asked.config.path)])
    for fault, detail in health.faults_in(asked.config, asked.store).items():
        if fault != health.DISK_FULL:  # of which `attention` says more
            yield _item(fault.capitalize(), f"{detail}.", doctor)
    for name, actor in health.failing(asked.actors).items():
        yield _item(failure(name, actor.state), actor.detail, doctor)
    for name, gateway in status.get("gateways", {}).items():
        if not (gateway["as_of"] or gateway["collected_at"]):
            yield _item(f"Gateway {name} was never heard", "Run there:", "waystation doctor")
        elif gateway["liveness"] == "live" and (parts := gateway["failing"]):
            detail = f"Failing: {', '.join(parts)}. Run there:"
            yield _item(f"Parts of gateway {name} are failing", detail, "waystation doctor")


def _silences(asked: Question, dark: list[int]) -> Iterator[View]:
    if dark:
        names = ", ".join(asked.store.devices.get(number).name for number in dark[:_NAMED])
        more = f" and {len(dark) - _NAMED:,} more" if len(dark) > _NAMED else ""
        title = "A device is dark" if len(dark) == 1 else f"{len(dark):,} devices are dark"
        yield _item(title, f"Heartbeats are missing from {names}{more}.", "")


def _item(title: str, detail: str, command: str) -> View:
    return {"title": title, "detail": detail, "command": command, "device": None, "count": 1}
