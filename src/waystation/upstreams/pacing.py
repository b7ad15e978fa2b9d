"""How large a page may be, so that the link is kept full and a live reading waits little."""

import math
from collections import deque
from typing import Final

# Sizes are weights: roughly the bytes that records take in the store.
LARGEST: Final = 128 * 1024
_QUEUE: Final = 0.8  # the seconds that a page may wait behind others


class Pace:
    """Aims for pages that are answered one round trip and a short queue after they are sent."""

    def __init__(self, window: int, smallest: int) -> None:
        self.size = self._smallest = smallest
        self._round_trip = math.inf
        self._latest = deque[int](maxlen=window)  # the sizes allowed to the latest full pages

    def answered(self, allowed: int, seconds: float, *, was_full: bool) -> None:
        # The smallest pages measure afresh, or a link that has become slower would stay at them.
        is_probe = allowed == self.size == self._smallest
        self._round_trip = seconds if is_probe else min(self._round_trip, seconds)
        factor = self._target() / max(seconds, 0.001)
        if was_full:
            self._latest.append(allowed)
            self._resize(sum(self._latest) / len(self._latest) * min(factor, 8))
        elif factor < 1:
            self._resize(self.size * factor)

    def unanswered(self, seconds: float) -> None:
        """The link failed this long after a page was sent."""
        if seconds > 2 * min(self._target(), 10):
            self._latest.clear()
            self._resize(self.size / 4)

    def rejected(self, weight: int) -> None:
        """Finding one culprit among many is dear, and there may be more."""
        self._latest.clear()
        self._resize(min(self.size, weight / 2))

    def _target(self) -> float:
        return self._round_trip + max(_QUEUE, self._round_trip / 2)

    def _resize(self, size: float) -> None:
        self.size = round(min(max(size, self._smallest), LARGEST))
