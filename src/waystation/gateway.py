"""`waystation run`: wires the actors together."""

import logging
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

import trio

from waystation import clock, control, curating, service
from waystation.config.files import ConfigFile
from waystation.config.gateway import HEARTBEAT_SOURCE, IMPORT_SOURCE, GatewayConfig, load
from waystation.derive.service import Derivation
from waystation.errors import LinkError, UserError
from waystation.intake.actor import Intake
from waystation.intake.pipeline import Pipeline
from waystation.intake.sorting import Sorter
from waystation.liveness.monitor import Monitor
from waystation.retention.actor import Retention
from waystation.retention.sweeping import Sweeper
from waystation.store import database, schema
from waystation.store.gateway import GatewayStore
from waystation.store.worker import Worker
from waystation.supervisor import Actor, Health, Roster, supervise
from waystation.timekeeping.corrector import Corrector
from waystation.transport import Source
from waystation.transports.heartbeat.formats import among_data
from waystation.upstreams.account import Account
from waystation.upstreams.forwarder import Forwarder
from waystation.upstreams.interface import Pulse, Sender

log = logging.getLogger(__name__)

# The longest waits between attempts. A deaf source loses readings; a waiting upstream does not.
LOCAL_RETRY: Final = 4.0
UPSTREAM_RETRY: Final = 60.0
_STOP_TIMEOUT: Final = 2.5


def run(config: GatewayConfig) -> None:
    with database.writer(config.store_path, schema.GATEWAY) as connection:
        service.run(partial(_serve, config, GatewayStore(connection)))


async def _serve(
    config: GatewayConfig, store: GatewayStore, task_status: trio.TaskStatus[None]
) -> None:
    await Gateway(config, store).serve(task_status)


class Gateway:
    def __init__(self, config: GatewayConfig, store: GatewayStore) -> None:
        self._config = config
        self._store = store
        self._worker = worker = Worker()
        self._sources = _with_heartbeat_channels(config.sources)
        self._health = Roster()
        ears = {name: self._health[f"sources.{name}"] for name in self._sources}

        self._clock = store.clock(config.trust_system)
        clock.current.set(self._clock)
        self._monitor = monitor = Monitor(config, self._clock, ears)
        monitor.restore(store.memory(HEARTBEAT_SOURCE).items())
        for ear in ears.values():
            ear.on_change = monitor.ear_changed
        sorter = Sorter(config, among_data, monitor.watched)
        pipeline = Pipeline(store, config, sorter)
        self._intake = intake = Intake(pipeline, worker, self._clock, monitor, sorter)
        self._corrector = Corrector(store, worker, config.time_rules, intake.announce_commit)
        self._derivation = Derivation(
            store, worker, config.plan, self._now, intake.announce_commit, self._health
        )
        intake.after_commit = self._look_for_work

        self._forwarders: dict[str, Forwarder] = {}
        for name, (upstream, rules) in config.upstreams.items():
            inlet = intake.inlet(f"upstreams.{name}")
            sender = Sender(config.id, config.site, store.id, name, intake.keeper, inlet)
            forwarder = Forwarder(upstream, rules, sender, store, worker, intake, self._pulse)
            self._forwarders[name] = forwarder
        for name, (_, rules) in config.upstreams.items():
            self._forwarders[name].gate.primary = self._forwarders.get(rules.standby_for or "")

        traits = {name: upstream.traits for name, (upstream, _) in config.upstreams.items()}
        self._sweeper = Sweeper(store, self._derivation.engine, config.retention, traits)
        accounts = [each.account for each in self._forwarders.values()]
        self._retention = Retention(
            self._sweeper, worker, self._clock, accounts, self._derivation.announce_commit
        )

    async def serve(self, task_status: trio.TaskStatus[None]) -> None:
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
                    self._monitor.stop_listening()
                    await self._monitor.save(self._intake)
                    await self._intake.finish()
                    for forwarder in self._forwarders.values():
                        await forwarder.account.save(is_last=True)
                intake_scope.cancel()

    def _now(self) -> int:
        return self._clock.stamp().at

    def _look_for_work(self) -> None:
        self._corrector.look_for_work()
        self._derivation.look_for_work()
        self._retention.look_for_work()

    async def _run_intake(self, scope: trio.CancelScope) -> None:
        with scope:
            await supervise(self._intake.run, self._health["intake"], LOCAL_RETRY)

    def _start_actors(self, nursery: trio.Nursery) -> None:
        def start(name: str, run: Actor, longest_delay: float = LOCAL_RETRY) -> None:
            nursery.start_soon(supervise, run, self._health[name], longest_delay)

        def assist(name: str, run: Actor) -> None:
            nursery.start_soon(supervise, run, Health(name), UPSTREAM_RETRY)

        intake = self._intake
        assist("inbox", self._review_inbox)
        assist("heartbeat", partial(self._monitor.keep_saving, intake))
        start("heartbeat", self._monitor.run)
        start("clock", intake.keeper.run)
        start("corrections", self._corrector.run)
        assist("derive", self._derivation.run)
        start("retention", self._retention.run, UPSTREAM_RETRY)
        start("control", partial(control.serve, self._config.store_path, self._answer))
        for name, source in self._sources.items():
            start(f"sources.{name}", partial(source.run, intake.inlet(name)))
        for name, forwarder in self._forwarders.items():
            start(f"upstreams.{name}", forwarder.run, UPSTREAM_RETRY)
            assist(f"upstreams.{name}", forwarder.account.keep_saving)

    async def _review_inbox(self, health: Health) -> None:
        await self._intake.review_inbox()
        await trio.sleep_forever()

    async def _pulse(self, account: Account) -> Pulse:
        store, outbox, progress = self._store, account.outbox, account.progress
        stamp = self._clock.stamp()
        states = {name: health.status.state for name, health in self._health.items()}
        failing = {name: state for name, state in states.items() if state in ("down", "crashed")}

        def measure() -> Pulse:
            return Pulse(
                stamp.at,
                stamp.span.voucher,
                *outbox.backlog(progress),
                store.events.count_problems(),
                store.inbox.count_dropped(),
                disk_free_mb=shutil.disk_usage(self._config.data_dir).free // 10**6,
                failing=failing,
                set_aside=outbox.count_set_aside(),
                urgent_since=outbox.urgent_since(progress),
            )

        return await self._worker.run(measure)

    async def _answer(self, request: control.Request) -> object:
        intake = self._intake
        match request:
            case control.AskStatus():
                for each in self._forwarders.values():
                    with suppress(LinkError):
                        await each.account.save_verdicts()  # commands read those from the store
                return control.LiveStatus(
                    {name: health.status for name, health in self._health.items()},
                    {name: each.progress for name, each in self._forwarders.items()},
                    self._clock.stamp(),
                )
            case control.AskLiveness():
                return self._monitor.sightings()
            case control.ReloadDevices():
                await self._reload_devices(Path(request.config))
            case control.Redecode():
                return await intake.redecode(request.run)
            case control.Import():
                submission = await intake.inlet(IMPORT_SOURCE).submit(request.arrivals, hurry=True)
                return await submission.committed()
            case control.SendAgain():
                if request.upstream not in self._forwarders:
                    raise UserError("The running gateway has no such upstream. Restart it first.")
                return await self._forwarders[request.upstream].replay(request.times)
            case control.Vouch():
                await intake.keeper.vouch(request.at, "operator")
            case control.Curate() | control.Undo():
                number = await self._worker.run(curating.carry_out, self._store, request)
                self._corrector.look_for_work()
                return number
        return None

    async def _reload_devices(self, path: Path) -> None:
        ours = self._config.path
        if path.resolve() != ours.resolve():
            raise UserError(f"The gateway that holds this store runs from {ours}. Use that config.")
        config = await trio.to_thread.run_sync(lambda: load(ConfigFile(ours), links=True))
        self._corrector.rules = config.time_rules
        self._sweeper.rules = config.retention
        self._derivation.configure(config.plan)
        await self._intake.configure(config)


def _with_heartbeat_channels(sources: dict[str, Source]) -> dict[str, Source]:
    channels = {
        f"{name}.heartbeats": getattr(each, "heartbeats", None) for name, each in sources.items()
    }
    return sources | {name: channel for name, channel in channels.items() if channel}
