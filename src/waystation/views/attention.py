"""What needs an operator, each with the command that mends it."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator

from waystation import model, times
from waystation.config.gateway import GatewayConfig
from waystation.config.receiver import ReceiverConfig
from waystation.identity import format_key
from waystation.liveness.monitor import Sighting
from waystation.model import Device
from waystation.store import problems, summaries
from waystation.store.base import Store
from waystation.store.gateway import GatewayStore
from waystation.store.outbox import Outbox, saved_progress
from waystation.store.receiver import ReceiverStore
from waystation.store.summaries import Summary
from waystation.timekeeping.correcting import EVIDENTLY_LIVE
from waystation.timekeeping.judging import HARMLESS_SKEW
from waystation.times import HOUR, SECOND, format_duration, format_time
from waystation.views.devices import Config, sightings
from waystation.views.disks import own_troubles, reported_troubles
from waystation.views.records import View
from waystation.views.retention import is_disk_full
from waystation.views.status import gateways_heard, show_disk


def attention(config: Config, store: Store) -> list[View]:
    by_device: defaultdict[int, list[Summary]] = defaultdict(list)
    for summary in (everything := summaries.summarise(store)):
        by_device[summary.device].append(summary)
    seen, advisor = sightings(config, store), _Advisor(config, store)
    items = list(advisor.about_the_gateways(everything))
    for device in store.devices.all():
        number, records = device.id, by_device[device.id]
        items += advisor.about_its_clock(device, records, seen.get(number))
        items += advisor.about_its_records(device, records)
    return items


class _Advisor:
    def __init__(self, config: Config, store: Store) -> None:
        self._config = config
        self._store = store
        self._has_assignments = any(store.corrections.book.assignments.values())

    def about_the_gateways(self, records: list[Summary]) -> Iterator[View]:
        config, store = self._config, self._store
        if isinstance(store, GatewayStore) and isinstance(config, GatewayConfig):
            if not (stamp := store.clock(config.trust_system).stamp()).span.trusted:
                detail = (
                    f"This gateway's clock reads {format_time(stamp.at)}, and nothing vouches for "
                    "that. Give it the true time with --set."
                )
                yield _item("gateway_clock", None, 1, detail, self._command("clock"))
            yield from self._about_the_disk(show_disk(config, store, stamp, records), stamp.at)
            for device, count, problem in problems.by_device(store):
                detail = f"The latest: {problem}. Mend the device's profile, then decode again."
                command = self._command("events", "--problems")
                if device:
                    command = self._command("redecode", "--device", device.name)
                yield _item("undecodable", device, count, detail, command)
            for name in config.upstream_names:
                outbox = Outbox(store, name, saved_progress(store, name).mirrors)
                if count := outbox.count_set_aside():
                    detail = f"Upstream {name} refused these. Mend the cause, then retry."
                    yield _item("set_aside", None, count, detail, self._command("set-aside", name))
        elif isinstance(store, ReceiverStore) and isinstance(config, ReceiverConfig):
            yield from self._about_the_disk({"disk_full": is_disk_full(store)}, times.now())
            for name, gateway in gateways_heard(config, store).items():
                if gateway["as_of"]:
                    yield from self._about_a_far_gateway(name, gateway)

    def _about_the_disk(self, status: View, now: int) -> Iterator[View]:
        for kind, text, count in own_troubles(status, now):
            command = self._command("status" if kind == "salvaging" else "doctor")
            yield _item(kind, None, count, text, command)

    def _about_a_far_gateway(self, name: str, gateway: View) -> Iterator[View]:
        if gateway["liveness"] != "live":
            detail = f"Gateway {name} was last heard at {gateway['as_of']}."
            yield _item("gateway_dark", None, 1, detail, self._command("status"))
        for kind, text, count in reported_troubles(name, gateway):
            yield _item(kind, None, count, f"{text} Run there:", "waystation status")
        if count := gateway["undecodable"]:
            detail = f"Gateway {name} keeps frames that it cannot decode. Run there:"
            yield _item("undecodable", None, count, detail, "waystation attention")
        if count := gateway["set_aside"]:
            detail = f"Gateway {name} keeps records that we refused. Run there:"
            yield _item("set_aside", None, count, detail, "waystation set-aside")

    def about_its_clock(
        self, device: Device, records: list[Summary], sighting: Sighting | None
    ) -> Iterator[View]:
        alike = defaultdict(list)
        for each in _flagged(records, model.CLOCK_AHEAD):
            alike[len(str((each.longest_lead or 0) // HOUR))].append(each)
        for ahead in alike.values():
            lead = -(-max(each.longest_lead or 0 for each in ahead) // SECOND) * SECOND
            detail = (
                f"Its clock is at least {format_duration(lead)} ahead, so these are invalid. "
                "If it buffers readings, valid ones from just before may be as wrong."
            )
            command = self._curate(device, _span(ahead), -lead, "invalid")
            item = _item("clock_ahead", device, _count(ahead), detail, command)
            yield item | {"clock_ahead_ms": lead}
        lead = -(sighting.skew or 0) if sighting else 0
        newest = max(records, key=lambda each: each.last_id, default=None)
        is_measured = sighting and sighting.skew is not None
        if not is_measured and newest and newest.shape.time_source == "derived":
            record = self._store.records.by_id(newest.last_id)
            lead = (record.device_time or 0) - (record.time or 0)
        if abs(lead) > HARMLESS_SKEW:
            how = f"{format_duration(abs(lead))} {'fast' if lead > 0 else 'slow'}"
            detail = f"Its clock is {how}. New times are corrected; curate any from before that."
            derived = [each for each in records if each.shape.time_source == "derived"]
            command = self._command("records", "--device", device.name)
            # Any others may as well be late readings from when the clock was right.
            if span := self._span_as_far_ahead(device, records, lead):
                command = self._curate(device, span, round(-lead / SECOND) * SECOND, "live")
            yield _item("clock_wrong", device, _count(derived), detail, command) | {
                "clock_ahead_ms": lead
            }

    def about_its_records(self, device: Device, records: list[Summary]) -> Iterator[View]:
        for flag in (model.BAD_TS, model.TOO_OLD, model.CONFLICT):
            if flagged := _flagged(records, flag):
                latest = self._store.records.by_id(max(each.last_id for each in flagged))
                detail = f"The latest: {latest.reason or 'it disagrees with an earlier copy'}."
                command = self._command("trace", format_key(device.uid, latest))
                if flag != model.CONFLICT and isinstance(self._store, GatewayStore):
                    detail += " Mend the config and decode again."
                    command = self._command("redecode", "--device", device.name)
                yield _item(model.FLAG_NAMES[flag], device, _count(flagged), detail, command)

        valid = [each for each in records if not each.flags & model.INVALID]
        loose = [each for each in valid if not (each.shape.project or each.shape.entity)]
        assignments = self._store.corrections.book.assignments
        # Where animals are assigned at all, a tracker without one has been forgotten.
        is_tracker = self._has_assignments and any(r.shape.type == "position" for r in loose)
        if loose and (assignments.get(device.id) or len(loose) < len(valid) or is_tracker):
            start, end = _span(loose)
            name = json.dumps(device.name, ensure_ascii=False)
            detail = (
                f"From {format_time(start)} to {format_time(end)} some records belong to nobody. "
                f"Add to the assignments in [devices.{name}], then run:"
            )
            yield _item("unattributed", device, _count(loose), detail, self._command("reload"))

    def _span_as_far_ahead(
        self, device: Device, records: list[Summary], lead: int
    ) -> tuple[int, int] | None:
        may_have_any = any(
            (each.shortest_lead or 0) - EVIDENTLY_LIVE
            < lead
            < (each.longest_lead or 0) + EVIDENTLY_LIVE
            for each in records
            if not each.flags & model.INVALID
        )
        if abs(lead) <= 2 * EVIDENTLY_LIVE or not may_have_any:
            return None
        return summaries.span_with_lead(self._store, device.id, lead, EVIDENTLY_LIVE)

    def _curate(self, device: Device, span: tuple[int, int], shift: int, only: str) -> str:
        is_unique = len(self._store.devices.with_name(device.name)) == 1
        start, end = format_time(span[0]), format_time(min(span[1] + 1, times.LATEST))
        return self._command(
            "curate",
            *("--device", device.name if is_unique else device.uid, "--only", only),
            *(f"--from={start}", f"--until={end}", f"--shift={shift // SECOND:+}s"),
            *("--reason", "wrong device clock"),
        )

    def _command(self, name: str, *arguments: str) -> str:
        return shlex.join(["waystation", name, "-c", str(self._config.path), *arguments])


def _item(kind: str, device: Device | None, count: int, detail: str, command: str) -> View:
    name = device and device.name
    return {"kind": kind, "device": name, "count": count, "detail": detail, "command": command}


def _flagged(records: list[Summary], flag: int) -> list[Summary]:
    return [each for each in records if each.flags & flag]


def _count(records: list[Summary]) -> int:
    return sum(each.count for each in records)


def _span(records: list[Summary]) -> tuple[int, int]:
    return min(each.earliest or 0 for each in records), max(each.latest or 0 for each in records)
