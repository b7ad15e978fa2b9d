"""`waystation receive`: accepts gateways, and acknowledges each batch once it is on disk."""

import logging
from collections import defaultdict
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
from waystation.config.receiver import ReceiverConfig, load, token_digest
from waystation.errors import LinkError, UserError
from waystation.receiver import access
from waystation.receiver.loading import Loader, assign_all
from waystation.receiver.services import Hub
from waystation.store import database, schema
from waystation.store.receiver import Contact, ReceiverStore
from waystation.store.tokens import Grant
from waystation.store.worker import Worker
from waystation.supervisor import Health, supervise
from waystation.timekeeping.corrector import Corrector
from waystation.upstreams.interface import Pulse
from waystation.wire import messages
from waystation.wire.batches import BatchDecoder
from waystation.wire.messages import POLICY_VIOLATION, Hello, ProtocolError, Reply, Welcome
from waystation.wire.stream import WatchedStream

log = logging.getLogger(__name__)

GREETING_TIMEOUT: Final = 30.0
MAX_GREETING: Final = 256
# Past these the oldest is dropped, which is most likely a connection whose far end has vanished.
MAX_CONNECTIONS_PER_GATEWAY: Final = 4
_NOT_ITS_OWN: Final = "this gateway may not speak for the device"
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
        self._store = store
        self._worker = Worker()
        self._greeting = listening.Slots(MAX_GREETING)
        self._connected = defaultdict[str, listening.Slots](
            partial(listening.Slots, MAX_CONNECTIONS_PER_GATEWAY)
        )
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
            hub = Hub(self._config, self._store, self._worker, self._corrector.look_for_work)
            for name, each in self._config.services.items():
                nursery.start_soon(supervise, partial(each.run, hub), Health(name), _RETRY)
            log.info("listening on %s for gateways", self._listen)
            task_status.started()
            await listening.serve(listeners, self._listen.tls, self._handle)

    async def _correct(self, health: Health) -> None:
        await self._worker.run(assign_all, self._store, self._config)
        await self._corrector.run(health)

    async def _answer(self, request: control.Request) -> object:
        number = None
        if isinstance(request, control.Curate | control.Undo):
            number = await self._worker.run(curating.carry_out, self._store, request)
        elif isinstance(request, control.SaveTokens):
            await self._worker.run(self._store.save_tokens, request.tokens)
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
            scheme, _, token = dict(request.headers).get(b"authorization", b"").partition(b" ")
            digest = token_digest(token if scheme.lower() == b"bearer" else b"")
            if (grant := await self._admit(request, digest, peer)) is None:
                return
            socket = await request.accept(subprotocol=messages.SUBPROTOCOL)
        with self._connected[grant.name].hold(nursery.cancel_scope):
            try:
                await self._receive_from(grant, digest, socket, peer)
            except (ProtocolError, LinkError) as error:
                log.warning("%s: %s", grant.name, error)
                code = POLICY_VIOLATION if isinstance(error, ProtocolError) else _SERVER_ERROR
                with trio.move_on_after(_CLOSE_TIMEOUT):
                    await socket.aclose(code, str(error))

    async def _grant(self, digest: str) -> Grant | None:
        return await self._worker.run(access.admit, self._store, self._config, "gateway", digest)

    async def _admit(self, request: WebSocketRequest, digest: str, peer: str) -> Grant | None:
        if (grant := await self._grant(digest)) is None:
            log.warning("refused %s: its token is no gateway's, or is revoked", peer)
            await request.reject(401)
        elif messages.SUBPROTOCOL not in request.proposed_subprotocols:
            log.warning("refused %s: it does not speak %s", grant.name, messages.SUBPROTOCOL)
            await request.reject(426)
        else:
            return grant
        return None

    async def _receive_from(
        self, grant: Grant, digest: str, socket: WebSocketConnection, peer: str
    ) -> None:
        hello, gateway = messages.decode(await socket.get_message(), Hello), grant.name
        if hello.gateway != gateway:
            raise ProtocolError(f"this token is for gateway {gateway}, not {hello.gateway}")
        loader = await self._worker.run(
            Loader, self._store, self._config, grant, hello.site, hello.store, hello.upstream
        )
        decoder, contact, held = BatchDecoder(hello.site), None, loader.holdings
        await socket.send_message(messages.encode(Welcome(held.through, held.pages, times.now())))
        log.info("%s: connected from %s", gateway, peer)
        self._newest[gateway] = socket
        try:
            while True:
                message = await socket.get_message()
                if await self._grant(digest) is None:
                    raise ProtocolError("this token is revoked")
                taken = await self._take(loader, decoder, message)
                if isinstance(taken, Pulse):
                    contact = Contact(taken, times.now(), connected=True)
                    await self._worker.run(self._store.save_contact, gateway, contact)
                answer = Reply(times.now()) if isinstance(taken, Pulse) else taken
                await socket.send_message(messages.encode(answer))
        finally:
            if contact is not None and self._newest[gateway] is socket:
                contact.connected = False
                with trio.move_on_after(_CLOSE_TIMEOUT, shield=True), suppress(LinkError):
                    await self._worker.run(self._store.save_contact, gateway, contact)

    async def _take(
        self, loader: Loader, decoder: BatchDecoder, message: bytes | str
    ) -> int | Reply | Pulse:
        """A heartbeat, or how far a batch that is now on disk goes."""
        collected_at = times.now()
        async with self._loading:  # so that one batch at a time is unpacked in memory
            batch = decoder.decode(message)
            if isinstance(batch, Pulse):
                return batch
            refused = await self._worker.run(loader.load, batch, collected_at)
        self._corrector.look_for_work()
        return Reply(None, batch.through, refused, _NOT_ITS_OWN) if refused else batch.through
