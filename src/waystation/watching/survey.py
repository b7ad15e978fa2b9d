"""Who is in range: a row for each sender on each source."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from heapq import nlargest
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from waystation import identity
from waystation.clock import Stamp
from waystation.config.gateway import GatewayConfig
from waystation.liveness.monitor import Sighting
from waystation.store.events import Event, Origin
from waystation.store.gateway import GatewayStore
from waystation.store.inbox import Letter
from waystation.times import EARLIEST, format_time
from waystation.transport import Glimpse
from waystation.views.records import View
from waystation.watching.place import MAX_EARLIER_FRAMES, Place
from waystation.watching.reading import Reader, Sample, as_event

MAX_SENDERS: Final = 1000
_BLANK: Final = dict.fromkeys(
    ("source", "sender", "advertised_name", "rssi", "snr", "count", "sample", "guessed_profile")
)
_ID_OPTIONS: Final = (*identity.HARDWARE, "dev_addr")


class _Row(Struct):
    latest: Event
    telling: Event  # the latest that is more than a note, such as a join
    count: int = 0
    glimpsed: int = 0
    in_inbox_until: int = 0  # once it is named, those frames come again as events
    shown: tuple[Reader, Event, Sample] | None = None


class Survey:
    def __init__(self, config: GatewayConfig, since: int, config_option: Sequence[str]) -> None:
        """`config_option` is what the commands that it suggests need to find the config."""
        self.is_overfull = False
        self._place, self._since, self._config_option = Place(config), since, config_option
        self._rows: dict[Origin, _Row] = {}

    def update(self) -> None:
        with self._place.look() as store:
            self._count_events(store)
            for event in self._place.take_letters(store):
                if event.stamp.at >= self._since:
                    origin = Origin(event.source, event.arrival.path, event.arrival.sender)
                    self._count(origin, 1, event, event).in_inbox_until = event.stamp.at
        self._since = EARLIEST  # all that follows is new, even if the clock steps back
        if len(self._rows) > MAX_SENDERS:
            self.is_overfull = True
            kept = nlargest(MAX_SENDERS, self._rows, lambda key: self._rows[key].latest.stamp.at)
            self._rows = {origin: self._rows[origin] for origin in kept}

    def take_glimpses(self, by_source: Mapping[str, list[Glimpse]], now: Stamp) -> None:
        """What sources have heard and not stored. It is newer than what they have."""
        for source, glimpses in by_source.items():
            for each in glimpses:
                stamp, arrival = replace(now, at=now.at - each.age), each.latest
                event = as_event(Letter(source, 0, stamp, arrival))
                row = self._count(Origin(source, arrival.path, arrival.sender), 0, event, event)
                row.latest, row.glimpsed = event, each.count
                if not arrival.note and arrival.payload != row.telling.arrival.payload:
                    row.telling = event

    def views(self) -> list[View]:
        """Strangers come first, and otherwise the order stays put."""
        views = [*self._show()]
        return sorted(views, key=lambda v: (bool(v["device"]), v["path"], v["sender"] or ""))

    def _count_events(self, store: GatewayStore) -> None:
        events, last = store.events, store.events.last_id()
        after = self._place.event or last - MAX_EARLIER_FRAMES
        census = sorted(events.census(after, last, self._since), key=lambda row: -row[2])
        self.is_overfull |= len(census) > MAX_SENDERS
        for number, count, latest, telling in census[:MAX_SENDERS]:
            origin = events.origins.get(number)
            if origin.source in self._place.reader.config.sources:
                fresh = count
                if (row := self._rows.get(origin)) and row.in_inbox_until:
                    later = events.census(after, last, row.in_inbox_until + 1)
                    fresh = sum(each[1] for each in later if each[0] == number)
                self._count(origin, fresh, events.get(latest), events.get(telling))
        self._place.event = last

    def _count(self, origin: Origin, count: int, latest: Event, telling: Event) -> _Row:
        row = self._rows.setdefault(origin, _Row(latest, telling))
        row.count += count
        if count:
            row.latest = latest
            if not telling.remark.note or row.telling.remark.note:
                row.telling = telling
        return row

    def _show(self) -> Iterator[View]:
        reader = self._place.reader
        taken = set(reader.config.devices)
        for origin, row in self._rows.items():
            if row.shown is None or row.shown[0] is not reader or row.shown[1] is not row.telling:
                row.shown = reader, row.telling, reader.sample(row.telling)
            sample, link = row.shown[2], row.latest.arrival.link or {}
            device, command = reader.device(origin.sender), None
            if origin.sender and (device is None or sample.guess):
                name = device.name if device else _new_name(origin.sender, sample, taken)
                command = self._command(name, None if device else origin.sender, sample)
            yield {
                "path": origin.path,
                "source": origin.source,
                "sender": origin.sender,
                "device": device and device.name,
                "advertised_name": link.get("name"),
                "rssi": link.get("rssi"),
                "snr": link.get("snr"),
                "count": max(row.count, row.glimpsed),
                "last_heard": format_time(row.latest.stamp.at),
                "sample": sample.values,
                "guessed_profile": sample.guess,
                "remark": sample.remark,
                "command": command,
            }

    def _command(self, name: str, sender: str | None, sample: Sample) -> str:
        options = [*self._config_option, *(("--profile", sample.guess) if sample.guess else ())]
        kind, _, value = (sender or "").partition(":")
        if kind in _ID_OPTIONS:
            options += f"--{kind.replace('_', '-')}", value
        if kind == "dev_addr":
            options += "--set", f"nwk_s_key_file={name}.nwkskey"
            options += "--set", f"app_s_key_file={name}.appskey"
        words = [*options, "--", name] if name.startswith("-") else [name, *options]
        return shlex.join(["waystation", "devices", "add", *words])


def beating(sightings: Mapping[str, Sighting], heard: list[View], since: int) -> list[View]:
    """Rows for devices that have sent heartbeats alone, which the store does not keep."""
    shown = {view["device"] or (view["sender"] or "").partition(":")[2] for view in heard}
    return [
        {"path": "heartbeat", "device": name, "last_heard": format_time(each.heartbeat_at)}
        | {"remark": "only heartbeats", "command": None}
        | _BLANK
        for name, each in sightings.items()
        if name not in shown and each.heartbeat_at is not None and each.heartbeat_at >= since
    ][:MAX_SENDERS]


def _new_name(sender: str, sample: Sample, taken: set[str]) -> str:
    kind, _, value = sender.partition(":")
    if kind == identity.NAME:
        return value
    stem = sample.guess or "device"
    name = short if (short := f"{stem}-{value[-4:]}") not in taken else f"{stem}-{value}"
    taken.add(name)
    return name
