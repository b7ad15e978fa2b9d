"""Accepting TCP connections: bounded in number, and each one's failure its own."""

import logging
import ssl
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Final, NoReturn, TypeAlias

import trio

from waystation.config.network import Endpoint
from waystation.errors import LinkError, describe, leaves

log = logging.getLogger(__name__)

# A stream and its peer's address. Raising `LinkError` drops the connection with a line in the log.
Handler: TypeAlias = Callable[[trio.abc.Stream, str], Awaitable[object]]

_PEER_FAULTS: Final = (
    LinkError,
    OSError,
    trio.TooSlowError,
    trio.BrokenResourceError,
    trio.ClosedResourceError,
)


class Slots:
    """A bounded set of connections, in which neither idlers nor a flood shut anybody out.

    A newcomer displaces the oldest connection of the peer that has the most.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._held: dict[trio.CancelScope, str] = {}

    @contextmanager
    def hold(self, connection: trio.CancelScope, peer: str = "") -> Iterator[None]:
        if len(self._held) >= self._size:
            ((greediest, _),) = Counter(self._held.values()).most_common(1)
            oldest = next(each for each, its in self._held.items() if its == greediest)
            del self._held[oldest]
            oldest.cancel()
        self._held[connection] = peer
        try:
            yield
        finally:
            self._held.pop(connection, None)


async def bind(endpoint: Endpoint) -> list[trio.SocketListener]:
    try:
        return await trio.open_tcp_listeners(endpoint.port, host=endpoint.host)
    except OSError as error:
        raise LinkError(f"cannot listen on {endpoint}: {describe(error)}") from None


async def serve(
    listeners: list[trio.SocketListener], tls: ssl.SSLContext | None, handler: Handler
) -> NoReturn:
    async def handle(tcp: trio.SocketStream) -> None:
        peer = "a client"
        try:
            peer = tcp.socket.getpeername()[0]
            secure = tls and trio.SSLStream(tcp, tls, server_side=True, https_compatible=True)
            await handler(secure or tcp, peer)
        except* _PEER_FAULTS as errors:
            log.info("dropped %s: %s", peer, describe(next(leaves(errors))))
        except* Exception:
            log.exception("the connection from %s crashed", peer)

    await trio.serve_listeners(handle, listeners)
