"""A token bucket. Times are seconds on a clock that never steps."""

import math


class Bucket:
    """It starts with `size` tokens, and regains one in each `spacing`."""

    def __init__(self, size: float, spacing: float) -> None:
        self._size = size
        self._spacing = spacing
        self._owed = 0.0
        self._owed_at = -math.inf

    def ready_at(self, tokens: float = 1) -> float:
        """When it holds so many."""
        return self._owed_at + (self._owed + tokens - self._size) * self._spacing

    def spend(self, now: float, tokens: float = 1) -> bool:
        """All of them, or none if it holds too few."""
        if tokens > self._size or now < self.ready_at(tokens):
            return False
        self.charge(now, tokens)
        return True

    def charge(self, now: float, tokens: float) -> None:
        """For a cost that is known only afterwards. Debt is capped at `size`, so it soon ends."""
        regained = (now - self._owed_at) / self._spacing if self._spacing else math.inf
        self._owed = min(max(self._owed - regained, 0) + tokens, 2 * self._size)
        self._owed_at = now
