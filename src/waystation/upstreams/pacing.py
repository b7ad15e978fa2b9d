"""How large a page may be, so that the link is kept full and a live reading waits little."""

import math
from typing import Final

# Sizes are weights: roughly the bytes that records take in the store.
LARGEST: Final = 128 * 1024
_SMALLEST: Final = 64
_FIRST: Final = 256
_QUEUE: Final = 1.0  # the seconds that a page may wait behind others


class Pace:
    """Aims for pages that are answered one round trip and a short queue after they are sent."""

    def __init__(self) -> None:
        self.size = _FIRST
        self._round_trip = math.inf

    def answered(self, weight: int, seconds: float, *, was_full: bool) -> None:
        # The smallest pages measure afresh, or a link that has become slower would stay at them.
        is_probe = weight <= 2 * _SMALLEST and self.size == _SMALLEST
        self._round_trip = seconds if is_probe else min(self._round_trip, seconds)
        factor = (self._round_trip + _QUEUE) / max(seconds, 0.001)
        if was_full:
            self._resize(weight * min(factor, 4))
        elif factor < 1:
            self._resize(self.size * factor)

    def unanswered(self, seconds: float) -> None:
        """The link failed this long after a page was sent."""
        if seconds > 2 * (min(self._round_trip, 10) + _QUEUE):
            self._resize(self.size / 4)

    def rejected(self, weight: int) -> None:
        """Finding one culprit among many is dear, and there may be more."""
        self._resize(min(self.size, weight / 2))

    def _resize(self, size: float) -> None:
        self.size = round(min(max(size, _SMALLEST), LARGEST))
