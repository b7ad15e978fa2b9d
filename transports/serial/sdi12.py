"""The `sdi12` source: sensors behind an adapter that takes commands and returns their lines."""

import re
from collections.abc import Generator
from functools import partial
from typing import Final

from msgspec import Struct

from waystation.config.table import Table
from waystation.firmware_profiles.sdi12 import responses
from waystation.firmware_profiles.sdi12.profile import Sdi12
from waystation.times import SECOND
from waystation.transport import SourceContext
from waystation.transports.framing import Piece
from waystation.transports.serial import bus
from waystation.transports.serial.bus import Ask, Bus, Dialogue, Outcome, Sensor
from waystation.transports.serial.noise import read_allowance
from waystation.transports.serial.port import read_port

_COMMAND: Final = re.compile(r"[MC]C?[1-9]?|RC?[0-9]")
_ADDRESS: Final = re.compile(r"[0-9A-Za-z]")
_ANNOUNCEMENT: Final = re.compile(rb".(\d{3})(\d{1,2})")
_LINE: Final = re.compile(rb"([^\r\n]*)[\r\n]")
_ENDINGS: Final = {"none": b"", "cr": b"\r", "lf": b"\n", "crlf": b"\r\n"}
_DATA_COMMANDS: Final = 10
_TRIES: Final = 3
# A ready signal at the last moment must not pass for an empty answer to D0.
_READY_MARGIN: Final = 0.25


class _PollError(Exception):
    def __init__(self, fault: str, received: bytes = b"") -> None:
        self.outcome = bus.failure(fault, received)


class Measurement(Struct):
    address: bytes
    command: bytes
    ending: bytes
    timeout: float

    def take(self) -> Dialogue:
        try:
            if self.command.startswith(b"R"):
                line, count = yield from self._fetch(self.command)
                lines = [line]
            else:
                count = yield from self._start()
                lines = yield from self._collect(count)
        except _PollError as error:
            return error.outcome
        return Outcome(Piece(b"\r\n".join(lines)), None if count else "it has no values")

    def _start(self) -> Generator[Ask, bytes, int]:
        """How many values there are, once they are ready."""
        line, received = yield from self._ask(self.command)
        announcement = _ANNOUNCEMENT.fullmatch(line)
        if announcement is None:
            raise _PollError("a damaged answer", received)
        seconds, count = map(int, announcement.groups())
        # Any traffic would abort an M measurement. Its sensor says when it is ready early.
        is_ready = partial(self._is_ready, received)
        if seconds and not is_ready(b""):
            yield Ask(b"", is_ready, seconds + _READY_MARGIN)
        return count

    def _collect(self, announced: int) -> Generator[Ask, bytes, list[bytes]]:
        lines, got = [], 0
        for number in range(_DATA_COMMANDS):
            line, count = yield from self._fetch(b"D%d" % number)
            lines.append(line)
            got += count
            if got >= announced or not count:
                break
        if got != announced:
            # A lost sign or line would give the values that follow it the wrong names.
            raise _PollError(f"it announced {announced} values and sent {got}", b"\r\n".join(lines))
        return lines

    def _fetch(self, command: bytes) -> Generator[Ask, bytes, tuple[bytes, int]]:
        """A sound data response, and how many values it has."""
        for _ in range(_TRIES):
            line, received = yield from self._ask(command)
            try:
                response = responses.parse(line)
            except ValueError:
                continue
            if response.has_crc or self.command[1:2] != b"C":
                return line, len(response.values)
        raise _PollError("a damaged answer", received)

    def _ask(self, command: bytes) -> Generator[Ask, bytes, tuple[bytes, bytes]]:
        """The sensor's line, and all that was received. A sleeping sensor may miss a command."""
        text = self.address + command + b"!"
        for _ in range(_TRIES):
            received = yield Ask(text + self.ending, self._answer, self.timeout)
            if line := self._answer(received):
                return line, received
        received = received.replace(text, b"").strip()
        raise _PollError("a damaged answer" if received else bus.NO_ANSWER, received)

    def _own_lines(self, received: bytes) -> list[bytes]:
        # An adapter's echo ends with the command's "!", which no response holds.
        # A zero before the line is a break, but one at its end is a digit that failed parity.
        texts = (line.rpartition(b"!")[2] for line in _LINE.findall(received))
        lines = (text.lstrip(b"\0 ").rstrip(b" ") for text in texts)
        return [line for line in lines if line.startswith(self.address)]

    def _answer(self, received: bytes) -> bytes | None:
        return next(iter(self._own_lines(received)), None)

    def _is_ready(self, earlier: bytes, received: bytes) -> bool:
        return self.address in self._own_lines(earlier + received)[1:]


def build(table: Table, context: SourceContext) -> Bus:
    port, timeout = read_port(table), bus.read_timeout(table, 2 * SECOND)
    ending = _ENDINGS[table.choice("command_ending", _ENDINGS) or "none"]
    owners: dict[object, str] = {}
    sensors = []
    for device, _ in bus.read_devices(table, context, Sdi12, "sdi12"):
        address = device.table.required_text("address", "0")
        if not _ADDRESS.fullmatch(address):
            raise device.table.fault("address", "is not one digit or letter", 'Write it like "0".')
        command = device.table.text("command") or "M"
        if not _COMMAND.fullmatch(command):
            fix = 'Use "M", "M1" to "M9", "C", "R0" or the like, or with a CRC "MC", "CC" or "RC0".'
            raise device.table.fault("command", f"{command!r} takes no measurement", fix)
        bus.claim(owners, (address, command), device)
        measurement = Measurement(address.encode(), command.encode(), ending, timeout)
        interval = bus.read_interval(device)
        sensors.append(Sensor(device.name, measurement.address, interval, measurement.take))
    return Bus(port, sensors, timeout, 0.0, read_allowance(table))
