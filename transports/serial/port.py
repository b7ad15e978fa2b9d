"""A serial port as a trio stream."""

import errno
import os
import termios
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Final

import serial
import trio

from waystation.errors import LinkError

_HINTS: Final[dict[int | None, str]] = {
    errno.ENOENT: "it is not plugged in, or has another name",
    errno.EACCES: "permission denied; this user needs the dialout group",
    errno.EAGAIN: "another program is using it",
    errno.EBUSY: "another program is using it",
}


@asynccontextmanager
async def open_port(path: Path, baud: int, mode: str) -> AsyncIterator[trio.lowlevel.FdStream]:
    """`mode` is data bits, parity and stop bits, such as 8N1."""
    try:
        port = serial.Serial(str(path), baud, int(mode[0]), mode[1], int(mode[2]), exclusive=True)
        with port:
            # Otherwise a read with nothing to return looks like a hang-up.
            attributes = termios.tcgetattr(port.fileno())
            attributes[6][termios.VMIN] = 1
            termios.tcsetattr(port.fileno(), termios.TCSANOW, attributes)
            stream = trio.lowlevel.FdStream(os.dup(port.fileno()))
    except (OSError, termios.error, ValueError) as error:
        hint = _HINTS.get(getattr(error, "errno", None), str(error))
        raise LinkError(f"cannot open {path}: {hint}") from None
    async with stream:
        yield stream
