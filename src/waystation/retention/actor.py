"""The actor that starts each pass of retention, and takes turns with everything else."""

from collections.abc import Callable, Collection
from typing import Final, NoReturn

import trio

from waystation.clock import Clock
from waystation.retention.sweeping import Sweeper
from waystation.store.worker import Worker
from waystation.supervisor import Health
from waystation.times import SECOND
from waystation.upstreams.account import Account

_PAUSE: Final = 1.0  # seconds between looks at the store's size, while it is written to
_LONGEST_PAUSE: Final = 60.0  # while passes bring no relief
_STUCK: Final = "short of space, and what is left is not delivered yet"


class Retention:
    def __init__(
        self,
        sweeper: Sweeper,
        worker: Worker,
        clock: Clock,
        accounts: Callable[[], Collection[Account]],
        announce: Callable[[], None],
    ) -> None:
        """`announce` is called after each pass, which may have revised results."""
        self._sweeper, self._worker, self._clock = sweeper, worker, clock
        self._accounts, self._announce = accounts, announce
        self._wanted = trio.Event()

    def look_for_work(self) -> None:
        """Call it after a commit."""
        self._wanted.set()

    async def run(self, health: Health) -> NoReturn:
        sweeper, worker, pause = self._sweeper, self._worker, _PAUSE
        health.up("keeping watch")
        while True:
            await self._sweep()
            health.worked()
            is_stuck = await worker.run(sweeper.is_short_of_space)
            health.up(_STUCK if is_stuck else "keeping watch")
            pause = min(pause * 2, _LONGEST_PAUSE) if is_stuck else _PAUSE
            await trio.sleep(pause)
            with trio.move_on_after(sweeper.rules.interval / SECOND):
                while not await worker.run(sweeper.is_due, self._clock.stamp()):
                    await self._wanted.wait()
                    self._wanted = trio.Event()
                    await trio.sleep(_PAUSE)

    async def _sweep(self) -> None:
        for account in self._accounts():
            # What was filtered, or left to a primary, is saved no sooner.
            await account.try_saving()
        steps = self._sweeper.sweep(self._clock.stamp())
        while await self._worker.run(lambda: next(steps, False) is None):
            pass
        self._announce()
