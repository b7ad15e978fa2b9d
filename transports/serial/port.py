"""A serial port as a trio stream."""

import errno
import math
import os
import select
import termios
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Final

import serial
import trio
from msgspec import Struct

from waystation.config.table import Table
from waystation.errors import LinkError

_HINTS: Final[dict[int | None, str]] = {
    errno.ENOENT: "it is not plugged in, or has another name",
    errno.EACCES: "permission denied; this user needs the dialout group",
    errno.EAGAIN: "another program is using it",
    errno.EBUSY: "another program is using it",
}
_MODES: Final = [f"{bits}{parity}{stop}" for bits in "87" for parity in "NEO" for stop in "12"]
_WRITE_TIMEOUT: Final = 10.0


class PortSettings(Struct):
    path: Path
    baud: int
    mode: str

    @property
    def seconds_per_byte(self) -> float:
        return 11 / self.baud


def read_port(table: Table) -> PortSettings:
    path = table.path("port")
    if path is None:
        raise table.missing("port", '"/dev/serial/by-id/usb-example"')
    baud = table.integer("baud", 50, 4_000_000) or 9600
    return PortSettings(path, baud, table.choice("mode", _MODES) or "8N1")


@asynccontextmanager
async def open_port(path: Path, baud: int, mode: str) -> AsyncIterator[trio.lowlevel.FdStream]:
    """`mode` is data bits, parity and stop bits, such as 8N1."""
    try:
        port = serial.Serial(str(path), baud, int(mode[0]), mode[1], int(mode[2]), exclusive=True)
        with port:
            attributes = termios.tcgetattr(port.fileno())
            # pyserial sends parity but checks none. With INPCK, a damaged byte reads as zero.
            attributes[0] &= ~(termios.IGNPAR | termios.BRKINT)
            attributes[0] |= 0 if mode[1] == "N" else termios.INPCK
            # Otherwise a read with nothing to return looks like a hang-up.
            attributes[6][termios.VMIN] = 1
            termios.tcsetattr(port.fileno(), termios.TCSANOW, attributes)
            stream = trio.lowlevel.FdStream(os.dup(port.fileno()))
    except (OSError, termios.error, ValueError) as error:
        hint = _HINTS.get(getattr(error, "errno", None), str(error))
        raise LinkError(f"cannot open {path}: {hint}") from None
    async with stream:
        yield stream


class Line:
    """An open port whose failures are all `LinkError`."""

    def __init__(self, stream: trio.lowlevel.FdStream, path: Path) -> None:
        self._stream = stream
        self._path = path

    async def receive(self, seconds: float = math.inf) -> bytes:
        """Nothing if the line stays quiet for that long."""
        try:
            with trio.move_on_after(max(seconds, 0)) as waiting:
                data = await self._stream.receive_some()
            if waiting.cancelled_caught:
                # On a busy machine the time can run out with bytes waiting.
                if not self.has_input():
                    return b""
                data = await self._stream.receive_some()
        except trio.BrokenResourceError:
            data = b""
        if not data:
            raise LinkError(f"{self._path} went away")
        return bytes(data)

    def has_input(self) -> bool:
        return is_readable(self._stream.fileno())

    async def send(self, data: bytes) -> None:
        try:
            with trio.fail_after(_WRITE_TIMEOUT):
                await self._stream.send_all(data)
        except trio.BrokenResourceError:
            raise LinkError(f"{self._path} went away") from None
        except trio.TooSlowError:
            raise LinkError(f"{self._path} takes no more bytes") from None


def is_readable(descriptor: int) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(0))


@asynccontextmanager
async def open_line(port: PortSettings) -> AsyncIterator[Line]:
    async with open_port(port.path, port.baud, port.mode) as stream:
        yield Line(stream, port.path)
