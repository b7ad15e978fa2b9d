"""Runs store work off the event loop, one job at a time."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import apsw
import trio

from waystation.errors import LinkError
from waystation.store.database import DAMAGE, DAMAGED

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class Worker:
    def __init__(
        self, *, abandons: bool = False, on_damage: Callable[[str], None] = lambda _: None
    ) -> None:
        """If it `abandons`, a cancelled job runs on unawaited, as a server may never answer."""
        self._abandons, self._on_damage = abandons, on_damage
        self._turn = trio.CapacityLimiter(1)

    async def run(self, job: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """A job that has begun is finished, so cancellation never splits a transaction."""
        try:
            return await trio.to_thread.run_sync(
                job, *arguments, limiter=self._turn, abandon_on_cancel=self._abandons
            )
        except (apsw.Error, *DAMAGE) as error:
            if isinstance(error, DAMAGE):
                self._on_damage(DAMAGED)
            raise LinkError(f"the store failed: {error}") from None
