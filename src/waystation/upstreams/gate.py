"""Whether an upstream may be used now, and for what: its windows, budgets and standby."""

import math
from typing import Final, Protocol

import trio
from msgspec import Struct

from waystation.clock import Clock
from waystation.store.progress import Progress
from waystation.times import SECOND
from waystation.upstreams.account import Account
from waystation.upstreams.budget import Rank
from waystation.upstreams.rules import Rules

# Our clock can step and reserves shrink, so a verdict that rests on them is never held for longer.
_LOOK_AGAIN: Final = 60.0
_PAGE_OVERHEAD: Final = 1000
_WORTH_SENDING: Final = 0.01  # of the smallest budget; less would go on headers
_HEARTBEAT_SHARE: Final = 0.1
_HEARTBEAT_COST: Final = 500
_FAILURE_SHARE: Final = 0.25
_FREE_FAILURES: Final = 2
_FIRST_HANDSHAKE: Final = 8000
_DECAY: Final = 0.75


class Primary(Protocol):
    """An upstream for which another stands by."""

    failing_since: float | None

    @property
    def progress(self) -> Progress: ...


class Verdict(Struct):
    rank: Rank | None  # the least valuable that may go
    holds_for: float
    reason: str = ""
    weight: float = math.inf  # that a page may have


class Gate:
    def __init__(self, rules: Rules, account: Account, clock: Clock) -> None:
        self.primary: Primary | None = None
        self._rules, self._account, self._clock = rules, account, clock
        self._handshake = _FIRST_HANDSHAKE
        self._failures, self._not_before = 0, -math.inf
        # What pages have lately cost, beginning with a guess that suits the wordiest format.
        self._bytes, self._weight, self._metered = 6400.0, 100.0, 0

    @property
    def heartbeat(self) -> int | None:
        """The interval, made longer if the budget cannot bear it."""
        spacing = self._account.budget.spacing(_HEARTBEAT_COST, _HEARTBEAT_SHARE)
        return self._rules.heartbeat and max(self._rules.heartbeat, round(spacing) * SECOND)

    def cost(self, weight: float) -> float:
        """A guess at the bytes that pages of this weight take."""
        return weight * max(self._bytes / self._weight, 1) + _PAGE_OVERHEAD

    def before_connecting(self) -> Verdict:
        if (wait := self._not_before - trio.current_time()) > 0:
            return Verdict(None, wait, "waits to try again, as failures use up its budget")
        return self.verdict(self._handshake)

    def verdict(self, promised: float) -> Verdict:
        """`promised` are bytes that will be spent before another page is."""
        rules, budget = self._rules, self._account.budget
        if self.primary is not None:
            self._account.follow(self.primary.progress)
            since, now = self.primary.failing_since, trio.current_time()
            wait = rules.standby_after / SECOND - (0 if since is None else now - since)
            if since is None or wait > 0:
                return Verdict(None, max(wait, 1), f"stands by for {rules.standby_for}")
        is_timed = self.primary or rules.hours or rules.limits
        rank, holds_for = Rank.BACKLOG, _LOOK_AGAIN if is_timed else math.inf
        if rules.hours and (wait := rules.hours.opens_in(self._clock.stamp().at)):
            rank, holds_for = Rank.URGENT, min(wait, holds_for)
            if not rules.events_any_time:
                return Verdict(None, holds_for, "waits for its next window")
        if not rules.limits:
            return Verdict(rank, holds_for)
        self._account.read_meter()
        worth = max(min(each.size for each in rules.limits) * _WORTH_SENDING, 2 * _PAGE_OVERHEAD)
        for each in sorted(Rank, reverse=True):
            available = budget.available(each) - promised
            if each <= rank and available >= (2 * _PAGE_OVERHEAD if each == Rank.URGENT else worth):
                # Half, as the next page may compress worse than the last.
                weight = (available - _PAGE_OVERHEAD) / 2 / (self.cost(1) - _PAGE_OVERHEAD)
                return Verdict(each, holds_for, weight=weight)
        return Verdict(None, holds_for, "has used up its budget")

    async def connecting(self) -> None:
        await self._account.prepay(self._handshake)
        self._metered = self._account.meter.total

    def connected(self) -> None:
        self._handshake = self._take_reading()

    def answered(self, weight: int) -> None:
        self._failures = 0
        self._bytes = self._bytes * _DECAY + self._take_reading()
        self._weight = self._weight * _DECAY + weight

    def failed(self, cost: int) -> None:
        self._failures += 1
        if self._failures > _FREE_FAILURES:
            spacing = self._account.budget.spacing(cost, _FAILURE_SHARE)
            self._not_before = trio.current_time() + spacing

    def _take_reading(self) -> int:
        before, self._metered = self._metered, self._account.meter.total
        return self._metered - before
