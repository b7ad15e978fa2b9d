"""The dirty-window mechanism. Each step is one transaction, so a crash leaves no result stale.

Changed records mark hours of their devices dirty. Then each device's dirty hours are worked out
again from the records as they are, which is why the order of arrival decides nothing.
"""

import time
from typing import Final

from waystation.derive import gaps
from waystation.derive.fold import Subject
from waystation.derive.forms import result_of
from waystation.derive.plan import Lane, Plan
from waystation.derive.refolding import Refolding
from waystation.derive.rolling import Roller
from waystation.model import RETRACTED
from waystation.store.base import Store
from waystation.store.checkpoints import forget_checkpoints
from waystation.store.dirty import Dirt, DirtyWindows, mask_of
from waystation.store.results import Results
from waystation.store.timeline import PERIODIC, Timeline, keep_index
from waystation.times import DAY, EARLIEST, LATEST

STEP_SECONDS: Final = 0.05
_UNSAVED_PLACES: Final = 50_000
_PERIODIC: Final = mask_of(PERIODIC)
_LIVENESS: Final = mask_of(["liveness"])


class Engine:
    """All of it runs on the store's thread."""

    def __init__(self, store: Store, plan: Plan) -> None:
        self.plan = plan
        self.arrived = 0  # changes that others made between its last two steps
        self._store = store
        self._head = 0
        self._passed: dict[tuple[int, Lane], int] = {}  # places that held nothing to save

    def adopt(self, plan: Plan, now: int) -> None:
        """A lane whose settings have changed goes over all records again."""
        store = self._store
        with store.transaction():
            keep_index(store, is_wanted=bool(plan.lanes))
            had_alarms = DirtyWindows(store.connection, Lane.ALARMS).cursor()[0]
            for lane in Lane:
                dirty = DirtyWindows(store.connection, lane)
                if dirty.cursor()[0] != plan.signature(lane):
                    dirty.restart(plan.signature(lane))
                    forget_checkpoints(store.connection, lane)
                    self._passed.clear()
            if had_alarms or plan.alarms:
                from waystation.derive import alarms

                alarms.close_orphans(store, plan.alarms, now)
        self.plan = plan

    def collect(self, lane: Lane, now: int) -> bool:
        """Mark some of what has changed, or has fallen due. Returns whether there may be more."""
        store, dirty = self._store, DirtyWindows(self._store.connection, lane)
        with store.transaction():
            signature, saved = dirty.cursor()
            if signature != self.plan.signature(lane):
                return False  # another receiver has started with another config
            after = max(saved, self._passed.get((store.generation, lane), 0))
            head = store.records.head()
            found, through = dirty.changes(after, head)
            if lane == Lane.ALARMS:
                found = [each for each in found if self._concerns_alarms(each)]
            if found or through - saved > _UNSAVED_PLACES:
                dirty.mark(found)
                dirty.save_cursor(through)
            dirty.wake(now)
        self._passed[store.generation, lane] = through
        return through < head

    def work(self, lane: Lane, now: int) -> bool:
        """Work some dirty windows out again. Returns whether there were any."""
        store, dirty = self._store, DirtyWindows(self._store.connection, lane)
        deadline, has_worked = time.monotonic() + STEP_SECONDS, False
        with store.transaction():
            self.arrived = store.records.head() - self._head
            while (not has_worked or time.monotonic() < deadline) and (run := dirty.take()):
                if not has_worked and dirty.cursor()[0] != self.plan.signature(lane):
                    dirty.mark(run)
                    break
                self._derive(lane, dirty, run, now)
                has_worked = True
            self._head = store.records.head()
        return has_worked

    def next_due(self, lane: Lane) -> int | None:
        return DirtyWindows(self._store.connection, lane).next_due()

    def catch_up(self, now: int) -> None:
        for lane in self.plan.lanes:
            while self.collect(lane, now):
                pass
            while self.work(lane, now):
                pass

    def has_collected(self, place: int) -> bool:
        connection, generation = self._store.connection, self._store.generation
        return all(
            max(DirtyWindows(connection, n).cursor()[1], self._passed.get((generation, n), 0))
            >= place
            for n in self.plan.lanes
        )

    def seal(self, device: int, horizon: int, now: int) -> None:
        """Let the device's records up to this time be deleted, if their changes are collected."""
        store = self._store
        with store.transaction():
            if horizon <= Timeline(store, device).horizon:
                return
            for lane in self.plan.lanes:
                dirty = DirtyWindows(store.connection, lane)
                while run := dirty.take(device, until=min(horizon + DAY, LATEST)):
                    self._derive(lane, dirty, run, now)
                subject = self._subject(device, now)
                for fold in self.plan.folds(lane, subject.device):
                    Refolding(subject, Results(subject), fold, horizon + 1, lane).seal(horizon)
            timeline = Timeline(store, device)  # which has no index unless something is derived
            timeline.move_horizon(horizon, timeline.first_time() if self.plan.lanes else EARLIEST)

    def _concerns_alarms(self, dirt: Dirt) -> bool:
        folds = self.plan.folds(Lane.ALARMS, self._store.devices.get(dirt.device))
        return any(dirt.types & mask_of(fold.reads) for fold in folds)

    def _subject(self, device: int, now: int) -> Subject:
        store = self._store
        return Subject(store, store.devices.get(device), Timeline(store, device), now)

    def _derive(self, lane: Lane, dirty: DirtyWindows, run: list[Dirt], now: int) -> None:
        """`run` is one device's neighbouring dirty hours."""
        device = run[0].device
        subject = self._subject(device, now)
        results = Results(subject)
        for fold in self.plan.folds(lane, subject.device):
            types = mask_of(fold.reads)
            touched = [each for each in run if each.types & types]
            if touched and (last := max(each.last for each in touched)) > subject.timeline.horizon:
                refolding = Refolding(
                    subject, results, fold, min(each.first for each in touched), lane
                )
                if (rest := refolding.run(last)) is not None:
                    dirty.mark([Dirt(device, rest, max(rest, last), types)])
                elif refolding.changes_at is not None:
                    dirty.mark([Dirt(device, LATEST, LATEST, types, due=refolding.changes_at)])
        if lane == Lane.HISTORY:
            self._explain_again(subject, results, [each for each in run if each.types & _LIVENESS])
            self._roll(subject, results, dirty, run)
        results.flush()

    def _explain_again(self, subject: Subject, results: Results, changes: list[Dirt]) -> None:
        if changes:
            last, count = max(each.last for each in changes), gaps.VERDICTS_REMEMBERED
            later = subject.timeline.times(["liveness"], last, LATEST, count)
            until = later[-1] + 1 if len(later) >= count else LATEST
            results.flush()
            stored = results.touching("gap", min(each.first for each in changes), until)
            fresh = [result_of(each) for each in stored if not each.flags & RETRACTED]
            for result in fresh:
                gaps.annotate(subject.timeline, result)
            results.replace(0, stored, fresh)

    def _roll(
        self, subject: Subject, results: Results, dirty: DirtyWindows, run: list[Dirt]
    ) -> None:
        spans = [(each.first, each.last) for each in run if each.types & _PERIODIC and each.count]
        edges = results.edges_of_changed("gap")
        if self.plan.windows and (spans or edges):
            results.flush()
            roller = Roller(subject, results, self.plan.policy(subject.device).report_interval)
            roller.roll(self.plan.windows, spans, edges)
            if due := roller.closes_at:
                dirty.mark(
                    [Dirt(subject.device.id, roller.open_at, roller.open_at, _PERIODIC, 1, due)]
                )
