"""Counting what a carrier would bill: every packet of a connection, as the kernel counts them."""

import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Final

import trio

# Of Linux's tcp_info: bytes received, segments out and in, and bytes sent with those sent again.
_COUNTERS: Final = struct.Struct("=128xQII56xQ")
_HEADERS: Final = {socket.AF_INET: 52, socket.AF_INET6: 72}
# What the counters miss: looking up the name, the first packets and the last.
_DIALLING: Final = 600


class Meter:
    def __init__(self) -> None:
        self._ended = 0
        self._open: set[trio.SocketStream] = set()

    @property
    def total(self) -> int:
        return self._ended + sum(map(_count, self._open))

    def note_dialling(self) -> None:
        self._ended += _DIALLING

    @contextmanager
    def watching(self, stream: trio.SocketStream) -> Iterator[None]:
        # Whoever closes the stream, its counters must still be there to read.
        twin = trio.SocketStream(stream.socket.dup())
        self._open.add(twin)
        try:
            yield
        finally:
            self._open.remove(twin)
            self._ended += _count(twin)
            twin.socket.close()


def _count(stream: trio.SocketStream) -> int:
    info = stream.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _COUNTERS.size)
    received, segments_out, segments_in, sent = _COUNTERS.unpack(info)
    return int(received + sent + (segments_out + segments_in) * _HEADERS[stream.socket.family])


# Of the upstream for which a task works, if it has a budget.
current: ContextVar[Meter | None] = ContextVar("meter", default=None)
