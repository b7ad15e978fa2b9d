"""Runs dialogues with an Iridium modem over its port."""

from collections.abc import Callable
from typing import TypeVar, cast

import trio

from waystation.transports.satellite.dialogue import Dialogue
from waystation.transports.satellite.replies import Reply, ReplyReader, Request
from waystation.transports.serial.port import Line

T = TypeVar("T")


class Modem:
    """One task at a time may use it. Only `wait_for_ring` can be cancelled without harm."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self._reader = ReplyReader()

    async def run(self, dialogue: Dialogue[T]) -> T:
        try:
            request = next(dialogue)
            while True:
                request = dialogue.send(await self._exchange(request))
        except StopIteration as end:
            return cast(T, end.value)

    async def wait_for_ring(self, seconds: float) -> bool:
        """Whether a ring alert has come since the last call, or comes within this time."""
        await self._listen(seconds, lambda: self._reader.rang)
        rang, self._reader.rang = self._reader.rang, False
        return rang

    async def _exchange(self, request: Request) -> Reply:
        reply = self._reader.expect(request)
        if request.data:
            await self._line.send(request.data)
        await self._listen(request.timeout, lambda: reply.final is not None)
        if reply.final is None:
            self._reader.give_up()
        return reply

    async def _listen(self, seconds: float, is_done: Callable[[], bool]) -> None:
        deadline = trio.current_time() + seconds
        self._reader.feed(b"")
        while not is_done():
            self._reader.feed(await self._line.receive(deadline - trio.current_time()))
            if trio.current_time() >= deadline:
                return
