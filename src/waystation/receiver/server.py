"""`waystation receive`: accepts gateways, and acknowledges each batch once it is on disk."""

import hashlib
import logging
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

import trio
from trio_websocket import (
    ConnectionClosed,
    WebSocketConnection,
    WebSocketRequest,
    wrap_server_stream,
)
from wsproto.utilities import ProtocolError as WebSocketError

from waystation import control, curating, listening, service, times
from waystation.config.files import ConfigFile
from waystation.config.receiver import ReceiverConfig, load
from waystation.errors import LinkError, UserError
from waystation.receiver.loading import Loader, assign_all
from waystation.store import database, schema
from waystation.store.receiver import Contact, ReceiverStore
from waystation.store.worker import Worker
from waystation.supervisor import Health, supervise
from waystation.timekeeping.corrector import Corrector
from waystation.upstreams.interface import Pulse
from waystation.wire import messages
from waystation.wire.batches import BatchDecoder
from waystation.wire.messages import POLICY_VIOLATION, Hello, Now, ProtocolError, Welcome
from waystation.wire.stream import WatchedStream

log = logging.getLogger(__name__)

GREETING_TIMEOUT: Final = 30.0
MAX_GREETING: Final = 256
# Past these the oldest is dropped, which is most likely a connection whose far end has vanished.
MAX_CONNECTIONS_PER_GATEWAY: Final = 4
_RETRY: Final = 4.0
_SERVER_ERROR: Final = 1011
_CLOSE_TIMEOUT: Final = 2.0


def run(config: ReceiverConfig) -> None:
    with database.writer(config.store_path, schema.RECEIVER) as connection:
        service.run(Receiver(config, ReceiverStore(connection)).serve)


class Receiver:
    def __init__(self, config: ReceiverConfig, store: ReceiverStore) -> None:
        self._config = config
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
        self._corrector = Corrector(store, self._worker, config.time_rules, lambda: None)
        self._newest: dict[str, WebSocketConnection] = {}  # of each gateway's connections

    async def serve(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        try:
            listeners = await listening.bind(self._listen)
        except LinkError as error:
            raise UserError(f"{error}. Stop what uses it, or change receiver.listen.") from None
        await self._worker.run(self._store.end_contacts)
        commands = partial(control.serve, self._config.store_path, self._answer)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(supervise, commands, Health("control"), _RETRY)
            nursery.start_soon(supervise, self._correct, Health("corrections"), _RETRY)
            log.info("listening on %s for %d gateways", self._listen, len(self._gateways))
            task_status.started()
            await listening.serve(listeners, self._listen.tls, self._handle)

    async def _correct(self, health: Health) -> None:
        await self._worker.run(assign_all, self._store, self._config)
        await self._corrector.run(health)

    async def _answer(self, request: control.Request) -> object:
        number = None
        if isinstance(request, control.Curate | control.Undo):
            number = await self._worker.run(curating.carry_out, self._store, request)
        elif isinstance(request, control.ReloadDevices):
            path = self._config.path
            if Path(request.config).resolve() != path.resolve():
                raise UserError(f"The receiver that holds this store runs from {path}.")
            self._config.policies = load(ConfigFile(path), links=False).policies
            await self._worker.run(assign_all, self._store, self._config)
        self._corrector.look_for_work()
        return number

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
        loader = await self._worker.run(Loader, self._store, hello, self._config)
        decoder, contact = BatchDecoder(hello.site), None
        await socket.send_message(messages.encode(Welcome(loader.received, times.now())))
        log.info("%s: connected from %s", gateway, peer)
        self._newest[gateway] = socket
        try:
            while True:
                message = await socket.get_message()
                taken = await self._take(loader, decoder, message)
                if isinstance(taken, Pulse):
                    contact = Contact(taken, times.now(), connected=True)
                    await self._worker.run(self._store.save_contact, gateway, contact)
                answer = Now(times.now()) if isinstance(taken, Pulse) else taken
                await socket.send_message(messages.encode(answer))
        finally:
            if contact is not None and self._newest[gateway] is socket:
                contact.connected = False
                with trio.move_on_after(_CLOSE_TIMEOUT, shield=True), suppress(LinkError):
                    await self._worker.run(self._store.save_contact, gateway, contact)

    async def _take(
        self, loader: Loader, decoder: BatchDecoder, message: bytes | str
    ) -> int | Pulse:
        """A heartbeat, or how far a batch that is now on disk goes."""
        collected_at = times.now()
        async with self._loading:  # so that one batch at a time is unpacked in memory
            batch = decoder.decode(message)
            if isinstance(batch, Pulse):
                return batch
            await self._worker.run(loader.load, batch, collected_at)
        self._corrector.look_for_work()
        return batch.through


def _digest(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()
