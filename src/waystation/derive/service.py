"""Deriving in a running daemon, and in a command that writes while none runs."""

from collections.abc import Callable
from functools import partial
from typing import Final, NoReturn

import trio

from waystation.config.policies import TimeRules
from waystation.derive.deriver import Deriver
from waystation.derive.engine import Engine
from waystation.derive.plan import Lane, Plan
from waystation.store.base import Store
from waystation.store.worker import Worker
from waystation.supervisor import Health, supervise
from waystation.timekeeping.jobs import take_step

_RETRY: Final = 30.0


class Derivation:
    def __init__(
        self,
        store: Store,
        worker: Worker,
        plan: Plan,
        now: Callable[[], int],
        announce: Callable[[], None],
    ) -> None:
        """`announce` is called after each commit."""
        self.engine = Engine(store, plan)
        self.health = {lane: Health(f"derive.{lane.name.lower()}") for lane in Lane}
        self._store, self._worker, self._plan, self._now = store, worker, plan, now
        self._derivers = {lane: Deriver(self.engine, lane, worker, now, announce) for lane in Lane}
        self._running = trio.CancelScope()

    def look_for_work(self) -> None:
        """Call it after a commit."""
        for deriver in self._derivers.values():
            deriver.look_for_work()

    def configure(self, plan: Plan) -> None:
        self._plan = plan
        self._running.cancel()

    async def run(self, health: Health) -> NoReturn:
        while True:
            with trio.CancelScope() as self._running:
                plan = self._plan
                await self._worker.run(self.engine.adopt, plan, self._now())
                async with trio.open_nursery() as nursery:
                    for lane in plan.lanes:
                        nursery.start_soon(
                            supervise, self._derivers[lane].run, self.health[lane], _RETRY
                        )
                    if plan.alarms is not None:
                        worked = self._derivers[Lane.ALARMS].worked
                        notify = partial(plan.alarms.notify, self._store, self._worker, self._now)
                        nursery.start_soon(notify, worked)
                    await trio.sleep_forever()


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
