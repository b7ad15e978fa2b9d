"""Reading the store for requests, so that however many come, the daemon's own work goes first."""

import math
import time
from collections.abc import Callable
from typing import Final, TypeVar

import apsw
import trio
from starlette.exceptions import HTTPException

from waystation.errors import LinkError, UserError
from waystation.store import opening
from waystation.store.base import Store
from waystation.views.devices import Config
from waystation.web.surveys import Surveys

T = TypeVar("T")

MAX_WAITING: Final = 8
TIME_LIMIT: Final = 20  # seconds
# Over time, the share of one core that a reader may use, and the seconds that it may use at once.
SHARE: Final = 0.1
BURST: Final = 5.0
_STEPS_BETWEEN_LOOKS: Final = 1_000_000


class BusyError(HTTPException):
    def __init__(self) -> None:
        super().__init__(429, "Too much is being asked at once. Try again.", {"retry-after": "5"})


class Reader:
    """One job at a time, each on a connection of its own, which leaves no snapshot or cache."""

    def __init__(self, config: Callable[[], Config]) -> None:
        self._config = config
        self._turn = trio.CapacityLimiter(1)
        self.surveys = Surveys()  # for its jobs. They pace themselves, and so are not charged.
        self._waiting = 0
        self._paid_off_at = -math.inf

    async def run(self, job: Callable[[Config, Store], T]) -> T:
        if self._waiting >= MAX_WAITING or self._paid_off_at - time.monotonic() > BURST / SHARE:
            raise BusyError
        self._waiting += 1
        try:
            with trio.fail_after(TIME_LIMIT):
                # An abandoned job keeps its turn until it ends.
                return await trio.to_thread.run_sync(
                    self._work, job, limiter=self._turn, abandon_on_cancel=True
                )
        except (trio.TooSlowError, apsw.InterruptError):
            raise HTTPException(503, f"The store gave no answer in {TIME_LIMIT} s.") from None
        except (UserError, LinkError, apsw.Error) as error:
            raise HTTPException(503, f"The store cannot be read. {error}") from None
        finally:
            self._waiting -= 1

    def _work(self, job: Callable[[Config, Store], T]) -> T:
        config, began, used = self._config(), time.monotonic(), self._used()
        try:
            with opening.for_reading(config) as store:
                _limit(store, began + TIME_LIMIT)
                return job(config, store)
        finally:
            self._paid_off_at = max(self._paid_off_at, began) + (self._used() - used) / SHARE

    def _used(self) -> float:
        return time.thread_time() - self.surveys.cost


def _limit(store: Store, deadline: float) -> None:
    if isinstance(link := store.connection, apsw.Connection):
        link.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_LOOKS)
    else:
        link.execute(f"SET statement_timeout = '{TIME_LIMIT}s'")
