"""For simulators: the device's end of a pseudo-terminal, behind a link at the configured port."""

import fcntl
import os
import struct
import termios
import tty
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Final

import trio

from waystation.errors import LinkError, describe
from waystation.transports.serial.port import is_readable

PATIENCE: Final = 30.0
_CHUNK: Final = 4096
_LOOK_AGAIN: Final = 0.05


class Terminal:
    """The stream is in packet mode: each read starts with a byte that is 0 for data."""

    def __init__(self, stream: trio.lowlevel.FdStream, gateways_end: int) -> None:
        self._stream = stream
        self._gateways_end = gateways_end

    async def send(self, data: bytes) -> None:
        for start in range(0, len(data), _CHUNK):
            with trio.move_on_after(PATIENCE) as waiting:
                await self._stream.send_all(data[start : start + _CHUNK])
            if waiting.cancelled_caught:
                raise LinkError("the gateway has stopped reading")

    async def receive(self, seconds: float, awaited: str) -> bytes:
        with trio.move_on_after(seconds):
            while True:
                if data := (await self._stream.receive_some())[1:]:
                    return bytes(data)
        raise LinkError(f"the gateway sent no {awaited}")

    async def opened(self) -> None:
        """Opening a port ends by discarding its input, which packet mode reports."""
        with trio.move_on_after(PATIENCE):
            while not (await self._stream.receive_some())[0] & termios.TIOCPKT_FLUSHREAD:
                pass
            return
        raise LinkError("no gateway opened the port; is one running with this config?")

    async def drained(self) -> None:
        """Closing would discard what is unread. Twice, as the kernel passes bytes on in steps."""
        with trio.move_on_after(PATIENCE):
            empty = 0
            while empty < 2:
                await trio.sleep(_LOOK_AGAIN)
                empty = 0 if is_readable(self._gateways_end) else empty + 1
            return
        raise LinkError("the gateway has stopped reading")


@asynccontextmanager
async def plugged_in(link: Path) -> AsyncIterator[Terminal]:
    """Yields once the gateway has opened the port."""
    with ExitStack() as stack:
        ours, theirs = os.openpty()
        stack.callback(os.close, theirs)
        stream = trio.lowlevel.FdStream(ours)
        stack.callback(stream.close)
        tty.setraw(theirs)
        fcntl.ioctl(ours, termios.TIOCPKT, struct.pack("i", 1))
        try:
            link.symlink_to(os.ttyname(theirs))
        except OSError as error:
            fix = "give the source a port that does not exist yet, in a folder of yours"
            raise LinkError(f"cannot put a device at {link}: {describe(error)}; {fix}") from None
        stack.callback(link.unlink, missing_ok=True)
        terminal = Terminal(stream, theirs)
        await terminal.opened()
        yield terminal
        await terminal.drained()
