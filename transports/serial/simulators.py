"""Devices on a pseudo-terminal, for the `serial`, `modbus` and `sdi12` sources."""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Final

from waystation.errors import LinkError, UserError
from waystation.firmware_profiles.modbus import rtu
from waystation.firmware_profiles.sdi12 import responses
from waystation.model import Path
from waystation.profile import Frame
from waystation.simulation import Send
from waystation.transport import DeviceInfo
from waystation.transports.serial.bus import Bus
from waystation.transports.serial.port import PortSettings
from waystation.transports.serial.source import SerialSource
from waystation.transports.serial.terminal import PATIENCE, Terminal, plugged_in

_FRAMES_PER_ACK_WAIT: Final = 200
_SDI12_COMMAND: Final = re.compile(rb"([0-9A-Za-z])([MCRD])(C?)(\d?)!")


class _Device(ABC):
    path: Path = "serial"

    def __init__(self, port: PortSettings) -> None:
        self._port = port

    @asynccontextmanager
    async def play(self) -> AsyncIterator[Send]:
        async with plugged_in(self._port.path) as terminal:
            yield partial(self._send, terminal)

    @abstractmethod
    async def _send(self, terminal: Terminal, frames: list[Frame]) -> None: ...


class _Talker(_Device):
    def __init__(self, source: SerialSource) -> None:
        super().__init__(source.port)
        self._framer = source.framing()
        self._ack = source.ack

    async def _send(self, terminal: Terminal, frames: list[Frame]) -> None:
        for start in range(0, len(frames), _FRAMES_PER_ACK_WAIT):
            some = frames[start : start + _FRAMES_PER_ACK_WAIT]
            try:
                await terminal.send(b"".join(self._framer.encode(each.payload) for each in some))
            except ValueError as error:
                raise LinkError(str(error)) from None
            owed = len(self._ack) * len(some)
            while owed > 0:
                owed -= len(await terminal.receive(PATIENCE, "acknowledgement"))


class _Polled(_Device):
    """Each frame answers one poll, so the device's `interval` sets the pace."""

    def __init__(self, bus: Bus, device: DeviceInfo) -> None:
        super().__init__(bus.port)
        sensor = next((each for each in bus.sensors if each.name == device.name), None)
        if sensor is None:
            raise UserError(f"This source does not poll {device.name}. Add it to its devices.")
        self._address = sensor.address
        # The other sensors are silent, and each may be asked three times.
        self._patience = PATIENCE + sensor.interval + 3 * bus.timeout * len(bus.sensors)
        self._heard = b""

    async def _listen(self, terminal: Terminal) -> None:
        self._heard += await terminal.receive(self._patience, "poll")


class _ModbusUnit(_Polled):
    async def _send(self, terminal: Terminal, frames: list[Frame]) -> None:
        for frame in frames:
            exchanges = rtu.exchanges(frame.payload)
            held = {(r.function, r.start, r.count): answer[3:-2] for r, answer in exchanges}
            unread = set(held)
            while unread:
                request = await self._request(terminal)
                block = (request.function, request.start, request.count)
                unread.discard(block)
                if block in held:
                    await terminal.send(request.answer(held[block]))
                else:
                    await terminal.send(request.refusal(rtu.BAD_ADDRESS))

    async def _request(self, terminal: Terminal) -> rtu.Request:
        while True:
            while len(self._heard) < rtu.REQUEST_SIZE:
                await self._listen(terminal)
            request = rtu.request_at(self._heard, 0)
            self._heard = self._heard[rtu.REQUEST_SIZE if request else 1 :]
            if request and request.unit == self._address[0]:
                return request


class _Sdi12Sensor(_Polled):
    async def _send(self, terminal: Terminal, frames: list[Frame]) -> None:
        for frame in frames:
            await self._measure(terminal, [line[1:] for line in frame.payload.splitlines()])

    async def _measure(self, terminal: Terminal, pages: list[bytes]) -> None:
        with_crc = False
        while True:
            letter, crc, digit = await self._command(terminal)
            if letter != b"D":
                with_crc = bool(crc)
            if letter in b"MC":
                count = len(responses.parse(self._address + b"".join(pages)).values)
                await terminal.send(b"%s000%0*d\r\n" % (self._address, 1 + (letter == b"C"), count))
                continue
            page = int(digit or 0)
            line = self._address + b"".join(pages if letter == b"R" else pages[page : page + 1])
            await terminal.send(line + (responses.crc_of(line) if with_crc else b"") + b"\r\n")
            if letter == b"R" or page == len(pages) - 1:
                return

    async def _command(self, terminal: Terminal) -> tuple[bytes, ...]:
        while True:
            while not (match := _SDI12_COMMAND.search(self._heard)):
                await self._listen(terminal)
            self._heard = self._heard[match.end() :]
            if match[1] == self._address:
                return match.groups()[1:]


def serial(source: SerialSource, device: DeviceInfo) -> _Device:
    if device.name != source.device:
        raise UserError(f"This source reads {source.device}, so it cannot hear {device.name}.")
    return _Talker(source)


def modbus(source: Bus, device: DeviceInfo) -> _Device:
    return _ModbusUnit(source, device)


def sdi12(source: Bus, device: DeviceInfo) -> _Device:
    return _Sdi12Sensor(source, device)
