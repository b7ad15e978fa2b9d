"""`waystation run`: holds the store, and starts the gateway afresh if that is found damaged."""

import math
import shutil
from contextlib import ExitStack
from typing import Final, NoReturn

import apsw
import trio

from waystation import service
from waystation.config.gateway import GatewayConfig
from waystation.crew import Changes
from waystation.errors import LinkError
from waystation.gateway import Gateway, Unstored
from waystation.salvage.opening import opened
from waystation.store import database
from waystation.store.gateway import GatewayStore
from waystation.store.space import Reserve

# Of a salvage, before the sources start. What a broker resends is known by the newest frames.
_HEAD_START: Final = 1.5
_BETWEEN_REBUILDS: Final = 5.0
_ROOM_FOR_READERS: Final = 2**20
_LOOK_FOR_ROOM: Final = 2.0


def run(config: GatewayConfig) -> None:
    with database.locked(config.store_path):
        service.run(Runner(config).serve)


class Runner:
    """For the holder of the store's lock."""

    _gateway: Gateway

    def __init__(self, config: GatewayConfig, vfs: str | None = None) -> None:
        self._config, self._vfs = config, vfs
        self._fault: str | None = None
        self._shuts_readers_out = False
        self._unstored = Unstored()
        self._is_up = trio.Event()
        self._life, self._proving = trio.CancelScope(), trio.CancelScope()

    async def serve(self, task_status: trio.TaskStatus[service.Daemon]) -> NoReturn:
        self._starting, rebuilt_at = task_status, -math.inf
        while True:
            with ExitStack() as stack:
                store = await trio.to_thread.run_sync(self._open, stack)
                try:
                    await self._serve_until_damaged(store)
                finally:
                    if self._fault:  # its files are to be kept as they are
                        store.connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
                    elif store.reserve:
                        store.reserve.close()
            await trio.sleep_until(rebuilt_at + _BETWEEN_REBUILDS)
            rebuilt_at = trio.current_time()

    async def reload(self) -> Changes:
        await self._is_up.wait()
        return await self._gateway.reload()

    async def prove_progress(self) -> None:
        await self._is_up.wait()
        with trio.CancelScope() as self._proving:
            await self._gateway.prove_progress()

    def _open(self, stack: ExitStack) -> GatewayStore:
        path, fault, self._fault = self._config.store_path, self._fault, None
        afterwards = stack.enter_context(ExitStack())
        store = stack.enter_context(opened(path, fault, _HEAD_START, self._vfs))
        store.reserve = Reserve(store.connection, afterwards)
        store.reserve.keep()
        self._shuts_readers_out = store.connection.pragma("locking_mode") == "exclusive"
        service.feed_watchdog_from(store.connection)
        return store

    async def _serve_until_damaged(self, store: GatewayStore) -> None:
        gateway, self._life = None, trio.CancelScope()
        try:
            with self._life:
                self._gateway = gateway = Gateway(self._config, store, self._rebuild)
                async with trio.open_nursery() as nursery:
                    await nursery.start(gateway.serve, self._unstored)
                    self._starting.started(self)
                    self._starting = trio.TASK_STATUS_IGNORED
                    self._is_up.set()
                    if self._shuts_readers_out:
                        await self._restart_when_there_is_room()
        except* database.DAMAGE:
            self._rebuild(database.DAMAGED)
        except* LinkError:
            if not self._fault:
                raise
        if gateway is not None:
            self._config, self._unstored = gateway.config, gateway.unstored()

    async def _restart_when_there_is_room(self) -> None:
        while shutil.disk_usage(self._config.data_dir).free < _ROOM_FOR_READERS:
            await trio.sleep(_LOOK_FOR_ROOM)
        self._end_life()

    def _rebuild(self, fault: str) -> None:
        self._fault = self._fault or fault
        self._end_life()

    def _end_life(self) -> None:
        if self._is_up.is_set():
            self._is_up = trio.Event()
        self._life.cancel()
        self._proving.cancel()
