"""Choosing what goes into an upstream's next page. It runs on the store's thread."""

import sys
from collections.abc import Iterator
from typing import Final

from waystation import proof
from waystation.spans import Spans
from waystation.store.base import Store
from waystation.store.outbox import Outbox
from waystation.store.progress import MAX_RUNS, ORDINARY, URGENT, Progress
from waystation.store.queries import ROWS_SEARCHED_AT_ONCE
from waystation.times import MINUTE
from waystation.upstreams.budget import Rank
from waystation.upstreams.packing import Packer, Parcel, Room
from waystation.upstreams.rules import Rules

_ALWAYS_IN_ORDER: Final = 20
_RUNS_OUT_OF_TURN: Final = MAX_RUNS // 3
_FRESH: Final = 5 * MINUTE


class Planner:
    """Records go in order while the link keeps up. When it does not, live ones go first."""

    def __init__(self, store: Store, outbox: Outbox, rules: Rules) -> None:
        self._store = store
        self._outbox = outbox
        self._rules = rules
        self._live_after = 0  # what waits up to this place is backlog
        self._surveyed, self._unsurveyed = 0, Spans()
        self._positions: dict[int, tuple[int, int]] = {}  # each device's newest: time and place
        self._fresh = Spans()
        self._typical_weight = 32.0

    def plan(self, taken: Progress, room: Room) -> Parcel:
        """`taken` counts the pages that are under way as done."""
        if missing := Spans.run(0, self._store.missing_through):
            taken = taken.covering([(lane, missing) for lane in taken.done])
        packer = Packer(self._store, self._outbox, self._rules, taken, room)
        for rank, lane, spans in self._waiting(taken, room, packer.parcel):
            if rank > room.rank:
                break
            if not packer.add(rank, lane, spans):
                return self._weighed(packer.parcel)
        packer.parcel.is_last = not self._unsurveyed or _is_urgent_only(room, packer.parcel)
        return self._weighed(packer.parcel)

    def plan_test(self, taken: Progress) -> Parcel | None:
        """A test record goes before all else, and past every filter."""
        test = self._outbox.waiting_test(taken) if self._rules.traits.takes_tests else None
        if test is None:
            return None
        covers = [(ORDINARY, Spans.of([test.id]))]
        return Parcel(Rank.URGENT, covers, [test], {test.device: proof.DEVICE})

    def read_again(self, taken: Progress, parcel: Parcel) -> Parcel:
        """The same records in the same order, but for those that have since changed."""
        packer = Packer(self._store, self._outbox, self._rules, taken, Room(), bounded=False)
        for lane, spans in parcel.covers:
            packer.add(parcel.rank, lane, spans)
        packer.parcel.time_outs = parcel.time_outs
        return packer.parcel

    def _weighed(self, parcel: Parcel) -> Parcel:
        if parcel.is_full:
            self._typical_weight = parcel.weight / len(parcel.records)
        return parcel

    def _waiting(
        self, taken: Progress, room: Room, parcel: Parcel
    ) -> Iterator[tuple[Rank, int, Spans]]:
        head = min(self._store.records.head(), room.last)
        yield Rank.URGENT, URGENT, taken.done[URGENT].gaps(0, head)
        if _is_urgent_only(room, parcel):
            return
        done = taken.done[ORDINARY]
        page = max(min(room.records, round(room.weight / self._typical_weight)), 1)
        # Each record that goes out of turn makes a run, and past their bound some go twice.
        spare = sys.maxsize if room.is_rationed else max(_RUNS_OUT_OF_TURN - len(done), 0)
        self._catch_up(done, head, page, room)
        if self._unsurveyed:
            return
        live = done.gaps(self._live_after, head)
        latest = live.within(self._surveyed, head)
        if room.rank >= Rank.LIVE and latest.size <= max(page // 2, 1):  # it delays nothing
            yield Rank.LIVE, ORDINARY, latest
            done, live = done | latest, live - latest
        positions = Spans.of(
            place for _, place in self._positions.values() if place not in done
        ).last(spare)
        yield Rank.POSITIONS, ORDINARY, positions
        yield Rank.LIVE, ORDINARY, live - positions
        yield (
            Rank.LIVE,
            ORDINARY,
            (fresh := (self._fresh - done).last(spare) if self._fresh else Spans()),
        )
        for lane, replay in taken.replays.items():
            yield Rank.BACKLOG, lane, taken.done[lane].gaps(0, min(replay.last, head))
        yield Rank.BACKLOG, ORDINARY, done.gaps(0, min(self._live_after, head)) - positions - fresh

    def forget_settled(self, progress: Progress) -> None:
        done = progress.done[ORDINARY]
        self._positions = {n: each for n, each in self._positions.items() if each[1] not in done}
        self._fresh = self._fresh and self._fresh - done

    def _catch_up(self, done: Spans, head: int, page: int, room: Room) -> None:
        """Leave all but the latest page as backlog, and look for what in it cannot wait."""
        traits = self._rules.traits
        page = 0 if traits.sketches or room.rank < Rank.LIVE else page
        live = done.gaps(self._live_after, head)
        may_jump = not self._rules.in_order and (room.is_rationed or len(done) < MAX_RUNS * 0.9)
        if may_jump and live.size > (page and max(page * traits.window, _ALWAYS_IN_ORDER)):
            self._live_after, self._surveyed = head - page, head
            self._unsurveyed |= live
            fresh = self._outbox.fresh_places(room.now - _FRESH, room.now + MINUTE)
            self._fresh = Spans.of(fresh).within(0, self._live_after) - done
        if self._unsurveyed:
            after = self._unsurveyed.edges[0]
            through = min(after + ROWS_SEARCHED_AT_ONCE, self._unsurveyed.edges[-1])
            for device, *newest in self._outbox.newest_positions(after, through):
                known = self._positions.get(device, (-sys.maxsize, 0))
                self._positions[device] = max(known, (newest[0], newest[1]))
            self._unsurveyed -= [(after, through)]


def _is_urgent_only(room: Room, parcel: Parcel) -> bool:
    return room.rank == Rank.URGENT or (room.needs_urgent and not parcel.records)
