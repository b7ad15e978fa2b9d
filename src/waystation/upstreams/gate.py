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

PAGE_OVERHEAD: Final = 1000  # bytes
ONLY_FOR_EVENTS: Final = "keeps the rest of its budget for events"
USED_UP: Final = "has used up its budget"
# Our clock can step and reserves shrink, so a verdict that rests on them is never held for longer.
_LOOK_AGAIN: Final = 60.0
_WORTH_SENDING: Final = 0.01  # of the smallest budget; less would go on headers
_HEARTBEAT_SHARE: Final = 0.1
_HEARTBEAT_COST: Final = 500
_FIRST_HANDSHAKE: Final = 8000
# Of a budget, for connecting: with an urgent record waiting, and without.
_CONNECTING_SHARES: Final = {True: 0.75, False: 0.25}
_FREE_ATTEMPTS: Final = 3


class Primary(Protocol):
    """An upstream for which another stands by."""

    failing_since: float | None

    @property
    def progress(self) -> Progress: ...


class Verdict(Struct):
    rank: Rank | None  # the least valuable that may go
    holds_for: float
    reason: str = ""
    available: float = math.inf  # bytes
    is_by_schedule: bool = False  # it is closed whatever the state of the link


class Gate:
    def __init__(self, rules: Rules, account: Account, clock: Clock) -> None:
        self.primary: Primary | None = None
        self._rules, self._account, self._clock = rules, account, clock
        self.handshake = _FIRST_HANDSHAKE
        self._paid_off_at = dict.fromkeys(_CONNECTING_SHARES, -math.inf)

    @property
    def heartbeat(self) -> int | None:
        """The interval, made longer if the budget cannot bear it."""
        spacing = self._account.budget.spacing(_HEARTBEAT_COST, _HEARTBEAT_SHARE)
        return self._rules.heartbeat and max(self._rules.heartbeat, round(spacing) * SECOND)

    def before_connecting(self, *, is_urgent: bool) -> Verdict:
        verdict = self.verdict(self.handshake)
        wait = self._paid_off_at[is_urgent] - trio.current_time()
        if verdict.rank is None:
            return verdict
        if wait > 0:
            return Verdict(None, wait, "waits to connect again, as that uses up its budget")
        if self._account.budget.available(Rank.POSITIONS) < self.handshake and not is_urgent:
            return Verdict(None, _LOOK_AGAIN, ONLY_FOR_EVENTS)
        return verdict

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
                return Verdict(None, holds_for, "waits for its next window", is_by_schedule=True)
        if not rules.limits:
            return Verdict(rank, holds_for)
        self._account.read_meter()
        worth = max(min(each.size for each in rules.limits) * _WORTH_SENDING, 2 * PAGE_OVERHEAD)
        for each in sorted(Rank, reverse=True):
            available = budget.available(each) - promised
            if each <= rank and available >= (2 * PAGE_OVERHEAD if each == Rank.URGENT else worth):
                return Verdict(each, holds_for, available=available - PAGE_OVERHEAD)
        return Verdict(None, holds_for, USED_UP, is_by_schedule=True)

    def attempted(self, cost: int, began: float) -> None:
        """Connecting has cost this much. A few attempts in a row need not wait for it."""
        self._account.read_meter()
        for is_urgent, share in _CONNECTING_SHARES.items():
            spacing = self._account.budget.spacing(cost, share)
            earliest = began - _FREE_ATTEMPTS * spacing
            self._paid_off_at[is_urgent] = max(self._paid_off_at[is_urgent], earliest) + spacing
