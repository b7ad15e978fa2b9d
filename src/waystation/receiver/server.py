"""`waystation receive`: accepts gateways, and acknowledges each batch once it is on disk."""

import hashlib
import logging
from typing import Final

import trio
from trio_websocket import (
    ConnectionClosed,
    WebSocketConnection,
    WebSocketRequest,
    wrap_server_stream,
)
from wsproto.utilities import ProtocolError as WebSocketError

from waystation import listening, service, times
from waystation.config.receiver import ReceiverConfig
from waystation.errors import LinkError, UserError
from waystation.receiver.loading import Loader
from waystation.store import database, schema
from waystation.store.receiver import ReceiverStore
from waystation.store.worker import Worker
from waystation.wire import messages
from waystation.wire.batches import BatchDecoder
from waystation.wire.messages import POLICY_VIOLATION, Hello, ProtocolError, Welcome
from waystation.wire.stream import WatchedStream

log = logging.getLogger(__name__)

GREETING_TIMEOUT: Final = 30.0
MAX_GREETING: Final = 256
# Past these the oldest is dropped, which is most likely a connection whose far end has vanished.
MAX_CONNECTIONS_PER_GATEWAY: Final = 4
_SERVER_ERROR: Final = 1011
_CLOSE_TIMEOUT: Final = 2.0


def run(config: ReceiverConfig) -> None:
    with database.writer(config.store_path, schema.RECEIVER) as connection:
        service.run(Receiver(config, ReceiverStore(connection)).serve)


class Receiver:
    def __init__(self, config: ReceiverConfig, store: ReceiverStore) -> None:
        self._listen = config.listen
        # Looking up digests takes no longer for a nearly right token than for a wrong one.
        self._gateways = {
            _digest(token.encode()): gateway for token, gateway in config.gateways_by_token.items()
        }
        self._store = store
        self._worker = Worker()
        self._greeting = listening.Slots(MAX_GREETING)
        self._connected = {
            gateway: listening.Slots(MAX_CONNECTIONS_PER_GATEWAY) for gateway in config.gateway_ids
        }
        self._loading = trio.Lock()

    async def serve(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        try:
            listeners = await listening.bind(self._listen)
        except LinkError as error:
            raise UserError(f"{error}. Stop what uses it, or change receiver.listen.") from None
        log.info("listening on %s for %d gateways", self._listen, len(self._gateways))
        task_status.started()
        await listening.serve(listeners, self._listen.tls, self._handle)

    async def _handle(self, stream: trio.abc.Stream, peer: str) -> None:
        try:
            async with trio.open_nursery() as nursery:
                await self._converse(nursery, WatchedStream(stream, peer), peer)
                nursery.cancel_scope.cancel()
        except* ConnectionClosed:
            pass
        except* WebSocketError:
            raise LinkError("it broke the WebSocket protocol") from None

    async def _converse(self, nursery: trio.Nursery, stream: WatchedStream, peer: str) -> None:
        with self._greeting.hold(nursery.cancel_scope), trio.fail_after(GREETING_TIMEOUT):
            limit = messages.MAX_MESSAGE_BYTES
            request = await wrap_server_stream(nursery, stream, max_message_size=limit)
            stream.is_open = True
            gateway = await self._admit(request, peer)
            if gateway is None:
                return
            socket = await request.accept(subprotocol=messages.SUBPROTOCOL)
        with self._connected[gateway].hold(nursery.cancel_scope):
            try:
                await self._receive_from(gateway, socket, peer)
            except (ProtocolError, LinkError) as error:
                log.warning("%s: %s", gateway, error)
                code = POLICY_VIOLATION if isinstance(error, ProtocolError) else _SERVER_ERROR
                with trio.move_on_after(_CLOSE_TIMEOUT):
                    await socket.aclose(code, str(error))

    async def _admit(self, request: WebSocketRequest, peer: str) -> str | None:
        scheme, _, token = dict(request.headers).get(b"authorization", b"").partition(b" ")
        gateway = self._gateways.get(_digest(token)) if scheme.lower() == b"bearer" else None
        if gateway is None:
            log.warning("refused %s: its token is not that of any [gateways.NAME]", peer)
            await request.reject(401)
        elif messages.SUBPROTOCOL not in request.proposed_subprotocols:
            log.warning("refused %s: it does not speak %s", gateway, messages.SUBPROTOCOL)
            await request.reject(426)
        else:
            return gateway
        return None

    async def _receive_from(self, gateway: str, socket: WebSocketConnection, peer: str) -> None:
        hello = messages.decode(await socket.get_message(), Hello)
        if hello.gateway != gateway:
            raise ProtocolError(f"this token is for gateway {gateway}, not {hello.gateway}")
        loader = await self._worker.run(Loader, self._store, hello)
        decoder = BatchDecoder(hello.site)
        await socket.send_message(messages.encode(Welcome(loader.received)))
        log.info("%s: connected from %s", gateway, peer)
        while True:
            message = await socket.get_message()
            collected_at = times.now()
            async with self._loading:  # so that one batch at a time is unpacked in memory
                batch = decoder.decode(message)
                await self._worker.run(loader.load, batch, collected_at)
                through = batch.through
                del batch
            await socket.send_message(messages.encode(through))


def _digest(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()
