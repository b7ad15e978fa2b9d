"""Bringing one device's rollups up to date. Each window is made from the next shorter one's."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Final

from msgspec.structs import replace

from waystation.derive import rhythm, rollups
from waystation.derive.fold import Subject
from waystation.derive.forms import Gap, Result, Rollup, form_of
from waystation.derive.rollups import Metrics
from waystation.model import RETRACTED, Record
from waystation.store.results import Results
from waystation.store.timeline import PERIODIC
from waystation.times import EARLIEST, HOUR, LATEST, SECOND

# Readings that are on their way as a window ends should not cost it a revision upstream.
GRACE: Final = 5 * SECOND
_Owner = tuple[str | None, str | None]


class Roller:
    def __init__(self, subject: Subject, results: Results, interval: int | None) -> None:
        self.closes_at: int | None = None  # the first of the open windows
        self._subject, self._timeline, self._results = subject, subject.timeline, results
        self._horizon = subject.timeline.horizon
        self._latest = latest = self._timeline.latest_times(PERIODIC, LATEST, rhythm.NEIGHBOURS + 1)
        self._last = latest[-1] if latest else EARLIEST
        self._covered_until = self._last + (interval or rhythm.usual_interval(latest) or 0)
        self._first = self._timeline.first_time()
        self.open_at = self._last  # a time that is in all open windows
        self._gaps: list[tuple[int, int]] = []

    def roll(
        self, windows: Sequence[int], changed: Sequence[tuple[int, int]], edges: Iterable[int]
    ) -> None:
        """`windows` are from the shortest. `changed` has the first and last times of stretches in
        which readings have changed, and `edges` those of gaps that have.
        """
        points = {*edges, *(each for span in changed for each in self._neighbours(*span))}
        is_few = len(self._latest) <= rhythm.NEIGHBOURS
        if self._latest and (is_few or any(last >= self._latest[0] for _, last in changed)):
            points.add(self._last)  # how long it counts for is learnt from those before it
        dirty = [*changed, *((each, each) for each in points)]
        for shorter, window in zip([None, *windows], windows, strict=False):
            for starts in _runs_of_windows(dirty, window):
                self._roll_run(starts, window, shorter)

    def _neighbours(self, first: int, last: int) -> list[int]:
        """They may have been the device's first or last, beyond which nothing is observed."""
        before = self._timeline.latest_times(PERIODIC, first - 1, 1)
        return before + self._timeline.times(PERIODIC, last, LATEST, 1)

    def _roll_run(self, starts: list[int], window: int, shorter: int | None) -> None:
        self._gaps = self._unobserved(starts[0], starts[-1] + window)
        stored = self._results.at("rollup", window, starts)
        whole = [start for start in starts if start > self._horizon]
        for start in starts[: len(starts) - len(whole)]:
            self._add_to_remains(start, window, stored.get(start))
        if whole:
            span = whole[0], whole[-1] + window
            parts = (
                self._from_rollups(*span, window, shorter)
                if shorter
                else self._from_readings(*span, window)
            )
            fresh = [self._result(start, window, metrics, owner) for start, metrics, owner in parts]
            self._results.replace(window, [stored[each] for each in whole if each in stored], fresh)

    def _add_to_remains(self, start: int, window: int, stored: Record | None) -> None:
        """Some of its readings are gone, so only those that are newer than it can be added."""
        known = stored if stored and not stored.flags & RETRACTED else None
        # Up to then, a repeat could no longer be told from a new reading.
        first = max(start, self._timeline.forgotten_through + 1)
        if not known and (first > start or self._timeline.has_lost_readings(start, start + window)):
            return  # it would pass for a whole one
        place = known.changed or known.id if known else 0
        parts = [(start, form_of(known, Rollup).metrics)] if known else []
        owner = (known.project, known.entity) if known else (None, None)
        if added := next(self._from_readings(first, start + window, window, place), None):
            _, metrics, owner = added
            parts.append((start, metrics))
        if parts:
            result = self._result(start, window, rollups.combine(start, parts), owner)
            if known and self._last <= self._horizon:  # its true last reading may be gone
                result.form = replace(result.form, observed=form_of(known, Rollup).observed)
            self._results.replace(window, [stored] if stored else [], [result])

    def _from_readings(
        self, start: int, end: int, window: int, after_id: int = 0
    ) -> Iterator[tuple[int, Metrics, _Owner]]:
        for first, runs, shape in self._timeline.runs(start, end, window, after_id):
            if metrics := rollups.summarise(first, runs):
                yield first, metrics, (shape.project, shape.entity)

    def _from_rollups(
        self, start: int, end: int, window: int, shorter: int
    ) -> Iterator[tuple[int, Metrics, _Owner]]:
        found = self._results.at("rollup", shorter, range(start, end, shorter))
        parts = [each for _, each in sorted(found.items()) if not each.flags & RETRACTED]
        for number, group in groupby(parts, lambda each: each.key_time // window):
            records = list(group)
            metrics = [(each.key_time, each.values["metrics"]) for each in records]
            owner = records[-1].project, records[-1].entity
            yield number * window, rollups.combine(number * window, metrics), owner

    def _unobserved(self, start: int, end: int) -> list[tuple[int, int]]:
        """A gap that holds a reading is only waiting its turn to be retracted."""
        gaps = [(r.key_time, form_of(r, Gap)) for r in self._results.touching("gap", start, end)]
        return [
            (min(at + gap.expected, gap.end), gap.end)
            for at, gap in gaps
            if gap.end > start and not self._timeline.times(PERIODIC, at, gap.end - 1, 1)
        ]

    def _result(self, start: int, window: int, metrics: Metrics, owner: _Owner) -> Result:
        end, gaps = start + window, self._gaps
        near = gaps[max(bisect_left(gaps, (start,)) - 1, 0) : bisect_left(gaps, (end,))]
        ends = (EARLIEST, self._first), (self._covered_until, LATEST)
        is_open = self._last < end and self._subject.now < end + GRACE
        if is_open:
            self.closes_at = min(end + GRACE, self.closes_at or LATEST)
            self.open_at = max(start, self.open_at)
        form = Rollup(
            min(end, LATEST), rollups.observed(start, end, [*near, *ends]), is_open, metrics
        )
        return Result("rollup", start, form, *owner)


def _runs_of_windows(spans: Sequence[tuple[int, int]], window: int) -> Iterator[list[int]]:
    """The starts of those that the spans touch, with neighbours of one hour together."""
    numbers = {n for first, last in spans for n in range(first // window, last // window + 1)}
    starts = [number * window for number in sorted(numbers)]
    for _, run in groupby(enumerate(starts), lambda n: (n[1] - n[0] * window, n[1] // HOUR)):
        yield [start for _, start in run]
