"""Telling one round of an 8-bit message counter from the next.

Time does that on a live link, but a backlog brings many rounds within a second.
"""

from typing import Final

from msgspec import Struct

_MAX_DEVICES: Final = 16_384
_SLACK: Final = 8  # messages that may be lost around the wrap


class _Counter(Struct, gc=False):
    last: int
    lap: int = 0
    wrapped_at: int | None = None


class Laps:
    def __init__(self) -> None:
        self._counters: dict[int, _Counter] = {}

    def lap_of(self, device: int, message_id: str, at: int, window: int) -> int:
        """It is 0 unless rounds follow within the window, so gateways agree on a slow counter."""
        if not message_id.isdecimal() or len(message_id) > 5:
            return 0
        if len(self._counters) >= _MAX_DEVICES:
            self._counters.clear()
        number = int(message_id)
        counter = self._counters.setdefault(device, _Counter(number))
        if 256 - _SLACK <= counter.last < 256 and number < _SLACK:
            is_fast = counter.wrapped_at is None or at - counter.wrapped_at <= window
            counter.lap, counter.wrapped_at = counter.lap + 1 if is_fast else 0, at
        elif counter.wrapped_at is not None and at - counter.wrapped_at > window:
            counter.lap = 0
        counter.last = number
        return counter.lap
