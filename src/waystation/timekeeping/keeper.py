"""The actor that makes a change in our clock's trust count."""

import logging
from collections.abc import Awaitable, Callable
from typing import Final, NoReturn

import trio

from waystation.clock import Clock, ClockSpan, Voucher
from waystation.supervisor import Health
from waystation.times import SECOND, format_duration

log = logging.getLogger(__name__)

_KERNEL_POLL: Final = 10.0  # the kernel does not announce that it is synchronised
_FIXES_NEEDED: Final = 3
_FIXES_SPREAD: Final = 2 * SECOND
_FIX_JITTER: Final = SECOND


class Keeper:
    def __init__(self, clock: Clock, commit: Callable[[], Awaitable[object]]) -> None:
        """`commit` stores the present span, which starts the repair of those before it."""
        self.clock = clock
        self._commit = commit
        self._committed: ClockSpan | None = None
        self._changed = trio.Event()
        self._fixes: list[tuple[int, int]] = []  # the boot clock, and a fix's lead on it

    def hear(self, at: int, voucher: Voucher, within: int = 0) -> None:
        if self.clock.vouch(at, voucher, within):
            self._changed.set()

    async def vouch(self, at: int, voucher: Voucher, within: int = 0) -> None:
        """Returns once the repair, if one is needed, is under way."""
        self.hear(at, voucher, within)
        await self._note_span()

    def hear_fix(self, time: int, uptime: int) -> None:
        """GNSS fixes tell the time only if they keep pace with it, which a replay does not."""
        lead = time - uptime
        agreeing = [fix for fix in self._fixes if abs(fix[1] - lead) <= _FIX_JITTER]
        self._fixes = [*agreeing[:1], *agreeing[1:][-_FIXES_NEEDED:], (uptime, lead)]
        if len(self._fixes) >= _FIXES_NEEDED and uptime - self._fixes[0][0] >= _FIXES_SPREAD:
            now = self.clock.stamp()
            self.hear(now.uptime + max(each for _, each in self._fixes), "gnss")
            self._fixes = []

    async def run(self, health: Health) -> NoReturn:
        while True:
            span = await self._note_span()
            self._changed = trio.Event()
            if span != self.clock.stamp().span:
                continue
            health.up(f"trusted, by {span.voucher}" if span.trusted else "not vouched for yet")
            with trio.move_on_after(_KERNEL_POLL):
                await self._changed.wait()

    async def _note_span(self) -> ClockSpan:
        span = self.clock.stamp().span
        if span != self._committed:
            await self._commit()
            before, self._committed = self._committed, span
            if before is not None and (step := span.offset - before.offset):
                direction = "forward" if step > 0 else "back"
                log.warning("clock: went %s by %s", direction, format_duration(abs(step)))
            self._changed.set()
        return span
