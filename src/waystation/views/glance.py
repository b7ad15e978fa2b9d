"""A status in words, for a person: what is wrong comes first."""

import shlex
from collections.abc import Iterator
from typing import Final, NamedTuple

from waystation.store.losses import Losses
from waystation.times import SECOND, format_duration, parse_moment
from waystation.views import losses
from waystation.views.devices import Config
from waystation.views.records import View

_NAMED: Final = 10  # of a fleet's gateways, in each list
_FAILED: Final = {"down": "is down", "crashed": "has crashed"}


class Line(NamedTuple):
    text: str
    command: str | None = None  # that helps with it


def size_in_words(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class Glance:
    def __init__(self, config: Config, status: View, now: int) -> None:
        self._config, self._status, self._now = config, status, now

    def sections(self) -> dict[str, list[Line]]:
        """By title. Some are empty."""
        status = self._status
        if "gateways" in status:
            name, faults = "Receiver", list(self._fleets_faults())
            rest = {"Gateways": list(self._gateways())}
        else:
            name, faults = f"Gateway {status['gateway']}", list(self._gateways_faults())
            rest = {
                "Upstreams": [self._upstream(*each) for each in status["upstreams"].items()],
                "Sources": list(self._sources()),
            }
        faults += self._records_faults()
        verdict = "needs attention" if faults else "nothing is wrong"
        return {f"{name}: {verdict}": faults, **rest, "Store": list(map(Line, self._store()))}

    def _gateways_faults(self) -> Iterator[Line]:
        status = self._status
        if not status["running"]:
            yield Line("It is not running, so it hears and sends nothing.", self._command("run"))
        for name, actor in status["actors"].items():
            if how := _FAILED.get(actor["state"]):
                kind, _, own = name.partition(".")
                what = f"{kind.removesuffix('s').capitalize()} {own}" if own else f"The {name}"
                text = f"{what} {how} (since {self._ago(actor['since'])}): {actor['detail']}"
                yield Line(text, self._command("doctor"))
        if status["salvaging"]:
            yield Line("Its store is being salvaged. Older records come back bit by bit.")
        if self._is_news(status["losses"]["last_at"]):
            yield Line(losses.in_words(Losses(**status["losses"])), self._command("doctor"))
        if status["retention"]["disk_full"]:
            text = "The disk is full, so senders that can wait are held back."
            yield Line(text, self._command("doctor"))
        elif status["retention"]["short_of_space"]:
            yield Line("The store is short of space.", self._command("doctor"))
        if not status["clock_trusted"]:
            text = "Nothing vouches for its clock. Give it the true time with --set."
            yield Line(text, self._command("clock"))
        for name, upstream in status["upstreams"].items():
            if count := upstream["set_aside"]:
                text = f"Upstream {name} refused {_count(count, 'record')}."
                yield Line(text, self._command("set-aside", name))
        for latest in status["recent_problems"][:1]:
            text = (
                f"It keeps {_count(status['undecodable'], 'bad frame')}. The latest came from "
                f"{latest['device'] or latest['source']} {self._ago(latest['ingested_at'])}: "
            )
            yield Line(text + latest["problem"], self._command("events", "--problems"))

    def _fleets_faults(self) -> Iterator[Line]:
        faults = [
            Line(f"Gateway {name} {fault}.")
            for name, gateway in self._status["gateways"].items()
            for fault in self._faults_of(gateway)
        ]
        return self._first_few(faults)

    def _faults_of(self, gateway: View) -> Iterator[str]:
        if gateway["as_of"] is None:
            at = gateway["collected_at"]  # by satellite, or from a file
            yield f"has no link, and last sent data {self._ago(at)}" if at else "was never heard"
            return
        if gateway["liveness"] != "live":
            yield f"is dark, last heard {self._ago(gateway['as_of'])}"
        yield from (
            f"says that {part} {_FAILED.get(how, how)}" for part, how in gateway["failing"].items()
        )
        if gateway["disk_full"]:
            yield "has a full disk"
        if self._is_news(gateway["lost_at"]):
            rebuilt = ", and has rebuilt its store" * bool(gateway["rebuilds"])
            yield f"has lost {_count(gateway['lost'], 'reading')}{rebuilt}"
        if count := gateway["set_aside"]:
            yield f"keeps {_count(count, 'record')} that we refused"
        if count := gateway["undecodable"]:
            yield f"keeps {_count(count, 'bad frame')}"

    def _records_faults(self) -> Iterator[Line]:
        counts = {"invalid record": self._status["invalid"], "conflict": self._status["conflicts"]}
        if said := [_count(count, noun) for noun, count in counts.items() if count]:
            yield Line(f"It holds {' and '.join(said)}.", self._command("attention"))

    def _upstream(self, name: str, upstream: View) -> Line:
        actor = self._status["actors"].get(f"upstreams.{name}", {})
        link = "connected" if upstream["connected"] else "not connected"
        at = upstream["delivered_at"]
        facts = [
            f"resting ({actor['detail']})" if actor.get("state") == "resting" else link,
            f"{upstream['pending']:,} pending",
            f"last delivery {self._ago(at)}" if at else "nothing delivered yet",
            *(
                f"{size_in_words(n)} of its {key} budget spent"
                for key, n in upstream["bytes_spent"].items()
            ),
        ]
        return Line(f"{name}: {', '.join(facts)}")

    def _sources(self) -> Iterator[Line]:
        for name, actor in self._status["actors"].items():
            if name.startswith("sources."):
                detail = "" if actor["state"] in _FAILED else actor["detail"]
                yield Line(f"{name.partition('.')[2]}: {actor['state']}, {detail}".rstrip(", "))

    def _gateways(self) -> Iterator[Line]:
        heard = [each for each in self._status["gateways"].items() if each[1]["as_of"]]
        lines = []
        for name, gateway in sorted(heard, key=lambda each: -each[1]["backlog"]):
            text = f"{name}: {gateway['liveness']}, heard {self._ago(gateway['as_of'])}"
            text += f", {gateway['backlog']:,} pending"
            text += f", {size_in_words(gateway['disk_free_mb'] * 10**6)} free"
            lines.append(Line(text))
        return self._first_few(lines)

    def _store(self) -> Iterator[str]:
        status, retention = self._status, self._status.get("retention", {})
        yield f"{_count(status['records'], 'record')} of {_count(status['devices'], 'device')}"
        limit = retention.get("max_bytes")
        used = f"{size_in_words(status['store_bytes'])} used"
        yield f"{used} of {size_in_words(limit)}" if limit else used
        if status["to_correct"]:
            yield f"Correcting: {_count(status['to_correct'], 'record')} left to look at"
        if status.get("inbox"):
            yield f"{_count(status['inbox'], 'frame')} from unknown senders"
        if dropped := status.get("inbox_dropped"):
            yield f"{_count(dropped, 'frame')} from unknown senders dropped"
        if retention:
            yield f"Delivered data is kept for {format_duration(retention['raw_kept_ms'])}"
            if removed := retention["removed"]["records"]:
                yield f"{_count(removed, 'old record')} removed"
            if (late := retention["worst_lateness_ms"] or 0) >= SECOND:
                device = retention["worst_lateness_device"]
                yield f"Worst lateness {format_duration(late)} ({device})"
        if voucher := status.get("clock_vouched_by"):
            yield f"Clock vouched for by {voucher}"

    def _first_few(self, lines: list[Line]) -> Iterator[Line]:
        yield from lines[:_NAMED]
        if (more := len(lines) - _NAMED) > 0:
            yield Line(f"And {more:,} more.", self._command("status", "--json"))

    def _is_news(self, time: str | None) -> bool:
        return time is not None and losses.is_news(parse_moment(time), self._now)

    def _ago(self, time: str) -> str:
        span = self._now - parse_moment(time)
        if span < -SECOND:  # by a clock that has since been set
            return f"at {time}"
        return f"{format_duration(max(span, SECOND))} ago"

    def _command(self, name: str, *arguments: str) -> str:
        return shlex.join(["waystation", name, "-c", str(self._config.path), *arguments])
