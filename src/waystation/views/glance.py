"""A status in words, for a person: what is wrong comes first."""

import shlex
from collections.abc import Iterator
from typing import Final, NamedTuple

from waystation.times import SECOND, format_duration, parse_moment
from waystation.views.devices import Config
from waystation.views.disks import own_troubles, reported_troubles
from waystation.views.records import View
from waystation.views.words import FAILURES, counted, failure

_NAMED: Final = 10  # of a fleet's gateways, in each list


class Line(NamedTuple):
    text: str
    command: str | None = None  # that helps with it


def size_in_words(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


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
            if (state := actor["state"]) in FAILURES:
                since = self._ago(actor["since"])
                text = f"{failure(name, state)} (since {since}): {actor['detail']}"
                yield Line(text, self._command("doctor"))
        yield from self._disks_faults()
        if not status["clock_trusted"]:
            text = "Nothing vouches for its clock. Give it the true time with --set."
            yield Line(text, self._command("clock"))
        for name, upstream in status["upstreams"].items():
            if count := upstream["set_aside"]:
                text = f"Upstream {name} refused {counted(count, 'record')}."
                yield Line(text, self._command("set-aside", name))
        for latest in status["recent_problems"][:1]:
            text = (
                f"It keeps {counted(status['undecodable'], 'bad frame')}. The latest came from "
                f"{latest['device'] or latest['source']} {self._ago(latest['ingested_at'])}: "
            )
            yield Line(text + latest["problem"], self._command("events", "--problems"))

    def _disks_faults(self) -> Iterator[Line]:
        for each in own_troubles(self._status, self._now):
            yield Line(each.text, None if each.kind == "salvaging" else self._command("doctor"))

    def _fleets_faults(self) -> Iterator[Line]:
        yield from self._disks_faults()
        faults = []
        for name, gateway in self._status["gateways"].items():
            faults += [Line(f"Gateway {name} {fault}.") for fault in self._faults_of(gateway)]
            if gateway["as_of"]:
                faults += [Line(each.text) for each in reported_troubles(name, gateway)]
        yield from self._first_few(faults)

    def _faults_of(self, gateway: View) -> Iterator[str]:
        if gateway["as_of"] is None:
            at = gateway["collected_at"]  # by satellite, or from a file
            yield f"has no link, and last sent data {self._ago(at)}" if at else "was never heard"
            return
        if gateway["liveness"] != "live":
            yield f"is dark, last heard {self._ago(gateway['as_of'])}"
        yield from (
            f"says that {part} {FAILURES.get(how, how)}" for part, how in gateway["failing"].items()
        )
        if count := gateway["set_aside"]:
            yield f"keeps {counted(count, 'record')} that we refused"
        if count := gateway["undecodable"]:
            yield f"keeps {counted(count, 'bad frame')}"

    def _records_faults(self) -> Iterator[Line]:
        counts = {"invalid record": self._status["invalid"], "conflict": self._status["conflicts"]}
        if said := [counted(count, noun) for noun, count in counts.items() if count]:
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
                detail = "" if actor["state"] in FAILURES else actor["detail"]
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
        yield f"{counted(status['records'], 'record')} of {counted(status['devices'], 'device')}"
        limit = retention.get("max_bytes")
        used = f"{size_in_words(status['store_bytes'])} used"
        yield f"{used} of {size_in_words(limit)}" if limit else used
        if status["to_correct"]:
            yield f"Correcting: {counted(status['to_correct'], 'record')} left to look at"
        if status.get("inbox"):
            yield f"{counted(status['inbox'], 'frame')} from unknown senders"
        if dropped := status.get("inbox_dropped"):
            yield f"{counted(dropped, 'frame')} from unknown senders dropped"
        if retention:
            yield f"Delivered data is kept for {format_duration(retention['raw_kept_ms'])}"
            if removed := retention["removed"]["records"]:
                yield f"{counted(removed, 'old record')} removed"
            if (late := retention["worst_lateness_ms"] or 0) >= SECOND:
                device = retention["worst_lateness_device"]
                yield f"Worst lateness {format_duration(late)} ({device})"
        if voucher := status.get("clock_vouched_by"):
            yield f"Clock vouched for by {voucher}"

    def _first_few(self, lines: list[Line]) -> Iterator[Line]:
        yield from lines[:_NAMED]
        if (more := len(lines) - _NAMED) > 0:
            yield Line(f"And {more:,} more.", self._command("status", "--json"))

    def _ago(self, time: str) -> str:
        span = self._now - parse_moment(time)
        if span < -SECOND:  # by a clock that has since been set
            return f"at {time}"
        return f"{format_duration(max(span, SECOND))} ago"

    def _command(self, name: str, *arguments: str) -> str:
        return shlex.join(["waystation", name, "-c", str(self._config.path), *arguments])
