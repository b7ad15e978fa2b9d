"""Byte budgets, of which each rank of record must leave a share for the more valuable."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from enum import IntEnum
from typing import Final

from msgspec import Struct

from waystation.clock import Clock
from waystation.store.progress import Spent
from waystation.times import DAY, SECOND, from_datetime


class Rank(IntEnum):
    URGENT = 0  # heartbeats, events and changes of liveness
    POSITIONS = 1  # each device's newest
    LIVE = 2
    BACKLOG = 3


# The share of a budget that each rank leaves alone. It shrinks to nothing by the period's end.
_RESERVES: Final = {Rank.URGENT: 0.0, Rank.POSITIONS: 0.15, Rank.LIVE: 0.3, Rank.BACKLOG: 0.6}


class Limit(Struct, frozen=True):
    size: int
    first_day: int | None = None  # of its month; without one it is a day's

    @property
    def name(self) -> str:
        return "daily" if self.first_day is None else "monthly"

    def period(self, now: int) -> tuple[int, int]:
        if self.first_day is None:
            return now - now % DAY, now - now % DAY + DAY
        today = datetime.fromtimestamp(now // SECOND, UTC)
        month = today.year * 12 + today.month - 1 - (today.day < self.first_day)
        start, end = (
            datetime(each // 12, each % 12 + 1, self.first_day, tzinfo=UTC)
            for each in (month, month + 1)
        )
        return from_datetime(start), from_datetime(end)


class Calendar:
    """A clock that nothing vouches for must not renew a budget, so uptime then stands in."""

    def __init__(self, clock: Clock, last_known: int) -> None:
        self._clock = clock
        self._offset = max(last_known, clock.floor) - clock.stamp().uptime

    def now(self) -> int:
        stamp = self._clock.stamp()
        return stamp.at if stamp.span.trusted else stamp.uptime + self._offset


class Budget:
    def __init__(self, limits: Sequence[Limit], spent: Mapping[str, Spent]) -> None:
        self.limits = limits
        self.spent = {each.name: spent.get(each.name, Spent(0, 0, 0)) for each in limits}

    def charge(self, count: int, now: int) -> None:
        """A clock that goes back frees nothing."""
        for limit in self.limits:
            start, before = limit.period(now)[0], self.spent[limit.name]
            carried = 0 if start > before.period else before.count
            self.spent[limit.name] = Spent(start, carried + count, now)

    def available(self, rank: Rank) -> float:
        """As of the latest charge."""
        return min((self._available(each, rank) for each in self.limits), default=math.inf)

    def spacing(self, cost: int, share: float) -> float:
        """The seconds between things of this cost that keep them to a share of every budget."""
        return max((self._spacing(each, cost, share) for each in self.limits), default=0.0)

    def _spacing(self, limit: Limit, cost: int, share: float) -> float:
        spent = self.spent[limit.name]
        start, end = limit.period(spent.at)
        rate = min(limit.size / (end - start), max(limit.size - spent.count, 1) / (end - spent.at))
        return min(cost / (share * rate), end - spent.at) / SECOND

    def _available(self, limit: Limit, rank: Rank) -> float:
        spent = self.spent[limit.name]
        start, end = limit.period(spent.at)
        reserve = _RESERVES[rank] * limit.size * (end - spent.at) / (end - start)
        return limit.size - spent.count - reserve
