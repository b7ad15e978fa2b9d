"""Polls the sensors of one bus in turn. What is said to each is a synchronous dialogue."""

from collections.abc import Callable, Generator
from typing import Final, TypeAlias, TypeVar

import trio
from msgspec import Struct

from waystation import identity
from waystation.config.table import Table, suggest
from waystation.errors import LinkError
from waystation.profile import Profile
from waystation.supervisor import Health
from waystation.times import DAY, MINUTE, SECOND
from waystation.transport import DeviceInfo, Inlet, SourceContext
from waystation.transports.framing import Piece
from waystation.transports.serial.noise import NoiseAllowance
from waystation.transports.serial.port import Line, PortSettings, open_line

P = TypeVar("P", bound=Profile)

NO_ANSWER: Final = "no answer"
_MAX_RECEIVED: Final = 1024


class Ask(Struct):
    """Send a command, and listen until all that was received is enough or the time is up."""

    command: bytes
    is_enough: Callable[[bytes], object]
    seconds: float


class Outcome(Struct):
    piece: Piece | None
    fault: str | None = None


Dialogue: TypeAlias = Generator[Ask, bytes, Outcome]


class Sensor(Struct):
    name: str
    address: bytes
    interval: float
    dialogue: Callable[[], Dialogue]
    due: float = float("-inf")
    fault: str | None = None
    is_heard: bool = True


def failure(fault: str, received: bytes) -> Outcome:
    return Outcome(Piece(received, fault) if received else None, fault)


class Bus(Struct):
    port: PortSettings
    sensors: list[Sensor]
    timeout: float
    gap: float  # of silence before each command
    allowance: NoiseAllowance
    default_profile: None = None
    cannot_wait: bool = True

    async def run(self, inlet: Inlet, health: Health) -> None:
        try:
            async with open_line(self.port) as line:
                await self._poll_while_heard(line, inlet, health)
        except LinkError:
            for sensor in self.sensors:  # the port's fault says nothing about them
                sensor.due, sensor.fault, sensor.is_heard = float("-inf"), None, True
            raise
        except trio.Cancelled:
            await self._submit(inlet, None, self.allowance.report())
            raise
        # The adapter may have hung, so open it afresh. The schedule is kept.
        raise LinkError(f"no sensor on {self.port.path} answers; check wiring, baud and addresses")

    async def _poll_while_heard(self, line: Line, inlet: Inlet, health: Health) -> None:
        if not any(sensor.fault for sensor in self.sensors):
            health.up(self._summary())
        while True:
            sensor = min(self.sensors, key=lambda each: each.due)
            while (wait := sensor.due - trio.current_time()) > 0:
                await line.receive(wait)  # so that unplugging is noticed at once
            began = trio.current_time()
            outcome = await self._converse(line, sensor.dialogue())
            now = trio.current_time()
            is_on_time = began < sensor.due + sensor.interval
            sensor.due = (sensor.due if is_on_time else began) + sensor.interval
            sensor.fault = outcome.fault
            sensor.is_heard = outcome.piece is not None and outcome.piece.problem is None
            if sensor.fault:
                # Its late answer would pass for the answer to the next request.
                sensor.due = max(sensor.due, now + 2 * self.timeout)
            if outcome.piece and (sensor.is_heard or self.allowance.admits(outcome.piece, now)):
                await self._submit(inlet, sensor, [outcome.piece])
            await self._submit(inlet, None, self.allowance.report(now))
            if not any(each.is_heard for each in self.sensors):
                return
            health.up(self._summary())
            health.worked()

    async def _converse(self, line: Line, dialogue: Dialogue) -> Outcome:
        try:
            ask = next(dialogue)
            while True:
                ask = dialogue.send(await self._ask(line, ask))
        except StopIteration as end:
            outcome: Outcome = end.value
            return outcome

    async def _ask(self, line: Line, ask: Ask) -> bytes:
        if ask.command:
            give_up = trio.current_time() + self.timeout
            while await line.receive(self.gap) and trio.current_time() < give_up:
                pass
            await line.send(ask.command)
        received, deadline = b"", trio.current_time() + ask.seconds
        while len(received) < _MAX_RECEIVED and not ask.is_enough(received):
            if not (data := await line.receive(deadline - trio.current_time())):
                break
            received += data
        return received[:_MAX_RECEIVED]

    async def _submit(self, inlet: Inlet, sensor: Sensor | None, pieces: list[Piece]) -> None:
        if pieces:
            sender = identity.named(sensor.name) if sensor else None
            await inlet.submit([piece.arrival("serial", sender) for piece in pieces])

    def _summary(self) -> str:
        faults = [f"; {each.name}: {each.fault}" for each in self.sensors if each.fault]
        return f"polling {self.port.path}{''.join(faults)}"


def read_timeout(table: Table, default: int) -> float:
    return (table.duration("timeout", 10, MINUTE) or default) / SECOND


def read_interval(device: DeviceInfo) -> float:
    return (device.table.duration("interval", 1, DAY) or MINUTE) / SECOND


def read_devices(
    table: Table, context: SourceContext, profile: type[P], name: str
) -> list[tuple[DeviceInfo, P]]:
    """Those that the `devices` key names, each with its profile, which must be this one."""
    names = table.array("devices", str, '["soil", "tank"]')
    if not names:
        raise table.missing("devices", '["soil", "tank"]')
    if table.text("profile"):
        raise table.fault("profile", "belongs to the devices", "Move it to their tables.")
    found = []
    for each in dict.fromkeys(names):
        device = context.devices.get(each)
        if device is None:
            fix = f"Add a [devices.{each}] table. {suggest(each, context.devices)}"
            raise table.fault("devices", f"there is no device {each!r}", fix)
        if not isinstance(device.profile, profile):
            fix = f'Give [devices.{each}] profile = "{name}", and mend any fault in its options.'
            raise table.fault("devices", f"{each!r} has no working {name} profile", fix)
        found.append((device, device.profile))
    return found


def claim(owners: dict[object, str], what: object, device: DeviceInfo) -> None:
    """Two devices with one address would file one sensor's readings under both names."""
    if owners.setdefault(what, device.name) != device.name:
        fault = f"is also that of devices.{owners[what]}"
        raise device.table.fault("address", fault, "Give each sensor on a bus its own.")
