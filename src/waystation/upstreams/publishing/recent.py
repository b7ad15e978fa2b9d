"""What a publisher remembers of what it has sent, within bounds."""

from collections import OrderedDict
from typing import Final, TypeVar

from waystation.model import INVALID, Record

K = TypeVar("K")
V = TypeVar("V")

MAX_DEVICES: Final = 10_000


class Recent(OrderedDict[K, V]):
    """Forgets what was put longest ago."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def put(self, key: K, value: V) -> None:
        self[key] = value
        self.move_to_end(key)
        if len(self) > self._limit:
            self.popitem(last=False)


class NewestLiveness:
    """A revised or retried change of liveness must not replace a later one."""

    def __init__(self) -> None:
        self._ids = Recent[int, int](MAX_DEVICES)

    def admits(self, change: Record) -> bool:
        if change.flags & INVALID or change.id < self._ids.get(change.device, 0):
            return False
        self._ids.put(change.device, change.id)
        return True
