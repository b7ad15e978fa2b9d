"""Deriving in a running daemon, and in a command that writes while none runs."""

from collections.abc import Callable
from typing import Final

import trio

from waystation.config.policies import TimeRules
from waystation.crew import Crew, compare
from waystation.derive.deriver import Deriver
from waystation.derive.engine import Engine
from waystation.derive.plan import Lane, Plan
from waystation.store.base import Store
from waystation.store.filling import fill_all
from waystation.store.worker import Worker
from waystation.supervisor import Actor, Health, Roster
from waystation.timekeeping.jobs import take_step

_RETRY: Final = 15.0


class Derivation:
    def __init__(
        self,
        store: Store,
        worker: Worker,
        plan: Plan,
        now: Callable[[], int],
        announce: Callable[[], None],
        roster: Roster,
    ) -> None:
        """`announce` is called after each commit."""
        self.engine = engine = Engine(store, plan)
        self._store, self._worker, self._plan, self._now = store, worker, plan, now
        self._announce, self._roster = announce, roster
        self._derivers = {
            lane: Deriver(engine, lane, worker, now, self.announce_commit) for lane in Lane
        }
        self._replanned = trio.Event()
        self._next_commit = trio.Event()

    def look_for_work(self) -> None:
        """Call it after a commit."""
        for deriver in self._derivers.values():
            deriver.look_for_work()

    def announce_commit(self) -> None:
        """Call it after a commit in which the engine may have worked."""
        self._announce()
        self._next_commit.set()
        self._next_commit = trio.Event()

    def configure(self, plan: Plan) -> None:
        self._plan = plan
        self._replanned.set()

    async def run(self, health: Health) -> None:
        in_force: dict[str, object] = {}
        async with trio.open_nursery() as nursery:
            crew = Crew(nursery, self._roster)
            while True:
                plan, self._replanned = self._plan, trio.Event()
                actors, alarms = self._actors(plan), plan.alarms
                wanted = dict.fromkeys(actors) | (alarms.channel_signatures if alarms else {})
                changes, in_force = compare(in_force, wanted), {**wanted}
                await crew.stop(*changes.changed, *changes.stopped)
                await self._worker.run(self.engine.adopt, plan, self._now())
                for name in (*changes.started, *changes.changed):
                    crew.start(name, actors[name], _RETRY)
                self.look_for_work()
                self.announce_commit()
                await self._replanned.wait()

    def _actors(self, plan: Plan) -> dict[str, Actor]:
        actors: dict[str, Actor] = {
            f"derive.{lane.name.lower()}": self._derivers[lane].run for lane in plan.lanes
        }
        if plan.alarms is not None:
            actors |= plan.alarms.notifiers(
                self._store, self._worker, self._now, lambda: self._next_commit, self._announce
            )
        return actors


def settle(
    store: Store,
    rules: TimeRules,
    plan: Plan,
    now: int,
    report: Callable[[int], None] = lambda _: None,
) -> None:
    """Do all that a daemon would do in the background. `report` hears what is left to correct."""
    while take_step(store, rules):
        report(store.corrections.remaining())
    engine = Engine(store, plan)
    engine.adopt(plan, now)
    engine.catch_up(now)
    fill_all(store)
