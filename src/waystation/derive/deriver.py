"""The actor that keeps one lane's results up to date, without crowding out the intake."""

import math
from collections.abc import Callable
from typing import Final, NoReturn

import trio

from waystation.derive.engine import Engine
from waystation.derive.plan import Lane
from waystation.store.worker import Worker
from waystation.supervisor import Health
from waystation.times import SECOND

# The least and the most seconds between passes. A pass rewrites every open window that it touches,
# so waiting spares the card.
_PAUSES: Final = {Lane.ALARMS: (0.1, 2.0), Lane.HISTORY: (2.0, 30.0)}
_PAUSE_PER_SECOND_OF_WORK: Final = 10
_YIELD_PER_SECOND_OF_WORK: Final = 3  # while records pour in
_POURING: Final = 200  # records during one step
_BETWEEN_LOOKS: Final = 0.1
_LOOK_AT_CLOCK: Final = 60.0  # as it can step


class Deriver:
    def __init__(
        self,
        engine: Engine,
        lane: Lane,
        worker: Worker,
        now: Callable[[], int],
        announce: Callable[[], None],
    ) -> None:
        """`announce` is called after each commit."""
        self._engine, self._lane, self._worker = engine, lane, worker
        self._now, self._announce = now, announce
        self._wanted = trio.Event()

    def look_for_work(self) -> None:
        self._wanted.set()

    async def run(self, health: Health) -> NoReturn:
        engine, lane, (shortest, longest) = self._engine, self._lane, _PAUSES[self._lane]
        while True:
            self._wanted, seconds = trio.Event(), 0.0
            while await self._worker.run(engine.collect, lane, self._now()):
                pass
            while (spent := await self._step()) is not None:
                seconds += spent
                health.worked()
            health.up("following the records")
            pause = min(max(seconds * _PAUSE_PER_SECOND_OF_WORK, shortest), longest)
            await trio.sleep(pause if seconds else _BETWEEN_LOOKS)
            due = await self._worker.run(engine.next_due, lane)
            wait = math.inf if due is None else min((due - self._now()) / SECOND, _LOOK_AT_CLOCK)
            with trio.move_on_after(max(wait, 0)):
                await self._wanted.wait()

    async def _step(self) -> float | None:
        """The seconds that it took, if there was work."""
        engine = self._engine
        began = trio.current_time()
        if not await self._worker.run(engine.work, self._lane, self._now()):
            return None
        self._announce()
        seconds = trio.current_time() - began
        if engine.arrived > _POURING and self._lane == Lane.HISTORY:
            await trio.sleep(seconds * _YIELD_PER_SECOND_OF_WORK)
        return seconds
