"""Filling a page from stretches of the change sequence. It runs on the store's thread."""

import math
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Final

from msgspec import Struct, field

from waystation.model import Device, Record
from waystation.spans import Spans
from waystation.store.base import Store
from waystation.store.outbox import Outbox, lane_of
from waystation.store.progress import ORDINARY, Progress, Stretches
from waystation.store.queries import ROWS_SEARCHED_AT_ONCE
from waystation.times import LATEST
from waystation.upstreams.budget import Rank
from waystation.upstreams.rules import Rules

_RECORD_WEIGHT: Final = 8
_MAX_NAMES_WEIGHT: Final = 256 * 1024
_MAX_FILTERED: Final = 5000
# The bytes that a format may add for a record, a delivery and a name: plain, and compressed.
_WRAPPING: Final = {False: (400, 170, 5), True: (30, 0, 0)}


class Room(Struct):
    """What the next page may hold."""

    weight: int = sys.maxsize
    records: int = sys.maxsize
    cost: float = math.inf
    values: int | None = None
    rank: Rank = Rank.BACKLOG  # the least valuable
    needs_urgent: bool = False  # without an urgent record there is to be no page
    is_rationed: bool = False  # the backlog may never go, so it is no use waiting for it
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
    cost: float = 0  # at most about this many bytes
    allowed: int = 0  # the weight that it could have had
    is_full: bool = False
    is_last: bool = False  # nothing more could be sent
    time_outs: int = 0
    sent_at: float = 0.0

    @property
    def is_test(self) -> bool:
        return bool(self.records) and self.records[0].type == "check"

    def part(self, after: int, through: int) -> "Parcel":
        """To be read again."""
        covers = [(lane, spans.within(after, through)) for lane, spans in self.covers]
        return Parcel(self.rank, [(lane, spans) for lane, spans in covers if spans])

    def halves(self, place_of: Callable[[Record], int]) -> list["Parcel"]:
        places = sorted(map(place_of, self.records))
        middle = places[len(places) // 2 - 1]
        return [self.part(0, middle), self.part(middle, sys.maxsize)]


def kept_pages(progress: Progress) -> list[Parcel]:
    """Those that were unanswered when the gateway stopped."""
    done = progress.done
    return [
        Parcel(Rank(rank), waiting)
        for rank, covers in progress.kept
        if (
            waiting := [(n, left) for n, spans in covers if n in done and (left := spans - done[n])]
        )
    ]


class Packer:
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
        self._name_bytes: dict[tuple[str, ...], int] = {}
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
            if lane == ORDINARY:
                self._outbox.insist_on_readable(after, reached)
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
                is_sure = takes_all and record.type != "rollup"
                if not is_sure and not self._wants(record, device, replay is not None):
                    self._unfiltered -= 1
                    if self._unfiltered <= 0:
                        return outbox.place(record)
                    continue
                cost = self._cost(record, size)
                self._values += len(record.values)
                if parcel.records and (
                    parcel.weight >= room.weight
                    or len(parcel.records) >= room.records
                    or parcel.cost + cost > room.cost
                    or self._values > (room.values or self._values)
                    or self._names_weight > _MAX_NAMES_WEIGHT
                ):
                    parcel.is_full = True
                    return outbox.place(record) - 1
                if record.type == "alarm" and record.id in self._taken.open_alarms:
                    record.values["ttl"] = LATEST  # its end is no backfill to one who saw it begin
                parcel.records.append(record)
                parcel.devices[device.id] = device
                parcel.cost += cost
                parcel.weight += size + _RECORD_WEIGHT
        return through

    def _cost(self, record: Record, size: int) -> float:
        compresses = self._rules.traits.compresses
        for_record, for_delivery, for_name = _WRAPPING[compresses]
        is_new = (names := tuple(record.values)) not in self._name_bytes
        if is_new:
            self._name_bytes[names] = len("".join(names).encode()) + (2 + for_name) * len(names)
            self._names_weight += self._name_bytes[names]
        for_names = self._name_bytes[names] if is_new or not compresses else 0
        return size + for_record + for_delivery * len(record.deliveries) + for_names

    def _wants(self, record: Record, device: Device, is_replayed: bool) -> bool:
        if is_replayed:
            is_due = self._outbox.place(record) in self._taken.done[lane_of(record)]
        else:
            is_due = not (self._room.known and _only_revises(self._room.known, record))
        return is_due and self._rules.wants(record, device)


def _only_revises(known: Progress, record: Record) -> bool:
    """Its old place counts as done once it has moved, so it must have moved after that was."""
    done = known.done[lane_of(record)]
    return record.revision == 2 and record.id in done and (record.changed or 0) > done.edges[-1]
