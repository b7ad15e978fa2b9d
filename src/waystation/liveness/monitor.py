"""The heartbeat actor. Its mailbox holds one entry for each device, and never any data."""

import math
from collections import deque
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Final, NoReturn

import msgspec
import trio
from msgspec import Struct
from msgspec.structs import replace

from waystation.clock import Clock, Stamp
from waystation.config.gateway import HEARTBEAT_SOURCE, GatewayConfig
from waystation.liveness.clocks import DeviceClock, measure
from waystation.liveness.states import Ear, Liveness, Watch
from waystation.model import Path
from waystation.supervisor import Health
from waystation.times import DAY, HOUR, MINUTE, SECOND
from waystation.transport import Arrival
from waystation.values import is_name

if TYPE_CHECKING:
    from waystation.intake.actor import Intake

MAX_WATCHED: Final = 50_000
_MAX_UNSAVED: Final = 100_000
_FRESH_FOR: Final = 5 * MINUTE
_CLOCK_EXPIRES: Final = 30 * DAY
_SAVE_CLOCK_EVERY: Final = 6 * HOUR
_SWEEP_SPACING: Final = 0.25


class Sighting(Struct):
    """A device as `devices` shows it."""

    liveness: Liveness
    since: int
    as_of: int
    heartbeat_at: int | None
    skew: int | None


class _Device:
    def __init__(self, name: str, senders: tuple[str, ...]) -> None:
        self.name = name
        self.senders = senders
        self.sender = senders[0]
        self.watch = Watch(None)
        self.state: Liveness = "unknown"
        self.since = trio.current_time()
        self.source: str | None = None  # where it was last heard
        self.path: Path = "mqtt"
        self.clock: DeviceClock | None = None
        self.measured: Stamp | None = None
        self.saved_at = 0

    def rename(self, name: str, senders: tuple[str, ...]) -> None:
        self.name, self.senders = name, senders
        self.sender = self.sender if self.sender in senders else senders[0]


class Monitor:
    def __init__(self, config: GatewayConfig, clock: Clock, ears: Mapping[str, Health]) -> None:
        """`ears` has the health of each source."""
        self._clock = clock
        self._ears = ears
        self._devices: dict[str, _Device] = {}  # by name
        self._configured: dict[str, _Device] = {}  # by each of their senders
        self.watched: dict[str, _Device] = {}  # the same, for those that have a heartbeat
        self._mailbox: set[_Device] = set()
        self._next_sweep = 0.0
        self._mail = trio.Event()
        self._changes = deque[tuple[Stamp, Arrival]](maxlen=_MAX_UNSAVED)
        self._unsaved_clocks: set[_Device] = set()
        self._unsaved = trio.Event()
        self.configure(config)

    def configure(self, config: GatewayConfig) -> None:
        """What is known of a device goes with its senders, through any change of name."""
        self._default_intervals, self._configured = config.default_heartbeats, {}
        self._retired = {n for n, each in config.devices.items() if each.policy.retired is not None}
        left, self._devices = set(self._devices.values()), {}
        for name, info in config.devices.items():
            known = (each for each in map(self.watched.get, info.senders) if each in left)
            device = next(known, None) or _Device(name, info.senders)
            device.rename(name, info.senders)
            self._configured |= dict.fromkeys(device.senders, device)
            if info.heartbeat or device in left:
                self._watch(device, device.source, info.heartbeat)
            left.discard(device)
        for device in left:
            if device.sender not in self._configured:  # it was adopted, or has left the config
                device.rename(device.sender.partition(":")[2], (device.sender,))
                if device.source:
                    self._watch(device, device.source)
                else:
                    self._enter(device, "unknown")
        kept = {sender for device in self._devices.values() for sender in device.senders}
        for sender in self.watched.keys() - kept:  # in place, as the store's thread reads it
            del self.watched[sender]
        self._mailbox.clear()
        self.ear_changed()

    def beat(self, source: str, path: Path, sender: str, device_time: int | None) -> None:
        """The clock is measured at once, as data that follows closely must benefit."""
        device = self.watched.get(sender) or self._adopt(source, sender)
        if device is None:
            return
        if device.source is None:
            self._save(device)
        device.source, device.path, device.watch.beat_at = source, path, trio.current_time()
        if device_time is not None:
            stamp = self._clock.stamp()
            before = self._clock_of(device, stamp)
            before = None if before and before.awaits_trust else before
            device.clock, device.measured = measure(before, device_time, stamp.at), stamp
            has_stepped = before is None or before.now.first != device.clock.now.first
            if abs(stamp.at - device.saved_at) > (MINUTE if has_stepped else _SAVE_CLOCK_EVERY):
                device.saved_at = stamp.at
                self._save(device)
            elif has_stepped:
                device.saved_at -= _SAVE_CLOCK_EVERY  # at the next heartbeat
        self._post(device)

    def note_data(self, ages: Mapping[str, int]) -> None:
        for sender, age in ages.items():
            if device := self.watched.get(sender):
                device.watch.note_data(trio.current_time(), age / SECOND)
                self._post(device)

    def ear_changed(self) -> None:
        self._next_sweep = 0.0
        self._mail.set()

    def clock_for(self, sender: str | None, stamp: Stamp) -> DeviceClock | None:
        device = self.watched.get(sender or "")
        clock = self._clock_of(device, stamp) if device else None
        if device is None or clock is None:
            return None
        fresh_for = max(_FRESH_FOR, 2 * SECOND * (device.watch.interval or 0))
        return clock if stamp.at - clock.heard_at <= fresh_for else replace(clock, is_fresh=False)

    def restore(self, clocks: Iterable[tuple[str, object]]) -> None:
        for sender, saved in clocks:
            source, clock, stamp = msgspec.convert(
                saved, tuple[str, DeviceClock | None, Stamp | None]
            )
            if device := self.watched.get(sender) or self._adopt(source, sender):
                device.source, device.clock, device.measured = source, clock, stamp

    def sightings(self) -> dict[str, Sighting]:
        stamp, now = self._clock.stamp(), trio.current_time()

        def at(moment: float) -> int:
            return stamp.at - round((now - moment) * SECOND)

        sightings = {}
        for name, device in self._devices.items():
            beat_at, clock = device.watch.beat_at, self._clock_of(device, stamp)
            as_of = now if device.state in ("dark", "unknown") else max(beat_at, device.since)
            sightings[name] = Sighting(
                device.state,
                at(device.since),
                at(as_of),
                at(beat_at) if beat_at > -math.inf else None,
                clock.now.last_skew if clock and stamp.span.trusted else None,
            )
        return sightings

    async def run(self, health: Health) -> NoReturn:
        health.up("watching")
        while True:
            now, self._mail = trio.current_time(), trio.Event()
            due, self._mailbox = self._mailbox, set()
            if now >= self._next_sweep:
                due, self._next_sweep = set(self._devices.values()), math.inf
            for device in due:
                state, until = device.watch.state(now, self._ear_of(device))
                self._enter(device, state)
                self._next_sweep = min(self._next_sweep, max(until, now + _SWEEP_SPACING))
            with trio.move_on_at(self._next_sweep):
                await self._mail.wait()

    async def keep_saving(self, intake: "Intake", health: Health) -> NoReturn:
        """Apart from `run`, so that a stalled store delays no verdict."""
        while True:
            self._unsaved = trio.Event()
            await self.save(intake)
            await self._unsaved.wait()

    async def save(self, intake: "Intake") -> None:
        while self._changes:
            stamp = self._changes[0][0]
            arrivals: list[Arrival] = []
            while (
                self._changes and self._changes[0][0].at - stamp.at < 100 and len(arrivals) < 1000
            ):
                arrivals.append(self._changes.popleft()[1])
            await intake.record(HEARTBEAT_SOURCE, stamp, arrivals)
        devices, self._unsaved_clocks = self._unsaved_clocks, set()
        if clocks := {d.sender: (d.source, d.clock, d.measured) for d in devices}:
            await intake.record(HEARTBEAT_SOURCE, self._clock.stamp(), [], clocks)

    def stop_listening(self) -> None:
        for device in self._devices.values():
            self._enter(device, "unknown")

    def _enter(self, device: _Device, state: Liveness) -> None:
        if state != device.state:
            device.state, device.since = state, trio.current_time()
            change = Arrival(device.path, device.sender, state.encode())
            self._changes.append((self._clock.stamp(), change))
            self._unsaved.set()

    def _save(self, device: _Device) -> None:
        self._unsaved_clocks.add(device)
        self._unsaved.set()

    def _post(self, device: _Device) -> None:
        self._mailbox.add(device)
        self._mail.set()

    def _watch(self, device: _Device, source: str | None, interval: int | None = None) -> None:
        interval = interval or self._default_intervals.get(
            (source or "").removesuffix(".heartbeats")
        )
        seconds = interval / SECOND if interval and device.name not in self._retired else None
        if seconds != device.watch.interval:
            device.watch.interval, device.watch.since = seconds, trio.current_time()
        self._devices[device.name] = device
        self.watched.update(dict.fromkeys(device.senders, device))

    def _adopt(self, source: str, sender: str) -> _Device | None:
        """A device with no interval has no liveness, but its heartbeats still show its clock."""
        name = sender.partition(":")[2]
        if len(self._devices) >= MAX_WATCHED or not is_name(name):
            return None
        device = self._configured.get(sender) or _Device(name, (sender,))
        self._watch(device, source)
        return device

    def _ear_of(self, device: _Device) -> Ear:
        """One that has never been heard could be behind any source, so all must be listening."""
        known = self._ears.get(device.source or "")
        ears = [known] if known else list(self._ears.values())
        opened = [ear.up_since for ear in ears if ear.up_since is not None]
        if not ears or len(opened) < len(ears):
            return Ear(None)
        heard = [ear.heard_at for ear in ears if ear.heard_at is not None]
        deaf_at = min((ear.deaf_at for ear in ears), default=math.inf)
        return Ear(max(opened), min(heard, default=None), deaf_at)

    def _clock_of(self, device: _Device, stamp: Stamp) -> DeviceClock | None:
        """In terms of our clock as it is at this stamp."""
        clock, measured = device.clock, device.measured
        if clock is None or measured is None:
            return None
        if measured.span.boot_id == stamp.span.boot_id:
            if step := stamp.span.offset - measured.span.offset:
                clock = clock.moved(step)
        elif not measured.span.trusted:
            return None
        elif not stamp.span.trusted:
            return replace(clock, is_fresh=False, awaits_trust=True)
        return clock if stamp.at - clock.heard_at < _CLOCK_EXPIRES else None
