"""The conversation with each gateway. A batch is acknowledged once it is on disk."""

import logging
from collections import defaultdict
from functools import partial
from typing import Final

import trio
from trio_websocket import (
    ConnectionClosed,
    WebSocketConnection,
    WebSocketRequest,
    wrap_server_stream,
)
from wsproto.utilities import ProtocolError as WebSocketError

from waystation import listening, times
from waystation.config.receiver import token_digest
from waystation.errors import LinkError
from waystation.receiver import access
from waystation.receiver.committing import Committer, Session
from waystation.receiver.loading import OUT_OF_DATE
from waystation.receiver.services import Hub
from waystation.store.queries import StoreError
from waystation.store.tokens import Grant
from waystation.wire import messages
from waystation.wire.messages import POLICY_VIOLATION, Hello, ProtocolError, Reply, Welcome
from waystation.wire.stream import WatchedStream

log = logging.getLogger(__name__)

GREETING_TIMEOUT: Final = 30.0
MAX_GREETING: Final = 1024  # a failed receiver's gateways all come at once
# Past these the oldest is dropped, which is most likely a connection whose far end has vanished.
MAX_CONNECTIONS_PER_GATEWAY: Final = 4
_NOT_ITS_OWN: Final = "this gateway may not speak for the device"
_SERVER_ERROR: Final = 1011
_CLOSE_TIMEOUT: Final = 2.0


class Connections:
    def __init__(self, hub: Hub, committer: Committer) -> None:
        self._hub = hub
        self._committer = committer
        self._greeting = listening.Slots(MAX_GREETING)
        self._connected = defaultdict[str, listening.Slots](
            partial(listening.Slots, MAX_CONNECTIONS_PER_GATEWAY)
        )
        self._sessions: dict[Session, trio.CancelScope] = {}

    async def handle(self, stream: trio.abc.Stream, peer: str) -> None:
        try:
            async with trio.open_nursery() as nursery:
                await self._converse(nursery, WatchedStream(stream, peer), peer)
                nursery.cancel_scope.cancel()
        except* ConnectionClosed:
            pass
        except* (WebSocketError, UnicodeError):  # wsproto decodes some headers unguarded
            raise LinkError("it broke the WebSocket protocol") from None

    def end_outdated(self) -> None:
        """The store may have been restored. Each gateway finds out as it is welcomed anew."""
        for session, scope in self._sessions.items():
            if session.loader.generation != self._hub.store.generation:
                scope.cancel()

    async def _converse(self, nursery: trio.Nursery, stream: WatchedStream, peer: str) -> None:
        with self._greeting.hold(nursery.cancel_scope, peer), trio.fail_after(GREETING_TIMEOUT):
            limit = messages.MAX_MESSAGE_BYTES
            request = await wrap_server_stream(nursery, stream, max_message_size=limit)
            stream.is_open = True
            scheme, _, token = dict(request.headers).get(b"authorization", b"").partition(b" ")
            digest = token_digest(token if scheme.lower() == b"bearer" else b"")
            if (grant := await self._admit(request, digest, peer)) is None:
                return
            socket = await request.accept(subprotocol=messages.SUBPROTOCOL)
        with self._connected[grant.name].hold(nursery.cancel_scope):
            try:
                hello = messages.decode(await socket.get_message(), Hello)
                await self._receive_from(Session(grant, digest, hello), socket, peer)
            except (ProtocolError, LinkError) as error:
                log.warning("%s: %s", grant.name, error)
                code = POLICY_VIOLATION if isinstance(error, ProtocolError) else _SERVER_ERROR
                reason = "its store failed" if isinstance(error, StoreError) else str(error)
                with trio.move_on_after(_CLOSE_TIMEOUT):
                    await socket.aclose(code, reason)

    async def _admit(self, request: WebSocketRequest, digest: str, peer: str) -> Grant | None:
        hub = self._hub
        try:
            grant = await hub.worker.run(access.admit, hub.store, hub.config, "gateway", digest)
        except LinkError as error:
            log.warning("turned %s away: %s", peer, error)
            await request.reject(503)
            return None
        if grant is None:
            log.warning("refused %s: its token is no gateway's, or is revoked", peer)
            await request.reject(401)
        elif messages.SUBPROTOCOL not in request.proposed_subprotocols:
            log.warning("refused %s: it does not speak %s", grant.name, messages.SUBPROTOCOL)
            await request.reject(426)
        else:
            return grant
        return None

    async def _receive_from(self, session: Session, socket: WebSocketConnection, peer: str) -> None:
        gateway = session.grant.name
        if session.hello.gateway != gateway:
            raise ProtocolError(f"this token is for gateway {gateway}, not {session.hello.gateway}")
        await self._committer.greet(session)
        try:
            with trio.CancelScope() as self._sessions[session]:
                held = session.loader.holdings
                welcome = Welcome(held.through, held.pages, times.now())
                await socket.send_message(messages.encode(welcome))
                log.info("%s: connected from %s", gateway, peer)
                while True:
                    answer = await self._answer(session, await socket.get_message())
                    await socket.send_message(messages.encode(answer))
            raise LinkError(OUT_OF_DATE)
        finally:
            del self._sessions[session]
            self._committer.end(session)

    async def _answer(self, session: Session, message: bytes | str) -> int | Reply:
        if (shipment := await self._committer.take(session, message)) is None:
            return Reply(times.now())
        refused, through = session.loader.settle(shipment), shipment.batch.through
        return Reply(None, through, refused, _NOT_ITS_OWN) if refused else through
