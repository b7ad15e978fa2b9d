"""Choosing what goes into an upstream's next page. It runs on the store's thread."""

import sys
from collections.abc import Iterator
from contextlib import closing
from typing import Final

from msgspec import Struct, field

from waystation.model import Device, Record
from waystation.spans import Spans
from waystation.store.base import Store
from waystation.store.outbox import Outbox, lane_of
from waystation.store.progress import ORDINARY, URGENT, Progress, Stretches
from waystation.store.queries import ROWS_SEARCHED_AT_ONCE
from waystation.times import MINUTE
from waystation.upstreams.budget import Rank
from waystation.upstreams.rules import Rules

_RECORD_WEIGHT: Final = 8
_NAME_WEIGHT: Final = 2  # added to its length
_MAX_NAMES_WEIGHT: Final = 256 * 1024
_MAX_FILTERED: Final = 5000
_ALWAYS_IN_ORDER: Final = 20
_FRESH: Final = 5 * MINUTE


class Room(Struct):
    """What the next page may hold."""

    weight: int = sys.maxsize
    records: int = sys.maxsize
    values: int | None = None
    rank: Rank = Rank.BACKLOG  # the least valuable
    needs_urgent: bool = False  # without an urgent record there is to be no page
    last: int = sys.maxsize  # place
    now: int = 0
    known: Progress | None = None  # what has gone another way, and needs no revising here


class Parcel(Struct):
    """A page, with the stretches of each lane that its answer will settle."""

    rank: Rank = Rank.BACKLOG  # of its most valuable record
    covers: Stretches = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    devices: dict[int, Device] = field(default_factory=dict)
    weight: int = 0
    allowed: int = 0  # the weight that it could have had
    is_full: bool = False
    is_last: bool = False  # nothing more could be sent
    time_outs: int = 0
    sent_at: float = 0.0

    def part(self, after: int, through: int) -> "Parcel":
        """To be read again."""
        covers = [(lane, spans.within(after, through)) for lane, spans in self.covers]
        return Parcel(self.rank, [(lane, spans) for lane, spans in covers if spans])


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
        packer = _Packer(self._store, self._outbox, self._rules, taken, room)
        for rank, lane, spans in self._waiting(taken, room, packer.parcel):
            if rank > room.rank:
                break
            if not packer.add(rank, lane, spans):
                return self._weighed(packer.parcel)
        packer.parcel.is_last = not self._unsurveyed or _is_urgent_only(room, packer.parcel)
        return self._weighed(packer.parcel)

    def read_again(self, taken: Progress, parcel: Parcel) -> Parcel:
        """The same records in the same order, but for those that have since changed."""
        packer = _Packer(self._store, self._outbox, self._rules, taken, Room(), bounded=False)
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
        self._catch_up(done, head, page, room)
        if self._unsurveyed:
            return
        live = done.gaps(self._live_after, head)
        latest = live.within(self._surveyed, head)
        if room.rank >= Rank.LIVE and latest.size <= max(page // 2, 1):  # it delays nothing
            yield Rank.LIVE, ORDINARY, latest
            done, live = done | latest, live - latest
        positions = Spans.of(place for _, place in self._positions.values() if place not in done)
        yield Rank.POSITIONS, ORDINARY, positions
        yield Rank.LIVE, ORDINARY, live - positions
        yield Rank.LIVE, ORDINARY, (fresh := self._fresh - done if self._fresh else Spans())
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
        if (
            live.size > (page and max(page * traits.window, _ALWAYS_IN_ORDER))
            and not self._rules.in_order
        ):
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


class _Packer:
    def __init__(
        self,
        store: Store,
        outbox: Outbox,
        rules: Rules,
        taken: Progress,
        room: Room,
        bounded: bool = True,
    ) -> None:
        self.parcel = Parcel(allowed=room.weight)
        self._store, self._outbox, self._rules = store, outbox, rules
        self._taken, self._room = taken, room
        self._shapes: set[tuple[str, ...]] = set()
        self._values = self._names_weight = 0
        # These keep a turn at the store short, however little passes the filters.
        self._unsearched = ROWS_SEARCHED_AT_ONCE * 2 if bounded else sys.maxsize
        self._unfiltered = _MAX_FILTERED if bounded else sys.maxsize

    def add(self, rank: Rank, lane: int, spans: Spans) -> bool:
        """Whether it came to the end of them."""
        if not spans:
            return True
        before, reached = len(self.parcel.records), 0
        for after, through in spans:
            reached = self._add_run(lane, after, min(through, after + self._unsearched))
            self._unsearched -= reached - after
            if reached < through:
                break
        self.parcel.covers.append((lane, spans.within(0, reached)))
        if len(self.parcel.records) > before:
            self.parcel.rank = min(self.parcel.rank, rank)
        return reached == spans.edges[-1]

    def _add_run(self, lane: int, after: int, through: int) -> int:
        """The place up to which it came."""
        parcel, room, outbox, rules = self.parcel, self._room, self._outbox, self._rules
        replay = self._taken.replays.get(lane)
        if lane > ORDINARY and replay is None:
            return through
        takes_all = rules.takes_all and replay is None
        with closing(outbox.read(replay or lane, rules.types, after, through)) as found:
            for record, size in found:
                device = parcel.devices.get(record.device) or self._store.devices.get(record.device)
                if not takes_all and not self._wants(record, device, replay is not None):
                    self._unfiltered -= 1
                    if self._unfiltered <= 0:
                        return outbox.place(record)
                    continue
                if (names := tuple(record.values)) not in self._shapes:
                    self._shapes.add(names)
                    self._names_weight += sum(map(len, names)) + _NAME_WEIGHT * len(names)
                self._values += len(names)
                if parcel.records and (
                    parcel.weight >= room.weight
                    or len(parcel.records) >= room.records
                    or self._values > (room.values or self._values)
                    or self._names_weight > _MAX_NAMES_WEIGHT
                ):
                    parcel.is_full = True
                    return outbox.place(record) - 1
                parcel.records.append(record)
                parcel.devices[device.id] = device
                parcel.weight += size + _RECORD_WEIGHT
        return through

    def _wants(self, record: Record, device: Device, is_replayed: bool) -> bool:
        if is_replayed and self._outbox.place(record) not in self._taken.done[lane_of(record)]:
            return False  # it has yet to be sent for the first time
        if (
            (known := self._room.known)
            and not is_replayed
            and record.id in known.done[lane_of(record)]
        ):
            return False
        return self._rules.wants(record, device)
