"""Running a fold again over a dirty stretch of one device's time, and no further than it must."""

from typing import Any, Final

import msgspec

from waystation.derive.fold import Fold, Subject
from waystation.derive.forms import Result, Segment, result_of
from waystation.model import RETRACTED
from waystation.store.checkpoints import Checkpoint, Checkpoints
from waystation.store.results import Results
from waystation.times import EARLIEST, LATEST

CHECKPOINT_EVERY: Final = 256  # records
CHECKPOINTS_PER_STEP: Final = 32

_encode = msgspec.msgpack.Encoder(order="sorted").encode


class Refolding:
    def __init__(
        self, subject: Subject, results: Results, fold: Fold[Any], first: int, lane: int
    ) -> None:
        """`first` is the earliest time at which a record has come, changed or gone."""
        self.changes_at: int | None = None
        self._subject, self._results, self._fold = subject, results, fold
        self._saved = Checkpoints(subject.store.connection, subject.device.id, fold.signature, lane)
        self._horizon = horizon = subject.timeline.horizon
        self._reach = max(fold.reach(subject), horizon)
        start = self._saved.latest(horizon, max(min(first - 1, self._reach), horizon))
        if start is None and horizon >= EARLIEST:
            self._end_at_horizon()
        self._state = (
            fold.state_type()
            if start is None
            else msgspec.msgpack.decode(start.state, type=fold.state_type)
        )
        self._at = start or Checkpoint(horizon, horizon + 1, CHECKPOINT_EVERY, b"")
        self._owned_from = self._at.settled
        self._fresh: list[Result] = []

    def run(self, last: int) -> int | None:
        """Through the dirty time `last`. If that takes another step, the time to go on from."""
        for _ in range(CHECKPOINTS_PER_STEP):
            while (known := self._saved.next_after(self._at.time)) and known.time > self._reach:
                self._saved.delete(known.time)
            count = self._advance(known.time if known else LATEST)
            if known is None and count < CHECKPOINT_EVERY:
                ending = self._fold.finish(self._state, self._subject.now)
                self._fresh += ending.results
                self.changes_at = min(
                    filter(None, [ending.changes_at, *self._left()]), default=None
                )
                self._store_results(LATEST + 1, is_latest=True)
                return None
            if known and known.time >= last and (known.time, known.state) == self._at.place:
                self._store_results(self._at.settled, is_latest=False)
                return None
        self._stop()
        return self._at.time + 1

    def seal(self, time: int) -> None:
        """Leave a checkpoint at this time, as the records up to it are about to be deleted."""
        while self._at.time < time:
            times, items = self._fold.read(self._subject.timeline, self._at.time, time, 10_000)
            self._fold.feed(self._state, items)
            self._at = self._checkpoint(
                times[-1] if len(times) >= 10_000 else time, CHECKPOINT_EVERY
            )
        self._saved.save(self._at)

    def _left(self) -> list[int]:
        """The time of the first record that is out of reach."""
        times = self._subject.timeline.times
        return times(self._fold.reads, self._reach, LATEST, 1) if self._reach < LATEST else []

    def _end_at_horizon(self) -> None:
        """A segment that began under other settings cannot be carried on."""
        after = self._horizon + 1
        for record in (
            r for k in self._fold.kinds for r in self._results.touching(k, after, after)
        ):
            result = result_of(record)
            if isinstance(form := result.form, Segment) and form.ongoing:
                form.end, form.ongoing = min(form.end, after), False
                form.inferred = min(form.inferred, form.end - result.start)
                self._results.replace(0, [record], [result])
        self._results.flush()

    def _advance(self, stop: int) -> int:
        """To the next checkpoint, or to a new one before it. Returns how many records it read."""
        before, timeline = self._at, self._subject.timeline
        times, items = self._fold.read(
            timeline, before.time, min(stop, self._reach), CHECKPOINT_EVERY
        )
        self._fresh += self._fold.feed(self._state, items)
        is_short = len(times) < CHECKPOINT_EVERY
        if is_short and stop == LATEST and not times:
            return 0
        time = stop if is_short and stop < LATEST else times[-1]
        # One that few records led to gives way, so a live device has one that moves along.
        gives_way = before.count < CHECKPOINT_EVERY and before.time > self._horizon
        if gives_way:
            self._saved.delete(before.time)
        self._at = self._checkpoint(time, len(times) + (before.count if gives_way else 0))
        self._saved.save(self._at)
        return len(times)

    def _checkpoint(self, time: int, count: int) -> Checkpoint:
        settled = max(self._at.settled, self._fold.settled(self._state) or self._at.settled)
        return Checkpoint(time, settled, count, _encode(self._state))

    def _stop(self) -> None:
        """Later checkpoints that count on results which are now replaced must not end a run."""
        self._store_results(self._at.settled, is_latest=False)
        self._saved.delete_unsettled(self._at)

    def _store_results(self, until: int, *, is_latest: bool) -> None:
        fold = self._fold
        stored = self._results.between(fold.kinds, fold.fingerprint, self._owned_from, until)
        standing = [result_of(each) for each in stored if not each.flags & RETRACTED]
        fold.review(self._subject, standing, self._fresh, is_latest=is_latest)
        self._results.replace(fold.fingerprint, stored, self._fresh)
