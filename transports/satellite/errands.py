"""Handing an upstream's message to the source that holds the modem's port."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

import trio
from msgspec import Struct, field

from waystation.errors import LinkError
from waystation.transports.satellite.dialogue import SESSION_LIMIT
from waystation.transports.satellite.outcomes import Session
from waystation.transports.satellite.station import Bill

_PATIENCE: Final = 2.0 * SESSION_LIMIT


class Errand(Struct, eq=False):
    payload: bytes
    bill: Bill
    session: Session = field(default_factory=Session)  # of unknown outcome, until it is known
    done: trio.Event = field(default_factory=trio.Event)


class Errands:
    """The source runs them, so an upstream that gives up never leaves a dialogue half done."""

    def __init__(self) -> None:
        self.waiting: list[Errand] = []  # at most one for each upstream
        self._idle: trio.CancelScope | None = None

    async def ask(self, payload: bytes, bill: Bill) -> Session:
        self.waiting.append(errand := Errand(payload, bill))
        if self._idle is not None:
            self._idle.cancel()
        try:
            with trio.move_on_after(_PATIENCE):
                await errand.done.wait()
        finally:
            if was_ignored := errand in self.waiting:
                self.waiting.remove(errand)
        if was_ignored:
            raise LinkError("the source that shares the modem cannot reach it")
        await errand.done.wait()
        return errand.session

    @contextmanager
    def until_asked(self) -> Iterator[None]:
        with trio.CancelScope() as self._idle:
            if self.waiting:
                self._idle.cancel()
            yield

    @contextmanager
    def take(self) -> Iterator[Errand]:
        errand = self.waiting.pop(0)
        try:
            yield errand
        finally:
            errand.done.set()
