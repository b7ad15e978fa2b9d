"""Runs store work off the event loop, one job at a time."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import apsw
import trio

from waystation.errors import LinkError

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class Worker:
    def __init__(self, *, abandons: bool = False) -> None:
        """If it `abandons`, a cancelled job runs on unawaited, as a server may never answer."""
        self._abandons = abandons
        self._turn = trio.CapacityLimiter(1)

    async def run(self, job: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """A job that has begun is finished, so cancellation never splits a transaction."""
        try:
            return await trio.to_thread.run_sync(
                job, *arguments, limiter=self._turn, abandon_on_cancel=self._abandons
            )
        except apsw.Error as error:
            raise LinkError(f"the store failed: {error}") from None
