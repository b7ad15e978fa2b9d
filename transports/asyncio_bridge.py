"""Runs asyncio libraries for trio actors, on one loop in one thread for the life of the process.

bleak ties its D-Bus connection to the first loop that it sees. With a thread of its own, a
blocking call in such a library cannot freeze trio.
"""

import asyncio
import atexit
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any, Final, Generic, TypeVar, TypeVarTuple

import trio
from anyio.from_thread import start_blocking_portal

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

CLEANUP_TIME: Final = 0.75


@cache
def _loop() -> asyncio.AbstractEventLoop:
    stack = ExitStack()
    atexit.register(stack.close)
    portal = stack.enter_context(start_blocking_portal("asyncio"))
    return portal.call(asyncio.get_running_loop)


async def run(job: Callable[[*Ts], Coroutine[Any, Any, T]], *arguments: *Ts) -> T:
    """The job's result or exception.

    Cancelling the caller cancels the job once, so that it can still await its clean-up. After
    `CLEANUP_TIME` it is cancelled again and left behind.
    """
    await trio.lowlevel.checkpoint_if_cancelled()
    loop, done = _loop(), trio.Event()
    finish = on_trio(done.set)
    task: asyncio.Task[T]

    def start() -> None:
        nonlocal task
        # Not the portal's own task: anyio would cancel every await of the clean-up too.
        task = loop.create_task(job(*arguments))
        task.add_done_callback(report)

    def report(ended: asyncio.Task[T]) -> None:
        if not ended.cancelled():
            ended.exception()  # or asyncio logs the failure of a job that nobody waits for
        finish()

    def cancel() -> None:
        task.cancel()
        loop.call_later(CLEANUP_TIME, task.cancel)

    loop.call_soon_threadsafe(start)
    try:
        await done.wait()
    except BaseException:
        loop.call_soon_threadsafe(cancel)
        with trio.move_on_after(CLEANUP_TIME, shield=True):
            await done.wait()
        raise
    return task.result()


def on_trio(function: Callable[[*Ts], object]) -> Callable[[*Ts], None]:
    """A callback for the asyncio side that has trio call `function`, which must not raise."""
    token = trio.lowlevel.current_trio_token()

    def callback(*arguments: *Ts) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(function, *arguments)

    return callback


class Mailbox(Generic[T]):
    """Carries items from asyncio callbacks, which cannot wait, to one trio task."""

    def __init__(self, limit: int) -> None:
        self._dropped = self._reported = 0  # each written by one side only
        self._limit = limit
        self._items: deque[T] = deque()
        self._closed = False
        self._waiting = trio.lowlevel.ParkingLot()
        self._wake = on_trio(self._waiting.unpark_all)

    def put(self, item: T) -> bool:
        """On the asyncio side. It refuses items once closed, and counts those that find it full."""
        if self._closed:
            return False
        if len(self._items) >= self._limit:
            self._dropped += 1
            return False
        self._items.append(item)
        if len(self._items) == 1:
            self._wake()
        return True

    def close(self) -> None:
        """On either side. What it holds can still be taken."""
        self._closed = True
        self._wake()

    async def take(self, most: int) -> list[T]:
        """The oldest items. There are none only once it is closed."""
        await trio.lowlevel.checkpoint()
        while not (self._closed or self._items):
            await self._waiting.park()
        return [self._items.popleft() for _ in range(min(most, len(self._items)))]

    def take_dropped(self) -> int:
        """How many were dropped since this was last asked."""
        dropped = self._dropped - self._reported
        self._reported += dropped
        return dropped
