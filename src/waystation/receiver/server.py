"""`waystation receive`: opens the store, and wires what serves gateways and commands."""

import logging
import resource
import sys
from functools import partial
from pathlib import Path
from typing import Final, NoReturn

import trio

from waystation import control, curating, listening, service, times
from waystation.config.files import ConfigFile
from waystation.config.receiver import ReceiverConfig, load
from waystation.derive.service import Derivation
from waystation.errors import LinkError, UserError
from waystation.receiver.bundles import load_batch
from waystation.receiver.committing import Committer
from waystation.receiver.connections import Connections
from waystation.receiver.loading import assign_all
from waystation.receiver.services import Hub
from waystation.store import database, queries, schema
from waystation.store.receiver import ReceiverStore
from waystation.store.worker import Worker
from waystation.supervisor import Actor, Health, Roster, supervise
from waystation.timekeeping.corrector import Corrector

log = logging.getLogger(__name__)

_RETRY: Final = 4.0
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
            service.run(partial(_serve, config, connection))
    else:
        from waystation.store.postgres.connection import Connection

        # It is never closed, as a job that the server does not answer may still be using it.
        service.run(partial(_serve, config, Connection(config.database, writes=True)))


async def _serve(
    config: ReceiverConfig, connection: queries.Connection, task_status: trio.TaskStatus[None]
) -> None:
    try:
        listeners = await listening.bind(config.listen)
    except LinkError as error:
        raise UserError(f"{error}. Stop what uses it, or change receiver.listen.") from None
    task_status.started()
    worker, health = Worker(abandons=config.database is not None), Health("store")
    while True:
        try:
            store = await worker.run(_open, config, connection)
        except LinkError as error:
            health.failed(error)
            await trio.sleep(_WATCH_INTERVAL)
        else:
            await Receiver(config, store, worker).serve(listeners)


def _open(config: ReceiverConfig, connection: queries.Connection) -> ReceiverStore:
    store = ReceiverStore(connection)
    store.end_contacts()
    store.note_tokens(config.tokens)
    assign_all(store, config)
    return store


def _reload(store: ReceiverStore, config: ReceiverConfig) -> None:
    """A fault in the config or a token file changes nothing."""
    new = load(ConfigFile(config.path), links=False, tokens=True)
    store.note_tokens(new.tokens)  # which also has each connection admitted again
    config.grants, config.tokens, config.policies = new.grants, new.tokens, new.policies
    config.plan = new.plan
    assign_all(store, config)


class Receiver:
    def __init__(self, config: ReceiverConfig, store: ReceiverStore, worker: Worker) -> None:
        self._config, self._store, self._worker = config, store, worker
        self._derivation = derivation = Derivation(
            store, worker, config.plan, times.now, lambda: None, Roster()
        )
        self._corrector = Corrector(store, worker, config.time_rules, derivation.look_for_work)
        self._hub = Hub(config, store, worker, self._look_for_work)
        self._committer = Committer(self._hub)
        self._connections = Connections(self._hub, self._committer)
        self._tokens_noted_in = store.generation

    async def serve(self, listeners: list[trio.SocketListener]) -> None:
        config = self._config
        actors: dict[str, Actor] = {
            "corrections": self._corrector.run,
            "derive": self._derivation.run,
        }
        if self._store.is_shared:
            actors["store"] = self._watch
        else:
            actors["control"] = partial(control.serve, config.store_path, self._answer)
        actors |= {name: partial(each.run, self._hub) for name, each in config.services.items()}
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._committer.run)
                for name, actor in actors.items():
                    nursery.start_soon(supervise, actor, Health(name), _RETRY)
                log.info("listening on %s for gateways", config.listen)
                await listening.serve(listeners, config.listen.tls, self._connections.handle)
        finally:
            with trio.move_on_after(_FAREWELL_TIMEOUT, shield=True):
                await self._committer.drain()  # the ends of connections

    def _look_for_work(self) -> None:
        self._corrector.look_for_work()
        self._derivation.look_for_work()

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
        elif isinstance(request, control.ReloadDevices):
            path = self._config.path
            if Path(request.config).resolve() != path.resolve():
                raise UserError(f"The receiver that holds this store runs from {path}.")
            await self._worker.run(_reload, self._store, self._config)
            self._derivation.configure(self._config.plan)
        self._look_for_work()
        return result
