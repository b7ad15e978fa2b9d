"""Frames that are stored but wait to be decoded, so that a slow profile holds up nobody else.

Each device has a lane, and lanes take turns between other commits. A lane keeps its own copy of a
frame, since retention takes an event that has made no record for one that is done with.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import chain, islice, zip_longest
from typing import Any, Final

import msgspec
from msgspec.structs import astuple

from waystation.clock import Stamp
from waystation.intake.batches import Batch
from waystation.intake.directory import Known
from waystation.store.gateway import GatewayStore
from waystation.transport import Arrival

log = logging.getLogger(__name__)

NOTE: Final = "its profile is slow, so it waits its turn to be decoded"
# Seconds. Decoding is slow if it takes over this for each reading.
SLOW: Final = 0.001
# Slow decoding in one commit: for a device, and for all that have one kind of profile.
DEVICES_SHARE: Final = 0.25
_KINDS_SHARE: Final = 1.0
# A busy machine stalls any profile now and then, which must not make that one slow.
_MOST_CHARGED: Final = 0.1
_CREDIT_PER_FRAME: Final = 0.0001
_TURN: Final = 0.1
_FRAMES_PER_TURN: Final = 128
_MAX_LANES: Final = 1000
_SHARED_LANE: Final = 0  # for devices past that
_MEMORY: Final = "waiting frames"
_LANES: Final = "lanes"

_decode = msgspec.msgpack.Decoder(tuple[str, Stamp, int, Arrival]).decode


class Waited(Arrival, gc=False):
    """One whose turn has come."""

    lane: int = 0
    number: int = 0
    event: int = 0


class Lanes:
    """Lives within one transaction."""

    def __init__(self, store: GatewayStore) -> None:
        self._memory = store.memory(_MEMORY)
        self._began = time.monotonic()
        self._has_served = self._has_changed = False
        self._spent = defaultdict[object, float](float)
        self._lanes: dict[int, range] = {}  # the longest unserved first
        for lane, first, end in self._memory.get(_LANES) or ():
            # A damaged store may have lost some.
            kept = (n for n in range(first, end) if self._memory.get(_key(lane, n)))
            if (first := next(kept, end)) < end:
                self._lanes[lane] = range(first, end)
        self.are_needed = bool(self._lanes)

    def charge(self, known: Known, seconds: float) -> None:
        self.are_needed = True
        for payer in (known.device, type(known.profile)):
            self._spent[payer] += min(seconds, _MOST_CHARGED)

    def must_wait(self, known: Known, frames_so_far: int) -> bool:
        if not known.device or known.profile is None:
            return False
        credit = frames_so_far * _CREDIT_PER_FRAME
        return (
            known.device in self._lanes
            or self._spent.get(known.device, 0) > DEVICES_SHARE + credit
            or self._spent.get(type(known.profile), 0) > _KINDS_SHARE + credit
        )

    def add(self, device: int, source: str, stamp: Stamp, event: int, arrival: Arrival) -> None:
        lane = device if device in self._lanes or len(self._lanes) < _MAX_LANES else _SHARED_LANE
        if not self._lanes:
            text = "%s: the profile of %s is slow, so its frames are stored and decoded in turn"
            log.warning(text, source, arrival.sender)
        numbers = self._lanes.get(lane, range(0))
        letter = msgspec.msgpack.encode((source, stamp, event, arrival))
        self._memory.set(_key(lane, numbers.stop), letter)
        self._lanes[lane], self._has_changed = range(numbers.start, numbers.stop + 1), True

    def take_out(self, frame: Waited) -> bool:
        """False once the turn is over."""
        if self._has_served and time.monotonic() > self._began + _TURN:
            return False
        self._memory.set(_key(frame.lane, frame.number), None)
        if rest := range(frame.number + 1, self._lanes.pop(frame.lane, range(0)).stop):
            self._lanes[frame.lane] = rest
        self._has_served = self._has_changed = True
        return True

    def save(self) -> None:
        if self._has_changed:
            lanes = [(lane, each.start, each.stop) for lane, each in self._lanes.items()]
            self._memory.set(_LANES, lanes or None)
            self._has_changed = False


def next_turn(recall: Callable[[str, str], Any]) -> list[Batch]:
    """A frame from each lane, and round again."""
    lanes = [
        zip_longest((), range(first, end), fillvalue=lane)
        for lane, first, end in recall(_MEMORY, _LANES) or ()
    ]
    places = filter(None, chain.from_iterable(zip_longest(*lanes)))
    letters = ((place, letter) for place in places if (letter := recall(_MEMORY, _key(*place))))
    batches = []
    for place, letter in islice(letters, _FRAMES_PER_TURN):
        source, stamp, event, arrival = _decode(letter)
        fields: tuple[Any, ...] = (*astuple(arrival), *place, event)
        batches.append(Batch(source, stamp, [Waited(*fields)]))
    return batches


def _key(lane: int, number: int) -> str:
    return f"{lane}/{number:09}"
