"""`waystation receive`: opens the store, and wires what serves gateways and commands."""

import logging
import resource
import sys
from collections.abc import Collection
from functools import partial
from typing import Final, NoReturn

import trio

from waystation import control, curating, listening, service, times
from waystation.config.files import ConfigFile
from waystation.config.receiver import ReceiverConfig, load
from waystation.config.table import ConfigError
from waystation.crew import Changes, Crew, compare
from waystation.derive.service import Derivation
from waystation.errors import LinkError, UserError
from waystation.receiver.bundles import load_batch
from waystation.receiver.committing import Committer
from waystation.receiver.connections import Connections
from waystation.receiver.loading import assign_all
from waystation.receiver.services import Hub
from waystation.store import database, queries, schema
from waystation.store.filling import Filler
from waystation.store.receiver import ReceiverStore
from waystation.store.worker import Worker
from waystation.supervisor import Actor, Health, Roster
from waystation.timekeeping.corrector import Corrector

log = logging.getLogger(__name__)

_WATCH_INTERVAL: Final = 1.0
_FAREWELL_TIMEOUT: Final = 1.5
_SWITCH_INTERVAL: Final = 0.0005


def run(config: ReceiverConfig) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # The thread that holds the store's lock waits this long for the GIL after every statement.
    sys.setswitchinterval(_SWITCH_INTERVAL)
    if config.database is None:
        with database.writer(config.store_path, schema.RECEIVER) as connection:
            service.feed_watchdog_from(connection)
            service.run(partial(_serve, config, connection))
    else:
        from waystation.store.postgres.connection import Connection

        # It is never closed, as a job that the server does not answer may still be using it.
        service.run(partial(_serve, config, Connection(config.database, writes=True)))


async def _serve(
    config: ReceiverConfig,
    connection: queries.Connection,
    task_status: trio.TaskStatus[service.Daemon],
) -> None:
    listeners = await _bind(config)
    worker, health = Worker(abandons=config.database is not None), Health("store")
    task_status.started(daemon := _Daemon(None if config.database else worker))
    while True:
        try:
            store = await worker.run(_open, config, connection)
        except LinkError as error:
            health.failed(error)
            await trio.sleep(_WATCH_INTERVAL)
        else:
            daemon.receiver = Receiver(config, store, worker, listeners)
            await daemon.receiver.serve()


async def _bind(config: ReceiverConfig) -> list[trio.SocketListener]:
    try:
        return await listening.bind(config.listen)
    except LinkError as error:
        raise UserError(f"{error}. Stop what uses it, or change receiver.listen.") from None


class _Daemon:
    """It is there before the store is, which may be a server that is down."""

    def __init__(self, watched: Worker | None) -> None:
        self.receiver: Receiver | None = None
        self._watched = watched

    async def reload(self) -> Changes:
        if self.receiver is None:
            raise UserError("The store is not open yet. Try again once it is, or restart.")
        return await self.receiver.reload()

    async def prove_progress(self) -> None:
        if self._watched is not None:
            await self._watched.run(lambda: None)


def _open(config: ReceiverConfig, connection: queries.Connection) -> ReceiverStore:
    store = ReceiverStore(connection)
    store.end_contacts()
    store.note_tokens(config.tokens)
    assign_all(store, config)
    return store


def _adopt(store: ReceiverStore, config: ReceiverConfig, new: ReceiverConfig) -> None:
    """In place and on the store's thread, where the config is consulted."""
    store.note_tokens(new.tokens)  # which also has each connection admitted again
    assign_all(store, new)
    for name in config.__struct_fields__:
        setattr(config, name, getattr(new, name))


class Receiver:
    def __init__(
        self,
        config: ReceiverConfig,
        store: ReceiverStore,
        worker: Worker,
        listeners: list[trio.SocketListener],
    ) -> None:
        self._config, self._store, self._worker = config, store, worker
        self._listeners, self._health, self._reloading = listeners, Roster(), trio.Lock()
        self._filler = Filler(store, worker)
        self._derivation = Derivation(
            store, worker, config.plan, times.now, self._filler.look_for_work, self._health
        )
        self._corrector = Corrector(store, worker, config.time_rules, self._follow_changes)
        self._hub = Hub(config, store, worker, self._look_for_work)
        self._committer = Committer(self._hub, self._health["intake"])
        self._connections = Connections(self._hub, self._committer)
        self._tokens_noted_in = store.generation

    async def serve(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                self._crew = crew = Crew(nursery, self._health)
                nursery.start_soon(self._committer.run)
                crew.start("corrections", self._corrector.run)
                crew.assist("derivation", self._derivation.run)
                crew.assist("summaries", self._filler.run)
                if self._store.is_shared:
                    crew.start("store", self._watch)
                else:
                    path = self._config.store_path
                    crew.start("control", partial(control.serve, path, self._answer))
                self._start(self._config.signatures)
        finally:
            with trio.move_on_after(_FAREWELL_TIMEOUT, shield=True):
                await self._committer.drain()  # the ends of connections

    async def reload(self) -> Changes:
        async with self._reloading:
            config = self._config
            new = await trio.to_thread.run_sync(lambda: load(ConfigFile(config.path), links=True))
            if (new.store_path, new.database) != (config.store_path, config.database):
                fix = "Change it back, or run: sudo systemctl restart waystation-receiver"
                raise ConfigError("receiver.database", "cannot change in a reload", fix)
            changes = compare(config.signatures, new.signatures)
            if new.listen.port != config.listen.port:  # try it while the old one still serves
                for listener in await _bind(new):
                    await listener.aclose()
            if new.signatures != config.signatures:
                await self._worker.run(_adopt, self._store, config, new)
            await self._crew.stop(*changes.changed, *changes.stopped)
            self._start([*changes.started, *changes.changed])
            self._corrector.rules = config.time_rules
            if "derive" in changes.changed:
                self._derivation.configure(config.plan)
            self._look_for_work()
            log.info("reloaded: %s", changes)
            return changes

    def _start(self, parts: Collection[str]) -> None:
        config = self._config
        actors: dict[str, Actor] = {"listener": self._listen}
        actors |= {name: partial(each.run, self._hub) for name, each in config.services.items()}
        if config.web:
            actors["web"] = partial(config.web.run, lambda: config, self._health)
        for name in actors.keys() & parts:
            self._crew.start(name, actors[name])

    async def _listen(self, health: Health) -> NoReturn:
        listen, listeners, self._listeners = self._config.listen, self._listeners, []
        listeners = listeners or await listening.bind(listen)
        health.up(f"listening on {listen} for gateways")
        await listening.serve(listeners, listen.tls, self._connections.handle)

    def _look_for_work(self) -> None:
        self._corrector.look_for_work()
        self._follow_changes()

    def _follow_changes(self) -> None:
        self._derivation.look_for_work()
        self._filler.look_for_work()

    async def _watch(self, health: Health) -> NoReturn:
        """Nothing announces a restore, or a job whose writer has died, so this asks."""
        while True:
            await self._worker.run(self._store.refresh)
            self._connections.end_outdated()
            if (generation := self._store.generation) != self._tokens_noted_in:
                await self._worker.run(self._store.note_tokens, self._config.tokens)
                self._tokens_noted_in = generation
            self._look_for_work()
            health.up(f"connected to {self._config.database}")
            health.worked()
            await trio.sleep(_WATCH_INTERVAL)

    async def _answer(self, request: control.Request) -> object:
        result: object = None
        if isinstance(request, control.LoadBundled):
            result = await self._worker.run(load_batch, self._store, self._config, request)
        elif isinstance(request, control.Curate | control.Undo):
            result = await self._worker.run(curating.carry_out, self._store, request)
        elif isinstance(request, control.SaveTokens):
            await self._worker.run(self._store.save_tokens, request.tokens)
        elif isinstance(request, control.Reload):
            request.insist_on(self._config.path)
            result = await self.reload()
        self._look_for_work()
        return result
