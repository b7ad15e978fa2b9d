"""Keeps each actor running, whatever happens to the others."""

import gc
import logging
import math
import random
from collections.abc import Awaitable, Callable
from typing import Final, NoReturn, TypeAlias

import trio
from msgspec import Struct
from msgspec.structs import replace

from waystation import times
from waystation.errors import BusyError, Cause, LinkError, RefusedError, leaves

log = logging.getLogger(__name__)

FIRST_DELAY: Final = 0.5
# A run this long counts as a success, even with nothing to do.
STEADY_AFTER: Final = 120.0
LONGEST_DELAY_AFTER_CRASH: Final = 60.0
REFUSAL_PATIENCE: Final = 15  # times the usual longest delay
LONGEST_ASKED_DELAY: Final = 6 * 3600.0
_LITTER: Final = 10_000  # objects made since the last collection, and not freed


class ActorStatus(Struct):
    state: str  # starting, up, resting, down or crashed
    since: int
    detail: str = ""
    restarts: int = 0
    cause: Cause | None = None  # of its being down
    heard_at: int | None = None  # for a source that hears more than it stores


class Health:
    """How one actor is doing. Only changes are logged, so an outage costs one line."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.status = ActorStatus("starting", times.now())
        self.has_worked = False
        # On trio's clock, for judging whether a device's silence is its own.
        self.up_since: float | None = None
        self.heard_at: float | None = None
        self.deaf_at = math.inf
        self.on_change: Callable[[], None] = lambda: None
        # Returns when there is reason to cut the wait after a failure short.
        self.until_wanted: Callable[[], Awaitable[object]] = trio.sleep_forever

    def heard(self, deaf_after: float = math.inf) -> None:
        """For a source that can go deaf without an error: note that it hears something."""
        now = trio.current_time()
        if self.up_since is not None and now > self.deaf_at:
            self.up_since = now
        self.heard_at, self.deaf_at = now, now + deaf_after
        self.status.heard_at = times.now()

    def up(self, detail: str) -> None:
        if self._change("up", detail):
            log.info("%s: %s", self.name, detail)

    def resting(self, detail: str) -> None:
        """It is idle on purpose."""
        if self._change("resting", detail):
            log.info("%s: %s", self.name, detail)

    def stopped(self) -> None:
        self._change("resting", "stopped")

    def progress(self, detail: str) -> None:
        """Show a passing detail in `status`, without a line in the log."""
        self.status.detail = detail

    def worked(self) -> None:
        """Note real work done. Merely connecting must not reset the back-off."""
        self.has_worked = True

    def failed(self, error: Exception) -> None:
        self.status.restarts += 1
        faults = [leaf for leaf in leaves(error) if not isinstance(leaf, LinkError)]
        if faults:
            if self._change("crashed", type(faults[0]).__name__):
                log.error("%s: crashed, and will be restarted", self.name, exc_info=error)
        elif self._change("down", str(next(leaves(error)))):
            log.warning("%s: %s; will keep trying", self.name, self.status.detail)
        self.status.cause = getattr(next(leaves(error)), "cause", None)

    def _change(self, state: str, detail: str) -> bool:
        if (state, detail) == (self.status.state, self.status.detail):
            return False
        since = self.status.since if state == self.status.state else times.now()
        self.status = replace(self.status, state=state, since=since, detail=detail, cause=None)
        if (state == "up") != (self.up_since is not None):
            self.up_since = trio.current_time() if state == "up" else None
            self.on_change()
        return True


class Roster(dict[str, Health]):
    """The actors that `status` shows. Asking for one enters it."""

    def __missing__(self, name: str) -> Health:
        return self.setdefault(name, Health(name))


Actor: TypeAlias = Callable[[Health], Awaitable[object]]


async def supervise(run: Actor, health: Health, longest_delay: float) -> NoReturn:
    delay = FIRST_DELAY
    while True:
        began, limit, asked = trio.current_time(), longest_delay, 0.0
        health.has_worked = False
        try:
            await run(health)
        except Exception as error:
            health.failed(error)
            asked = max(
                leaf.seconds if isinstance(leaf, BusyError) else 0 for leaf in leaves(error)
            )
            if health.status.state == "crashed":
                limit = LONGEST_DELAY_AFTER_CRASH
            elif any(isinstance(leaf, RefusedError) for leaf in leaves(error)):
                limit *= REFUSAL_PATIENCE
        # Failures leave cycles, and a daemon's own collections are rare and seldom full ones.
        if gc.get_count()[0] > _LITTER:
            gc.collect()
        if health.has_worked or trio.current_time() - began > STEADY_AFTER:
            delay = FIRST_DELAY
        delay = min(delay, limit)
        # Jitter keeps a fleet from returning to a restarted server all at once.
        with trio.move_on_after(
            max(delay * random.uniform(0.75, 1), min(asked, LONGEST_ASKED_DELAY))
        ):
            await (trio.sleep_forever() if asked else health.until_wanted())
        delay *= 2
