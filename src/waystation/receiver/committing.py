"""Group commits: all that waits from any gateway is written in one transaction."""

from typing import Final

import apsw
import msgspec
import trio
from msgspec import Struct, field
from msgspec.structs import replace

from waystation import times
from waystation.config.receiver import ReceiverConfig
from waystation.errors import LinkError
from waystation.receiver import access
from waystation.receiver.loading import OUT_OF_DATE, Loader, Shipment
from waystation.receiver.services import Hub
from waystation.store.queries import StoreError, StoreLostError
from waystation.store.receiver import Contact, ReceiverStore
from waystation.store.tokens import Grant
from waystation.supervisor import Health
from waystation.upstreams.interface import Pulse
from waystation.wire.batches import BatchDecoder
from waystation.wire.messages import Hello, ProtocolError

# A group is closed once it has reached either. Only one group at a time is unpacked in memory.
MAX_TURNS: Final = 500
MAX_UNPACKED_BYTES: Final = 1536 * 1024  # about 4,000 plain records


class Session:
    """One connection of a gateway."""

    loader: Loader  # once it is greeted

    def __init__(self, grant: Grant, digest: str, hello: Hello) -> None:
        self.grant, self.digest, self.hello = grant, digest, hello
        self.decoder = BatchDecoder(hello.site)
        self.number = 0  # among that gateway's
        self.admitted_in = 0  # an edition of the store


class Turn(Struct, eq=False):
    session: Session
    content: bytes | str | Hello | Pulse | Shipment | None  # None ends the session
    at: int = field(default_factory=times.now)
    error: Exception | None = None
    done: trio.Event = field(default_factory=trio.Event)


class Committer:
    def __init__(self, hub: Hub, health: Health) -> None:
        self._hub, self._health = hub, health
        self._waiting: dict[Turn, None] = {}  # in order, and one for each connection at most
        self._wanted = trio.Event()

    async def greet(self, session: Session) -> None:
        await self._wait(Turn(session, session.hello))

    async def take(self, session: Session, message: bytes | str) -> Shipment | None:
        """Returns once it is on disk. A heartbeat gives None."""
        await self._wait(turn := Turn(session, message))
        return turn.content if isinstance(turn.content, Shipment) else None

    def end(self, session: Session) -> None:
        self._add(Turn(session, None))

    async def run(self) -> None:
        self._health.up("taking batches")
        while True:
            await self._wanted.wait()
            self._wanted = trio.Event()
            await self.drain()

    async def drain(self) -> None:
        hub = self._hub
        while group := self._next_group():
            await hub.worker.run(_commit, hub.store, hub.config, group)
            for turn in group:
                turn.done.set()
            hub.after_load()
            self._note_outcome(group)

    def _note_outcome(self, group: list[Turn]) -> None:
        """One gateway's bad batch is no fault of the store."""
        errors = [turn.error for turn in group if turn.content is not None]
        if errors and all(isinstance(error, StoreError) for error in errors):
            self._health.failed(LinkError(str(errors[0])))
        elif None in errors:
            self._health.up("taking batches")

    def _add(self, turn: Turn) -> None:
        self._waiting[turn] = None
        self._wanted.set()

    async def _wait(self, turn: Turn) -> None:
        self._add(turn)
        try:
            await turn.done.wait()
        finally:
            self._waiting.pop(turn, None)
        if turn.error is not None:
            raise turn.error

    def _next_group(self) -> list[Turn]:
        group: list[Turn] = []
        size = 0
        while self._waiting and len(group) < MAX_TURNS and size < MAX_UNPACKED_BYTES:
            del self._waiting[turn := next(iter(self._waiting))]
            try:
                size += _unpack(turn)
            except Exception as error:  # it is raised in its own connection
                turn.error = error
                turn.done.set()
            else:
                group.append(turn)
        return group


def _unpack(turn: Turn) -> int:
    """Returns a measure of the memory that it now takes."""
    if not isinstance(turn.content, bytes | str):
        return 0
    sent = turn.session.decoder.decode(turn.content)
    turn.content = sent if isinstance(sent, Pulse) else Shipment(turn.session.loader, sent, turn.at)
    return len(msgspec.msgpack.encode(sent))


def _commit(store: ReceiverStore, config: ReceiverConfig, turns: list[Turn]) -> None:
    """A group that fails is tried in halves, so that a bad batch fails alone."""
    try:
        with store.transaction():
            _write(store, config, turns)
    except Exception as error:
        if len(turns) > 1 and not isinstance(error, StoreLostError):
            _commit(store, config, turns[: len(turns) // 2])
            _commit(store, config, turns[len(turns) // 2 :])
            return
        for turn in turns:
            is_stores = isinstance(error, apsw.Error | StoreError)
            turn.error = StoreError(f"the store failed: {error}") if is_stores else error


def _write(store: ReceiverStore, config: ReceiverConfig, turns: list[Turn]) -> None:
    for turn in turns:
        try:
            turn.error = None
            _admit(store, config, turn)
        except (ProtocolError, _OutdatedError) as error:
            turn.error = error
    turns = [turn for turn in turns if turn.error is None]
    Loader.write(store, config, [t.content for t in turns if isinstance(t.content, Shipment)])
    _note_contacts(store, [t for t in turns if t.content is None or isinstance(t.content, Pulse)])


class _OutdatedError(LinkError):
    pass


def _admit(store: ReceiverStore, config: ReceiverConfig, turn: Turn) -> None:
    """A token is looked up again only after the store's edition has changed."""
    session, hello = turn.session, turn.session.hello
    if turn.content is not hello and session.loader.generation != store.generation:
        raise _OutdatedError(OUT_OF_DATE)
    if turn.content is not None and session.admitted_in != store.edition:
        if (grant := access.admit(store, config, "gateway", session.digest)) is None:
            raise ProtocolError("this token is revoked")
        if grant != session.grant:
            raise _OutdatedError("what this token allows has changed")
        session.admitted_in = store.edition
    if turn.content is hello:
        session.loader = Loader(
            store, config, session.grant, hello.site, hello.store, hello.upstream
        )
        session.number = store.count_connection(session.grant.name)


def _note_contacts(store: ReceiverStore, turns: list[Turn]) -> None:
    """Neither the end of a connection nor its late heartbeat speaks for a newer one."""
    contacts, changed = store.contacts({turn.session.grant.name for turn in turns}), {}
    for turn in turns:
        name, number = turn.session.grant.name, turn.session.number
        known = contacts.get(name)
        if isinstance(turn.content, Pulse):
            if known is None or known.connection <= number or not known.is_live(turn.at):
                contacts[name] = changed[name] = Contact(turn.content, turn.at, True, number)
        elif known is not None and known.connection == number:
            contacts[name] = changed[name] = replace(known, connected=False)
    store.save_contacts(changed)
