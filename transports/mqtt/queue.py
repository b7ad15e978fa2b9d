"""What can be told of a broker's queue for us, as it says nothing itself. Times are seconds."""

from collections import deque
from typing import Final

_WINDOW_PROBE_INTERVAL: Final = 2.0
_ASK_AFTER: Final = 1.0
_BEHIND_AFTER: Final = 4.0
_PAUSE: Final = 0.1


class Window:
    """Guesses when the broker can send no more until we acknowledge."""

    def __init__(self) -> None:
        self.in_flight = 0
        self.widest = 0
        self._next_probe = 0.0
        self._probing = False

    def is_full_after(self, received: int, now: float) -> bool:
        self.in_flight += received
        if self.in_flight > self.widest or (
            self.in_flight == self.widest and now >= self._next_probe
        ):
            # Now and then, sit out one commit's wait to see whether more comes.
            self.widest, self._probing = self.in_flight, True
            self._next_probe = now + _WINDOW_PROBE_INTERVAL
        return received > 0 and self.in_flight == self.widest and not self._probing

    def acknowledged(self, count: int) -> None:
        self.in_flight -= count
        self._probing = False


class Lag:
    """Whether messages have waited in the broker.

    A broker answers a ping after acting on the acknowledgements before it. If its window then has
    room to spare, nothing was queued when the ping was sent.
    """

    def __init__(self, window: Window, resumed: bool, now: float) -> None:
        self.is_behind = resumed
        self._window = window
        self._empty_at = self._active_at = now
        self._round_trip = 0.0
        self._acknowledged = 0
        self._pings = deque[tuple[float, int]](maxlen=1000)
        self._forgotten_pings = 0  # as days on a full disk leave thousands unanswered

    def has_waited(self, now: float) -> bool:
        """For messages that have just come, before the window counts them."""
        if not self._window.in_flight and now - self._active_at > _PAUSE + 2 * self._round_trip:
            self._empty_at = now
        self._active_at = now
        self.is_behind |= now - self._empty_at > _BEHIND_AFTER
        return self.is_behind

    def was_not_reading(self, seconds: float) -> None:
        """It would otherwise look like a pause in the traffic."""
        self.is_behind |= seconds > _BEHIND_AFTER

    def acknowledged(self, count: int, now: float) -> None:
        self._acknowledged += count
        self._active_at = now

    def wants_ping(self) -> bool:
        is_in_doubt = self.is_behind or self._active_at - self._empty_at > _ASK_AFTER
        return is_in_doubt and not self._pings

    def pinged(self, now: float) -> None:
        self._forgotten_pings += len(self._pings) == self._pings.maxlen
        self._pings.append((now, self._acknowledged))

    def answered(self, now: float) -> None:
        if self._forgotten_pings or not self._pings:
            self._forgotten_pings = max(self._forgotten_pings - 1, 0)
            return
        sent_at, acknowledged = self._pings.popleft()
        outstanding = self._window.in_flight + self._acknowledged - acknowledged
        if outstanding <= self._window.widest // 2 and now - sent_at < _BEHIND_AFTER:
            self._empty_at, self._round_trip = max(self._empty_at, sent_at), now - sent_at
            self.is_behind = False
