"""Holding back records whose times are about to be repaired, for a bounded time."""

import math
import sys
from typing import Final

from waystation.clock import Stamp
from waystation.store.gateway import GatewayStore
from waystation.times import SECOND

# A record is cheaper to send once than twice, even to an upstream that can revise it.
_REPAIR_WAIT: Final = 60.0


class Hold:
    def __init__(self, store: GatewayStore, clock_wait: int) -> None:
        self.ends_in = math.inf  # seconds, as of the latest look
        self._store = store
        self._clock_wait = clock_wait / SECOND
        self._repairing_since: float | None = None

    @property
    def is_on(self) -> bool:
        return self.ends_in < math.inf

    def last_place(self, stamp: Stamp, now: float) -> int:
        """That may be sent. It runs on the store's thread, and `now` is on trio's clock."""
        left, place = 0.0, None
        if self._clock_wait and (place := self._store.unvouched_after(stamp.span)) is not None:
            left = self._clock_wait - (stamp.at - stamp.span.since) / SECOND
        elif (place := self._store.corrections.repairing_after()) is not None:
            self._repairing_since = now if self._repairing_since is None else self._repairing_since
            left = max(self._clock_wait, _REPAIR_WAIT) - (now - self._repairing_since)
        else:
            self._repairing_since = None
        self.ends_in = left if left > 0 else math.inf
        return place if place is not None and left > 0 else sys.maxsize
