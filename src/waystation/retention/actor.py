"""The actor that starts each pass of retention, and takes turns with everything else."""

from collections.abc import Callable, Collection
from typing import Final, NoReturn

import trio

from waystation.clock import Clock
from waystation.retention.sweeping import Sweeper
from waystation.store.space import Pressure
from waystation.store.worker import Worker
from waystation.supervisor import Health
from waystation.times import SECOND
from waystation.upstreams.account import Account

_PAUSE: Final = 1.0  # seconds between looks at the store's size, while it is written to
_LONGEST_PAUSE: Final = 60.0  # while passes bring no relief
_LONGEST_PAUSE_WHEN_FULL: Final = 5.0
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
        self._pressure = Pressure.NONE  # after the latest pass
        self._pause = trio.CancelScope()

    def look_for_work(self) -> None:
        """Call it after a commit."""
        self._wanted.set()

    def feel(self, pressure: Pressure) -> None:
        if pressure > self._pressure:
            self._pause.cancel()

    async def run(self, health: Health) -> NoReturn:
        sweeper, worker, pause = self._sweeper, self._worker, _PAUSE
        health.up("keeping watch")
        while True:
            self._pause, self._pressure = trio.CancelScope(), Pressure.NO_ROOM
            await self._sweep()
            health.worked()
            is_stuck = await worker.run(sweeper.is_short_of_space)
            self._pressure = await worker.run(sweeper.pressure)
            health.up(_STUCK if is_stuck else "keeping watch")
            longest = (
                _LONGEST_PAUSE_WHEN_FULL if self._pressure >= Pressure.FULL else _LONGEST_PAUSE
            )
            pause = min(pause * 2, longest) if is_stuck else _PAUSE
            with self._pause, trio.move_on_after(pause + sweeper.rules.interval / SECOND):
                await trio.sleep(pause)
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
