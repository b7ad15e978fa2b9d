"""Views of all devices at once. In a very large fleet they take seconds, and so are reused."""

import time
from collections.abc import Callable
from typing import Any, Final, NamedTuple, TypeVar

from waystation.store.base import Store
from waystation.views.devices import Config, present

T = TypeVar("T")

COSTLY: Final = 0.5  # seconds of processor time
KEPT_FOR: Final = 30  # times its cost


class _Kept(NamedTuple):
    result: Any
    taken_at: int
    expires: float


class Surveys:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._kept: dict[object, _Kept] = {}
        self.cost = 0.0  # of all that were kept

    def take(self, view: Callable[[Config, Store], T], config: Config, store: Store) -> T:
        if view in self._kept and time.monotonic() < self._kept[view].expires:
            kept: T = self._kept[view].result
            return kept
        self._kept.pop(view, None)
        began = time.thread_time()
        result = view(config, store)
        if (cost := time.thread_time() - began) > COSTLY:
            expires = time.monotonic() + cost * KEPT_FOR
            self._kept[view] = _Kept(result, present(config, store), expires)
            self.cost += cost
        return result

    def taken_at(self, *views: object) -> int | None:
        """Of the oldest of these that is being reused."""
        return min((self._kept[v].taken_at for v in views if v in self._kept), default=None)
