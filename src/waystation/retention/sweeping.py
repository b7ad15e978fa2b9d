"""One pass of retention. It pauses between transactions, so that the intake has its turns."""

import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Final, TypeAlias

from waystation.clock import Stamp
from waystation.derive.engine import STEP_SECONDS, Engine
from waystation.derive.plan import Lane
from waystation.model import Record
from waystation.retention.ageing import Mark
from waystation.retention.delivery import Delivered
from waystation.retention.expiring import Expiry
from waystation.retention.pruning import give_space_back, prune_shapes
from waystation.retention.rules import Ages, RetentionRules
from waystation.retention.shedding import Shedder
from waystation.retention.stocktaking import take_stock
from waystation.salvage import wrecks
from waystation.spans import Spans
from waystation.store import losses
from waystation.store.dirty import DirtyWindows
from waystation.store.gateway import GatewayStore
from waystation.store.outbox import stored_tests
from waystation.store.progress import MAX_RUNS
from waystation.store.removal import Removed, Standing, Tier, tier_of
from waystation.store.space import Pressure, measure
from waystation.store.timeline import forget_through
from waystation.times import HOUR
from waystation.upstreams.rules import Rules

Steps: TypeAlias = Generator[None, None, None]

ROWS_PER_STEP: Final = 2000
_ROWS_PER_STEP_IN_RESERVE: Final = 200  # so that a step fits the WAL
_SEALED_AT_ONCE: Final = 20_000  # places
_MARK_EVERY: Final = 20_000  # places, if they come sooner than the next pass
_RELIEF: Final = 0.9  # of a limit, so that the next shortage is some way off
_NO_AGE: Final = Ages(0, 0, 0)


class _InterruptedError(Exception):
    """There is room again, or corrections or derivation have yet to see the records."""


def is_short_of_space(
    store: GatewayStore, rules: RetentionRules, folder: Path, share: float = 1
) -> bool:
    space = measure(store.connection)
    is_over = space.used > rules.size_limit(folder) * share
    return is_over or space.room * share < space.margin(Pressure.SHORT)


class Sweeper:
    """All of it runs on the store's thread."""

    def __init__(
        self,
        store: GatewayStore,
        engine: Engine,
        rules: RetentionRules,
        upstreams: Mapping[str, Rules],
        radios: Collection[str] = (),
    ) -> None:
        self.rules, self.upstreams, self.radios = rules, upstreams, radios
        self._store, self._engine = store, engine
        self._folder = Path(store.connection.filename).parent
        self._shedder = Shedder(store, self._give_up)
        # Of the pass that is under way.
        self._standing = Standing()
        self._present = 0
        self._last_place = 0
        self._cut_at: int | None = None
        self._takes_partly_delivered = False

    def is_short_of_space(self, share: float = 1) -> bool:
        return is_short_of_space(self._store, self.rules, self._folder, share)

    def pressure(self) -> Pressure:
        return measure(self._store.connection).pressure

    def is_due(self, stamp: Stamp) -> bool:
        removal = self._store.removal
        clock = removal.standing().clock
        return (
            clock.at(stamp).reading - clock.reading >= self.rules.interval
            or self._store.records.head() - removal.last_mark().place >= _MARK_EVERY
            or self.is_short_of_space()
        )

    def sweep(self, stamp: Stamp) -> Steps:
        """It may be abandoned at any pause."""
        store = self._store
        self._present, self._last_place = yield from take_stock(store, stamp)
        standing = self._standing = store.removal.standing()
        marks = store.removal.marks()
        self._remove_tests(marks)
        lateness = store.lateness.by_device(standing.measured, standing.measured)
        first, *shorter = self.rules.ever_shorter(max(lateness.values(), default=0))
        try:
            self._cut_at, self._takes_partly_delivered = None, False
            yield from self._remove(first, marks, is_thorough=True)
            for ages in shorter if self.is_short_of_space() else ():
                self._cut_at = standing.clock.reading - ages.raw
                for _ in self._remove(ages, marks, is_thorough=ages is shorter[-1]):
                    yield
                    if not self.is_short_of_space(_RELIEF):
                        raise _InterruptedError
            yield from self._make_room(stamp, marks)
        except _InterruptedError:
            pass
        yield from prune_shapes(store, is_pressing=self.is_short_of_space())
        yield from give_space_back(store, is_pressing=self._cut_at is not None)

    def _make_room(self, stamp: Stamp, marks: list[Mark]) -> Steps:
        """On a disk that is really full, whatever the size limit."""
        yield from self._relieve(Pressure.TIGHT, self._remove(_NO_AGE, marks, is_thorough=True))
        yield from self._relieve(Pressure.TIGHT, wrecks.removing(self._folder))
        self._takes_partly_delivered = True
        yield from self._relieve(Pressure.TIGHT, self._remove(_NO_AGE, marks, is_thorough=True))
        shedding = self._shedder.steps(self.radios, stamp, self._last_place)
        yield from self._relieve(Pressure.SHEDDING, shedding)

    def _relieve(self, pressure: Pressure, steps: Iterator[None]) -> Steps:
        if self.pressure() >= pressure:
            yield from self._let_derivation_catch_up()
            self._insist_on_calm()
            for _ in steps:
                yield
                space = measure(self._store.connection)
                if space.room * _RELIEF >= space.margin(pressure):
                    return
                self._insist_on_calm()

    def _give_up(self, records: Sequence[Record]) -> list[Record]:
        seen = [each for each in records if (each.changed or 0) <= self._last_place]
        if not seen:
            return []
        expiry = Expiry(self._store, self._engine, self._present, seen)
        expiry.carry_out(Removed(), keeps_keys=False)
        return expiry.records

    @property
    def _rows(self) -> int:
        reserve = self._store.reserve
        return _ROWS_PER_STEP_IN_RESERVE if reserve and reserve.is_all_there_is else ROWS_PER_STEP

    def _delivered(self) -> Delivered:
        return Delivered(self._store, self.upstreams, to_any=self._takes_partly_delivered)

    @contextmanager
    def _step(self) -> Iterator[Standing]:
        with self._store.transaction():
            yield self._standing
            self._store.removal.save(self._standing)

    def _remove_tests(self, marks: list[Mark]) -> None:
        """Delivered or not. Their keys stay, or decoding their frames again would revive them."""
        store, made_by = self._store, self._standing.clock.reading - min(self.rules.ages.raw, HOUR)
        last = max((mark.place for mark in marks if mark.reading <= made_by), default=0)
        tests = stored_tests(store, ROWS_PER_STEP, last)
        if tests := [each for each in tests if (each.changed or 0) <= self._last_place]:
            with store.transaction():
                store.expired.add([(each, None) for each in tests])
                store.removal.delete_records(each.id for each in tests)

    def _remove(self, ages: Ages, marks: list[Mark], *, is_thorough: bool) -> Steps:
        reading = self._standing.clock.reading
        counts = [bisect_right(marks, reading - age, key=lambda m: m.reading) for age in ages]
        due = [marks[count - 1].place if count else 0 for count in counts]
        if not due[Tier.RAW]:
            return
        delivered = self._delivered().places
        # Frames stay while any record from their time waits, and keys as long as their frames.
        settled = bisect_right(marks, delivered.unbroken, key=lambda mark: mark.place)
        raw, keys = (marks[n - 1] if (n := min(c, settled)) else Mark() for c in counts[:2])
        unswept = [delivered.within(0, due[tier]) - self._standing.swept[tier] for tier in Tier]
        if any(unswept) or is_thorough:
            yield from self._let_derivation_catch_up()
            for tier in Tier:
                for after, through in unswept[tier]:
                    yield from self._remove_run(tier, after, through, due)
            yield from self._review_spared(due)
        yield from self._remove_events(raw.event, bad_too=False)
        yield from self._remove_events(keys.event, bad_too=True)
        yield from self._forget_keys(keys.place)

    def _let_derivation_catch_up(self) -> Steps:
        """A late record behind the horizon must reach its rollups before it goes."""
        engine = self._engine
        for lane in engine.plan.lanes:
            while engine.collect(lane, self._present):
                yield
        while Lane.HISTORY in engine.plan.lanes and self._is_calm():
            if not engine.work(Lane.HISTORY, self._present):
                break
            yield

    def _is_calm(self) -> bool:
        store, plan = self._store, self._engine.plan
        signatures = (DirtyWindows(store.connection, lane).cursor()[0] for lane in plan.lanes)
        return (
            list(signatures) == [plan.signature(lane) for lane in plan.lanes]
            and self._engine.has_collected(self._last_place)
            and store.corrections.next_job() is None
        )

    def _insist_on_calm(self) -> None:
        if not self._is_calm():
            raise _InterruptedError

    def _remove_run(self, tier: Tier, after: int, last: int, due: Sequence[int]) -> Steps:
        removal, sealed = self._store.removal, after
        while after < last:
            if after == sealed:
                sealed = min(after + _SEALED_AT_ONCE, last)
                yield from self._seal(after, sealed) if tier == Tier.RAW else ()
            records = removal.stretch(tier, after, sealed, rows := self._rows)
            through = records[-1].id if len(records) == rows else sealed
            self._insist_on_calm()
            with self._step() as standing:
                removal.spare({each.id for each in records} - self._expire(records, due))
                swept = standing.swept[tier] | [(after, through)]
                standing.swept[tier] = Spans(swept.edges[: 2 * MAX_RUNS])  # the rest is swept again
            after = through
            yield

    def _seal(self, after: int, through: int) -> Steps:
        """Ahead of several steps, each of which would otherwise do it for every device."""
        horizons = self._store.removal.latest_times(after, through, self._present)
        while horizons:
            self._insist_on_calm()
            deadline = time.monotonic() + STEP_SECONDS
            with self._store.transaction():
                self._engine.seal(*horizons.pop(), self._present)
                while horizons and time.monotonic() < deadline:
                    self._engine.seal(*horizons.pop(), self._present)
            yield

    def _review_spared(self, due: Sequence[int]) -> Steps:
        after = 0
        while records := self._store.removal.spared_after(after, self._rows):
            self._insist_on_calm()
            with self._store.transaction():
                if self._expire(records, due):
                    self._store.removal.save(self._standing)
            after = records[-1].id
            yield

    def _expire(self, records: Sequence[Record], due: Sequence[int]) -> set[int]:
        """Returns what went. A reading ages from its arrival, a result from its last change."""
        old = [
            each
            for each in records
            for place in [each.changed or each.id]
            if place <= self._last_place
            and (place if each.is_own_result else each.id) <= due[tier_of(each)]
        ]
        delivered = self._delivered()
        if not (old := delivered.among(old)):
            return set()
        standing, expiry = self._standing, Expiry(self._store, self._engine, self._present, old)
        if owed := delivered.owed(expiry.records):
            with losses.counting(self._store, self._present) as lost:
                lost.withheld = dict(Counter(lost.withheld) + Counter(owed))
        expiry.carry_out(standing.removed)
        if self._cut_at is not None and expiry.records:
            standing.cut_at = max(self._cut_at, standing.cut_at or self._cut_at)
        return {each.id for each in expiry.records}

    def _remove_events(self, last: int, *, bad_too: bool) -> Steps:
        store = self._store
        last = min(last, store.events.last_id() - 1)  # the newest holds our latest id and time
        while (after := self._standing.events_swept[bad_too]) < last:
            self._insist_on_calm()
            with self._step() as standing:
                through = store.removal.end_of_events(after, last, self._rows)
                count = store.removal.delete_events(after, through, bad_too=bad_too)
                standing.removed.events += count
                standing.events_swept[bad_too] = through
            yield

    def _forget_keys(self, place: int) -> Steps:
        store = self._store
        while store.expired.has_any_through(place):
            with self._step() as standing:
                count, latest = store.expired.forget(place, self._rows)
                standing.removed.keys += count
                if latest is not None:
                    forget_through(store.connection, latest)
            yield
