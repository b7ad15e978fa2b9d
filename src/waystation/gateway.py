"""`waystation run`: wires the actors together."""

import logging
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

import trio

from waystation import control, service
from waystation.clock import Clock
from waystation.config.files import ConfigFile
from waystation.config.gateway import IMPORT_SOURCE, GatewayConfig, load
from waystation.errors import LinkError, UserError
from waystation.intake.actor import Intake
from waystation.intake.pipeline import Pipeline
from waystation.store import database, schema
from waystation.store.gateway import GatewayStore
from waystation.store.worker import Worker
from waystation.supervisor import Actor, Health, supervise
from waystation.upstreams.forwarder import Forwarder
from waystation.upstreams.interface import Sender

log = logging.getLogger(__name__)

# The longest waits between attempts. A deaf source loses readings; a waiting upstream does not.
LOCAL_RETRY: Final = 4.0
UPSTREAM_RETRY: Final = 60.0
_STOP_TIMEOUT: Final = 2.0


def run(config: GatewayConfig) -> None:
    with database.writer(config.store_path, schema.GATEWAY) as connection:
        service.run(Gateway(config, GatewayStore(connection)).serve)


class Gateway:
    def __init__(self, config: GatewayConfig, store: GatewayStore) -> None:
        self._config = config
        self._health: list[Health] = []
        worker = Worker()
        clock = Clock(config.clock.trust_system, store.events.clocks.latest())
        self._intake = intake = Intake(Pipeline(store, config), worker, clock)
        sender = Sender(config.id, config.site, store.id)
        self._forwarders = [
            Forwarder(name, upstream, sender, store, worker, lambda: intake.next_commit)
            for name, upstream in config.upstreams.items()
        ]

    async def serve(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        log.info("gateway %s keeps its store in %s", self._config.id, self._config.data_dir)
        # The intake outlives the sources, to commit what they hand over as they stop.
        intake_scope = trio.CancelScope(shield=True)
        async with trio.open_nursery() as outer:
            outer.start_soon(self._run_intake, intake_scope)
            try:
                async with trio.open_nursery() as nursery:
                    self._start_actors(nursery)
                    task_status.started()
            finally:
                with trio.move_on_after(_STOP_TIMEOUT, shield=True), suppress(LinkError):
                    await self._intake.flush()
                    for forwarder in self._forwarders:
                        await forwarder.save()
                intake_scope.cancel()

    async def _run_intake(self, scope: trio.CancelScope) -> None:
        with scope:
            await self._supervise("intake", self._intake.run, LOCAL_RETRY)

    def _start_actors(self, nursery: trio.Nursery) -> None:
        def start(name: str, run: Actor, longest_delay: float) -> None:
            nursery.start_soon(self._supervise, name, run, longest_delay)

        # It also commits the configured devices' names, before any is sent upstream.
        nursery.start_soon(supervise, self._review_inbox, Health("inbox"), LOCAL_RETRY)
        start("control", partial(control.serve, self._config.data_dir, self._answer), LOCAL_RETRY)
        for name, source in self._config.sources.items():
            start(f"sources.{name}", partial(source.run, self._intake.inlet(name)), LOCAL_RETRY)
        for forwarder in self._forwarders:
            start(f"upstreams.{forwarder.name}", forwarder.run, UPSTREAM_RETRY)
            saver = Health(f"upstreams.{forwarder.name}")
            nursery.start_soon(supervise, forwarder.keep_saving, saver, UPSTREAM_RETRY)

    async def _supervise(self, name: str, run: Actor, longest_delay: float) -> None:
        self._health.append(health := Health(name))
        await supervise(run, health, longest_delay)

    async def _answer(self, request: control.Request) -> object:
        if isinstance(request, control.AskStatus):
            return control.LiveStatus(
                {health.name: health.status for health in self._health},
                {forwarder.name: forwarder.progress for forwarder in self._forwarders},
                self._intake.clock.stamp().span.trusted,
            )
        if isinstance(request, control.ReloadDevices):
            await self._reload_devices(Path(request.config))
            return None
        if isinstance(request, control.Redecode):
            return await self._intake.redecode(request.run)
        submission = await self._intake.inlet(IMPORT_SOURCE).submit(request.arrivals, hurry=True)
        return await submission.committed()

    async def _reload_devices(self, path: Path) -> None:
        ours = self._config.path
        if path.resolve() != ours.resolve():
            raise UserError(f"The gateway that holds this store runs from {ours}. Use that config.")
        config = await trio.to_thread.run_sync(lambda: load(ConfigFile(ours), links=True))
        await self._intake.configure(config)

    async def _review_inbox(self, health: Health) -> None:
        await self._intake.review_inbox()
        await trio.sleep_forever()
