"""Wires a gateway's actors together."""

import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Final, NamedTuple

import trio

from waystation import clock, control, curating
from waystation.config.gateway import HEARTBEAT_SOURCE, IMPORT_SOURCE, GatewayConfig
from waystation.config.reloading import load_again
from waystation.crew import LOCAL_RETRY, UPSTREAM_RETRY, Changes, Crew, compare
from waystation.derive.service import Derivation
from waystation.errors import LinkError, UserError
from waystation.intake.actor import Intake
from waystation.intake.admission import Admission
from waystation.intake.batches import Batch
from waystation.intake.pipeline import Pipeline
from waystation.intake.sorting import Sorter
from waystation.liveness.monitor import Monitor
from waystation.retention.actor import Retention
from waystation.retention.sweeping import Sweeper
from waystation.store.filling import Filler
from waystation.store.gateway import GatewayStore
from waystation.store.worker import Worker
from waystation.supervisor import Actor, Health, Roster, supervise
from waystation.timekeeping.corrector import Corrector
from waystation.transport import Following, Source, Surveying
from waystation.transports.heartbeat.formats import among_data
from waystation.upstreams.account import Account
from waystation.upstreams.forwarder import Forwarder
from waystation.upstreams.interface import Pulse, Sender
from waystation.upstreams.pulsing import take_pulse

log = logging.getLogger(__name__)

_STOP_TIMEOUT: Final = 2.5


class Unstored(NamedTuple):
    """What radios have handed over, and how many of their frames are lost but not yet counted."""

    batches: Sequence[Batch] = ()
    lost: int = 0


class Gateway:
    def __init__(
        self, config: GatewayConfig, store: GatewayStore, rebuild: Callable[[str], None]
    ) -> None:
        """`rebuild` is told why the store must be, and ends this gateway."""
        self.config = config
        self._store, self._rebuild = store, rebuild
        self._worker = worker = Worker(on_damage=self._note_damage)
        self._is_damaged = False
        self._is_whole = trio.Event()
        self._health = Roster()
        self._ears: dict[str, Health] = {}  # by source
        self._in_force: dict[str, bytes] = {}  # the signatures of the parts that have started
        self._reloading = trio.Lock()

        self._clock = store.clock(config.trust_system)
        clock.current.set(self._clock)
        self._monitor = monitor = Monitor(config, self._clock, self._ears)
        monitor.restore(store.memory(HEARTBEAT_SOURCE).items())
        sorter = Sorter(config, among_data, monitor.watched)
        pipeline, admission = (
            Pipeline(store, config, sorter),
            Admission(store, worker, config.radios),
        )
        self._intake = intake = Intake(pipeline, worker, self._clock, monitor, sorter, admission)
        self._corrector = Corrector(store, worker, config.time_rules, intake.announce_commit)
        self._derivation = Derivation(
            store, worker, config.plan, self._now, intake.announce_commit, self._health
        )
        self._filler = Filler(store, worker)
        intake.after_commit = self._look_for_work

        self._forwarders: dict[str, Forwarder] = {}
        self._sweeper = Sweeper(
            store, self._derivation.engine, config.retention, config.upstream_rules, config.radios
        )
        self._retention = Retention(
            self._sweeper, worker, self._clock, self._accounts, self._derivation.announce_commit
        )
        admission.on_pressure = self._retention.feel

    async def serve(self, unstored: Unstored, task_status: trio.TaskStatus[None]) -> None:
        log.info("gateway %s keeps its store in %s", self.config.id, self.config.data_dir)
        # The intake outlives the sources, to commit what they hand over as they stop.
        intake_scope = trio.CancelScope(shield=True)
        async with trio.open_nursery() as outer:
            outer.start_soon(self._run_intake, intake_scope)
            try:
                async with trio.open_nursery() as nursery:
                    self._crew = Crew(nursery, self._health)
                    self._intake.admission.unsaved_losses = unstored.lost
                    for batch in unstored.batches:
                        await self._intake.enqueue(batch, hurry=False)
                    await self._start(self.config.signatures)
                    self._start_core()
                    task_status.started()
            finally:
                with trio.move_on_after(_STOP_TIMEOUT, shield=True), suppress(LinkError):
                    self._monitor.stop_listening()
                    if not self._is_damaged:  # or the next gateway stores what is left
                        await self._monitor.save(self._intake)
                        await self._intake.finish()
                    for account in self._accounts():
                        await account.save(is_last=True)
                intake_scope.cancel()

    def unstored(self) -> Unstored:
        """Once it has ended."""
        return Unstored(self._intake.unstored(), self._intake.admission.unsaved_losses)

    async def prove_progress(self) -> None:
        await self._intake.prove_progress()

    async def reload(self) -> Changes:
        async with self._reloading:
            new = await trio.to_thread.run_sync(load_again, self.config)
            changes = compare(self._in_force, new.signatures)
            due = [*changes.started, *changes.changed]
            await self._stop([*changes.changed, *changes.stopped])
            with trio.move_on_after(_STOP_TIMEOUT):  # a full disk must not hold it up
                await self._intake.flush()  # what was heard under the old names is filed by them
            self.config, self._corrector.rules = new, new.time_rules
            self._sweeper.rules, self._sweeper.upstreams = new.retention, new.upstream_rules
            self._sweeper.radios = self._intake.admission.radios = new.radios
            for name, fresh in new.understudies.items():
                if isinstance(source := new.sources[name], Following):
                    source.follow(fresh)
            new.understudies.clear()
            if "intake" in due:
                await self._intake.configure(new)
            await self._start(due)
            if "intake" in due:
                with suppress(LinkError):  # the next commit registers them
                    await self._intake.register_devices()
            if "derive" in due:  # whose rules go by the new names
                self._derivation.configure(new.plan)
            log.info("reloaded: %s", changes)
            return changes

    def _note_damage(self, fault: str) -> None:
        self._is_damaged = True
        self._rebuild(fault)

    def _accounts(self) -> list[Account]:
        return [each.account for each in self._forwarders.values()]

    def _now(self) -> int:
        return self._clock.stamp().at

    def _look_for_work(self) -> None:
        self._corrector.look_for_work()
        self._derivation.look_for_work()
        self._retention.look_for_work()
        self._filler.look_for_work()

    async def _run_intake(self, scope: trio.CancelScope) -> None:
        with scope:
            await supervise(self._intake.run, self._health["intake"], LOCAL_RETRY)

    def _start_core(self) -> None:
        crew, intake = self._crew, self._intake
        crew.assist("heartbeat", partial(self._monitor.keep_saving, intake))
        crew.start("heartbeat", self._monitor.run)
        crew.start("clock", intake.keeper.run)
        if self._store.missing_through or self._store.salvaging.postponed:
            crew.start("salvage", self._salvage)
        else:
            self._is_whole.set()
        crew.start("corrections", self._once_whole(self._corrector.run))
        crew.assist("derivation", self._once_whole(self._derive))
        crew.assist("summaries", self._once_whole(self._filler.run))
        crew.start("control", partial(control.serve, self.config.store_path, self._answer))

    def _once_whole(self, run: Actor) -> Actor:
        """For what would draw wrong conclusions from half of the records."""

        async def wait_and_run(health: Health) -> None:
            await self._is_whole.wait()
            await run(health)

        return wait_and_run

    async def _salvage(self, health: Health) -> None:
        from waystation.salvage.actor import finish_salvage  # seldom needed

        def announce() -> None:
            self._is_whole.set()
            self._intake.announce_commit()

        store, worker = self._store, self._worker
        await finish_salvage(store, worker, lambda: self.config.upstream_rules, announce, health)

    async def _start(self, parts: Collection[str]) -> None:
        config, crew = self.config, self._crew
        for name in config.upstreams:
            if f"upstreams.{name}" in parts:
                self._forwarders[name] = await self._worker.run(self._make_forwarder, name)
        for name, (_, rules) in config.upstreams.items():
            forwarder = self._forwarders[name]
            forwarder.gate.primary = self._forwarders.get(rules.standby_for or "")
            if (part := f"upstreams.{name}") in parts:
                crew.start(part, forwarder.run, UPSTREAM_RETRY)
                crew.assist(part, forwarder.account.keep_saving)
        for name, source in config.sources.items():
            if (part := f"sources.{name}") in parts:
                self._start_source(part, name, source)
                if channel := getattr(source, "heartbeats", None):
                    self._start_source(part, f"{name}.heartbeats", channel)
        if "retention" in parts:
            crew.start("retention", self._once_whole(self._retention.run), UPSTREAM_RETRY)
        if config.web and "web" in parts:
            crew.start("web", partial(config.web.run, lambda: self.config, self._health))
        self._in_force = config.signatures

    def _start_source(self, part: str, name: str, source: Source) -> None:
        ear = self._ears[name] = self._health[f"sources.{name}"]
        ear.on_change = self._monitor.ear_changed
        self._crew.start(ear.name, partial(source.run, self._intake.inlet(name)), part=part)

    def _make_forwarder(self, name: str) -> Forwarder:
        """It reads its progress from the store."""
        config, store, intake = self.config, self._store, self._intake
        inlet = intake.inlet(f"upstreams.{name}")
        sender = Sender(config.id, config.site, store.id, name, intake.keeper, inlet)
        return Forwarder(*config.upstreams[name], sender, store, self._worker, intake, self._pulse)

    async def _stop(self, parts: Collection[str]) -> None:
        self._in_force = {n: each for n, each in self._in_force.items() if n not in parts}
        await self._crew.stop(*parts)
        for name in [name for name, ear in self._ears.items() if ear.name not in self._health]:
            del self._ears[name]
        for name in [name for name in self._forwarders if f"upstreams.{name}" in parts]:
            with suppress(LinkError):  # at worst, some records are sent again
                await self._forwarders[name].account.save(is_last=True)
            del self._forwarders[name]

    async def _derive(self, health: Health) -> None:
        await self._intake.register_devices()
        await self._derivation.run(health)

    async def _pulse(self, account: Account) -> Pulse:
        states = {name: health.status.state for name, health in self._health.items()}
        failing = {name: state for name, state in states.items() if state in ("down", "crashed")}
        unsaved, stamp = self._intake.admission.unsaved_losses, self._clock.stamp()
        return await self._worker.run(take_pulse, self._store, account, stamp, failing, unsaved)

    async def _answer(self, request: control.Request) -> object:
        intake = self._intake
        match request:
            case control.AskStatus():
                for account in self._accounts():
                    with suppress(LinkError):
                        await account.save_verdicts()  # commands read those from the store
                return control.LiveStatus(
                    {name: health.status for name, health in self._health.items()},
                    {name: each.progress for name, each in self._forwarders.items()},
                    self._clock.stamp(),
                    self._in_force,
                    intake.admission.unsaved_losses,
                )
            case control.AskLiveness():
                return self._monitor.sightings()
            case control.AskNearby():
                sources = self.config.sources.items()
                return {
                    name: each.nearby() for name, each in sources if isinstance(each, Surveying)
                }
            case control.Reload():
                request.insist_on(self.config.path)
                return await self.reload()
            case control.Redecode():
                return await intake.redecode(request.run)
            case control.Rebuild():
                self._rebuild(request.cause)
            case control.Import():
                await intake.admission.insist_on_room(request.arrivals)
                submission = await intake.inlet(IMPORT_SOURCE).submit(request.arrivals, hurry=True)
                return await submission.committed()
            case control.SendAgain():
                if request.upstream not in self._forwarders:
                    raise UserError("The running gateway has no such upstream. Reload it first.")
                return await self._forwarders[request.upstream].replay(request.times)
            case control.Vouch():
                await intake.keeper.vouch(request.at, "operator")
            case control.Curate() | control.Undo():
                number = await self._worker.run(curating.carry_out, self._store, request)
                self._corrector.look_for_work()
                return number
        return None
