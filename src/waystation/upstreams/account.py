"""One upstream's progress and spending, and getting them onto the disk."""

from contextlib import suppress
from typing import Final, NoReturn, Protocol

import trio
from msgspec.structs import replace

from waystation.clock import Clock
from waystation.errors import LinkError
from waystation.metering import Meter
from waystation.store.gateway import GatewayStore
from waystation.store.outbox import Outbox, Refusal, saved_progress
from waystation.store.progress import ORDINARY, URGENT, Confirmation, Progress, Replay, Stretches
from waystation.store.worker import Worker
from waystation.supervisor import Health
from waystation.upstreams.budget import Budget, Calendar
from waystation.upstreams.interface import Answer
from waystation.upstreams.packing import Parcel
from waystation.upstreams.rules import Rules

# Saving is a commit of its own, while losing progress only costs sending some records again.
SAVE_INTERVAL: Final = 10.0
SAVE_EVERY_RECORDS: Final = 5000
_PREPAID_SHARE: Final = 0.005


class Commits(Protocol):
    next_commit: trio.Event


class Account:
    def __init__(
        self, name: str, rules: Rules, store: GatewayStore, worker: Worker, clock: Clock
    ) -> None:
        mirrors = rules.traits.mirrors
        saved = saved_progress(store, name)
        self.name, self.outbox = name, Outbox(store, name, mirrors)
        # A receiver's places mean nothing to another kind of upstream, nor the other way round.
        self.progress = self._saved = saved if saved.mirrors == mirrors else Progress(mirrors)
        self.budget = Budget(rules.limits, saved.spent)
        self.meter = Meter()
        self._store, self._worker = store, worker
        self._verdicts: dict[int, Refusal | None] = {}
        self._unsaved_records = 0
        self._changed, self._saving = trio.Event(), trio.Lock()
        self._charged = 0  # of the meter's total
        self._prepaid = 0
        self._latest_test = 0
        self._calendar = Calendar(clock, max((each.at for each in saved.spent.values()), default=0))

    def advance(
        self,
        progress: Progress,
        records: int = 0,
        verdicts: dict[int, Refusal | None] | None = None,
    ) -> None:
        self.progress = progress
        self._verdicts |= verdicts or {}
        self._unsaved_records += records
        if records:
            self._changed.set()

    def settle_test(self, parcel: Parcel, answer: Answer, now: int) -> None:
        """It is no delivery of data, and is not set aside if it is refused."""
        (test,), progress = parcel.records, self.progress
        refusal = answer.rejection or answer.refused.get(test.id)
        after = max(now - test.ingested_at, 0)
        said = Confirmation(test.values["test"], after, refusal, answer.clock_lag)
        progress = replace(progress.covering(parcel.covers), pages=progress.pages + 1)
        self.advance(progress.confirming(said), 1)

    async def until_new_test(self, commits: Commits) -> None:
        """Whoever made it stands by for the result."""
        commit = commits.next_commit
        while True:
            await commit.wait()
            commit = commits.next_commit
            with suppress(LinkError):
                test = await self._worker.run(self.outbox.waiting_test, self.progress)
                if test is not None and test.id > self._latest_test:
                    self._latest_test = test.id
                    return

    def follow(self, other: Progress) -> None:
        """Count what another upstream has as settled."""
        theirs = [(lane, other.done[lane]) for lane in (URGENT, ORDINARY)]
        self.progress = self.progress.covering(theirs).bounded()

    async def replay(self, times: tuple[int, int] | None) -> int:
        """How many records it concerns."""
        replay = Replay(times, await self._worker.run(self._store.records.head))
        self.progress = self.progress.replaying(replay)
        await self.save()
        return await self._worker.run(self.outbox.count_replayed, replay)

    def read_meter(self) -> None:
        total = self.meter.total
        self.budget.charge(total - self._charged, self._calendar.now())
        self._prepaid -= total - self._charged
        self._charged = total

    async def prepay(self, cost: float) -> None:
        """Bytes are on disk as spent before they are, so that a crash makes none free."""
        self.read_meter()
        if self.budget.limits:
            ample = round(cost + min(limit.size for limit in self.budget.limits) * _PREPAID_SHARE)
            is_short, self._prepaid = self._prepaid < cost, min(self._prepaid, ample)
            if is_short:
                self._prepaid = ample
                await self.try_saving()

    async def keep_saving(self, health: Health) -> NoReturn:
        while True:
            await self._changed.wait()
            await self.save()
            with trio.move_on_after(SAVE_INTERVAL):
                while self._unsaved_records < SAVE_EVERY_RECORDS:
                    self._changed = trio.Event()
                    await self._changed.wait()
            self._changed = trio.Event()
            if self._unsaved_records:
                self._changed.set()

    async def keep(self, pages: list[tuple[int, Stretches]]) -> None:
        self.progress = replace(self.progress, kept=pages)
        await self.try_saving()

    async def try_saving(self) -> None:
        with suppress(LinkError):  # a full disk must not stop the draining that would relieve it
            await self.save()

    async def save_verdicts(self) -> None:
        if self._verdicts:
            await self.save()

    async def save(self, *, is_last: bool = False) -> None:
        async with self._saving:
            self.read_meter()
            ahead = 0 if is_last else max(self._prepaid, 0)
            spent = {n: replace(s, count=s.count + ahead) for n, s in self.budget.spent.items()}
            progress, verdicts = replace(self.progress, spent=spent), dict(self._verdicts)
            records = self._unsaved_records
            if progress != self._saved or verdicts:
                await self._worker.run(self.outbox.save, progress, verdicts)
            self._saved, self._unsaved_records = progress, self._unsaved_records - records
            self._verdicts = dict(self._verdicts.items() - verdicts.items())
