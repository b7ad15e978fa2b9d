"""The `waystation` upstream: the native protocol over a WebSocket."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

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
from waystation.clock import Voucher
from waystation.config import network
from waystation.config.network import Endpoint
from waystation.config.table import Table
from waystation.errors import LinkError, RefusedError, leaves
from waystation.packing import Natural
from waystation.upstreams.interface import (
    Answer,
    Holdings,
    Link,
    Page,
    Pulse,
    Sender,
    Traits,
    UpstreamContext,
)
from waystation.wire import messages
from waystation.wire.batches import BatchEncoder
from waystation.wire.messages import POLICY_VIOLATION, Hello, ProtocolError, Reply, Welcome
from waystation.wire.stream import WatchedStream

TRAITS = Traits(
    mirrors=True,
    revises=True,
    smallest_page=1024,
    compresses=True,
    heartbeat=times.MINUTE,
    takes_tests=True,
)
_MAX_ANSWER_BYTES = 128 * 1024
_MAX_UNANSWERED_PULSES = 100
_VOUCHING_TIMEOUT = 5.0
_Answer: Any = Natural | Reply


class NativeLink(Link):
    def __init__(self, socket: WebSocketConnection, sender: Sender) -> None:
        self._socket = socket
        self._sender = sender
        self._encoder = BatchEncoder(sender.site)
        self._in_order = trio.Lock()  # as all messages are parts of one compressed stream
        self._asked = deque[float](maxlen=_MAX_UNANSWERED_PULSES)
        self._unanswered = deque[Page]()
        self._clock_lag: int | None = None

    async def greet(self) -> None:
        sender, asked_at = self._sender, trio.current_time()
        hello = Hello(sender.gateway, sender.site, sender.store, sender.upstream)
        await self._socket.send_message(messages.encode(hello))
        welcome = messages.decode(await self._socket.get_message(), Welcome)
        self.holdings = Holdings(welcome.received, welcome.batches)
        if welcome.time is not None:
            with trio.move_on_after(_VOUCHING_TIMEOUT):  # a store that takes no writes still drains
                await sender.keeper.vouch(*_estimate(welcome.time, asked_at))
            self._clock_lag = welcome.time - sender.keeper.clock.stamp().at

    async def send(self, page: Page) -> None:
        self._unanswered.append(page)
        async with self._in_order:
            sent_at = max(self._sender.keeper.clock.stamp().at, 0)
            message = self._encoder.encode(page.records, page.devices, page.through, sent_at)
            await self._socket.send_message(message)

    async def send_pulse(self, pulse: Pulse) -> None:
        if len(self._asked) == _MAX_UNANSWERED_PULSES:
            raise LinkError("the receiver does not answer our heartbeats")
        self._asked.append(trio.current_time())
        async with self._in_order:
            await self._socket.send_message(self._encoder.encode_pulse(pulse))

    async def answer(self) -> Answer:
        while (reply := await self._next_reply()).time is not None:
            if self._asked:
                self._sender.keeper.hear(*_estimate(reply.time, self._asked.popleft()))
                self._clock_lag = reply.time - self._sender.keeper.clock.stamp().at
        if not self._unanswered or (page := self._unanswered.popleft()).through != reply.through:
            raise ProtocolError("it acknowledged what was not sent")
        uids = set(reply.refused)
        refused = [r.id for r in page.records if uids and page.devices[r.device].uid in uids]
        return Answer(dict.fromkeys(refused, reply.reason), clock_lag=self._clock_lag)

    async def _next_reply(self) -> Reply:
        reply: int | Reply = messages.decode(await self._socket.get_message(), _Answer)
        return Reply(through=reply) if isinstance(reply, int) else reply


def _estimate(their_time: int, asked_at: float) -> tuple[int, Voucher, int]:
    half_round_trip = round((trio.current_time() - asked_at) * 500)
    return their_time + half_round_trip, "receiver", half_round_trip


class NativeUpstream(Struct):
    endpoint: Endpoint
    token: str
    traits: Traits = TRAITS

    @property
    def address(self) -> str:
        return str(self.endpoint)

    @asynccontextmanager
    async def connect(self, sender: Sender) -> AsyncIterator[NativeLink]:
        async with self._socket() as socket:
            link = NativeLink(socket, sender)
            with trio.fail_after(dialling.CONNECT_TIMEOUT):
                await link.greet()
            yield link

    async def knock(self, sender: Sender) -> None:
        """Without a greeting, which the receiver would note as the gateway's."""
        async with self._socket():
            pass

    @asynccontextmanager
    async def _socket(self) -> AsyncIterator[WebSocketConnection]:
        try:
            async with dialling.connect(self.endpoint) as stream, trio.open_nursery() as nursery:
                with trio.fail_after(dialling.CONNECT_TIMEOUT):
                    socket = await self._upgrade(nursery, stream)
                yield socket
                nursery.cancel_scope.cancel()
        except* (
            ConnectionClosed,
            HandshakeError,
            ProtocolError,
            WebSocketError,
            UnicodeDecodeError,  # wsproto decodes some headers unguarded
            trio.TooSlowError,
        ) as errors:
            raise self._explain(next(leaves(errors))) from None

    async def _upgrade(self, nursery: trio.Nursery, stream: trio.abc.Stream) -> WebSocketConnection:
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
        return socket

    def _explain(self, error: BaseException) -> LinkError:
        if isinstance(error, ConnectionRejected):
            if error.status_code == 401:
                return RefusedError(
                    f"{self.address} refused our token: compare the token files", "credentials"
                )
            return LinkError(f"{self.address} answered with HTTP {error.status_code}")
        if isinstance(error, ConnectionClosed):
            if error.reason is not None and error.reason.code == POLICY_VIOLATION:
                is_token = "token" in (error.reason.reason or "")
                said = f"{self.address} refused us: {error.reason.reason}"
                return RefusedError(said, "credentials" if is_token else None)
            reason = error.reason and error.reason.reason
            return LinkError(f"{self.address} hung up" + (f": {reason}" if reason else ""))
        if isinstance(error, trio.TooSlowError):
            return LinkError(f"{self.address} does not answer")
        return LinkError(f"{self.address} does not speak as a waystation receiver: {error}")


def build(table: Table, context: UpstreamContext) -> NativeUpstream:
    endpoint = network.read_url(table, plain={"ws": 80}, secure={"wss": 443})
    network.refuse_plaintext(table, "url", endpoint, "the token and all records", "Use wss://.")
    return NativeUpstream(endpoint, network.read_token(table))
