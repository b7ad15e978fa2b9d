"""The actor that works through a store's corrections, taking turns with everything else."""

from collections.abc import Callable
from typing import NoReturn

import trio

from waystation.config.policies import TimeRules
from waystation.store.base import Store
from waystation.store.worker import Worker
from waystation.supervisor import Health
from waystation.timekeeping.jobs import take_step


class Corrector:
    def __init__(
        self, store: Store, worker: Worker, rules: TimeRules, announce: Callable[[], None]
    ) -> None:
        """`announce` is called after each commit."""
        self._store = store
        self._worker = worker
        self.rules = rules
        self._announce = announce
        self._wanted = trio.Event()

    def look_for_work(self) -> None:
        """Call it after a commit that may have added a job."""
        if self._store.corrections.may_have_jobs:
            self._wanted.set()

    async def run(self, health: Health) -> NoReturn:
        while True:
            self._wanted = trio.Event()
            while await self._worker.run(take_step, self._store, self.rules):
                health.up("correcting records")
                health.worked()
                self._announce()
            if not self._wanted.is_set():
                health.up("nothing to correct")
                await self._wanted.wait()
