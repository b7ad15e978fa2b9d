"""The `waystation` upstream: the native protocol over a WebSocket."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio
from msgspec import Struct
from trio_websocket import (
    ConnectionClosed,
    ConnectionRejected,
    HandshakeError,
    WebSocketConnection,
    wrap_client_stream,
)
from wsproto.utilities import ProtocolError as WebSocketError

from waystation import dialling, times
from waystation.config import network
from waystation.config.network import Endpoint
from waystation.config.table import Table
from waystation.errors import LinkError, RefusedError, leaves
from waystation.packing import Natural
from waystation.upstreams.interface import Page, Sender
from waystation.wire import messages
from waystation.wire.batches import BatchEncoder
from waystation.wire.messages import POLICY_VIOLATION, Hello, ProtocolError, Welcome
from waystation.wire.stream import WatchedStream

_MAX_ANSWER_BYTES = 4096


class NativeLink:
    def __init__(self, socket: WebSocketConnection, site: str, received: int) -> None:
        self.received = received
        self._socket = socket
        self._encoder = BatchEncoder(site)

    async def send(self, page: Page) -> None:
        sent_at = max(times.now(), 0)
        message = self._encoder.encode(page.records, page.devices, page.through, sent_at)
        await self._socket.send_message(message)

    async def acknowledgement(self) -> int:
        return messages.decode(await self._socket.get_message(), Natural)


class NativeUpstream(Struct):
    endpoint: Endpoint
    token: str

    @property
    def address(self) -> str:
        return str(self.endpoint)

    @asynccontextmanager
    async def connect(self, sender: Sender) -> AsyncIterator[NativeLink]:
        try:
            async with dialling.connect(self.endpoint) as stream, trio.open_nursery() as nursery:
                with trio.fail_after(dialling.CONNECT_TIMEOUT):
                    link = await self._greet(nursery, stream, sender)
                yield link
                nursery.cancel_scope.cancel()
        except* (
            ConnectionClosed,
            HandshakeError,
            ProtocolError,
            WebSocketError,
            trio.TooSlowError,
        ) as errors:
            raise self._explain(next(leaves(errors))) from None

    async def _greet(
        self, nursery: trio.Nursery, stream: trio.abc.Stream, sender: Sender
    ) -> NativeLink:
        watched = WatchedStream(stream, self.address)
        socket = await wrap_client_stream(
            nursery,
            watched,  # type: ignore[arg-type]
            self.address,
            self.endpoint.resource,
            subprotocols=[messages.SUBPROTOCOL],
            extra_headers=[(b"Authorization", f"Bearer {self.token}".encode())],
            max_message_size=_MAX_ANSWER_BYTES,
        )
        watched.is_open = True
        await socket.send_message(messages.encode(Hello(sender.gateway, sender.site, sender.store)))
        welcome = messages.decode(await socket.get_message(), Welcome)
        return NativeLink(socket, sender.site, welcome.received)

    def _explain(self, error: BaseException) -> LinkError:
        if isinstance(error, ConnectionRejected):
            if error.status_code == 401:
                return RefusedError(f"{self.address} refused our token: compare the token files")
            return LinkError(f"{self.address} answered with HTTP {error.status_code}")
        if isinstance(error, ConnectionClosed):
            if error.reason is not None and error.reason.code == POLICY_VIOLATION:
                return RefusedError(f"{self.address} refused us: {error.reason.reason}")
            reason = error.reason and error.reason.reason
            return LinkError(f"{self.address} hung up" + (f": {reason}" if reason else ""))
        if isinstance(error, trio.TooSlowError):
            return LinkError(f"{self.address} does not answer")
        return LinkError(f"{self.address} does not speak as a waystation receiver: {error}")


def build(table: Table) -> NativeUpstream:
    endpoint = network.read_url(table, plain={"ws": 80}, secure={"wss": 443})
    network.refuse_plaintext(table, "url", endpoint, "the token and all records", "Use wss://.")
    return NativeUpstream(endpoint, network.read_token(table))
