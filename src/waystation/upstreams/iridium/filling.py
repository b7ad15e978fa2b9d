"""Choosing the records that go into one message."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Final

from msgspec import Struct

from waystation.model import Device, Record
from waystation.wire import sketches
from waystation.wire.sketches import GRADES, Grade

# Detail is given up only if that brings a message to this many records.
WORTHWHILE: Final = 20


class Filling(Struct):
    records: list[Record]
    body: bytes


class Filler(Struct):
    devices: Mapping[int, Device]
    room: int  # bytes

    def objection(self, record: Record) -> str | None:
        """Why it can never be sent."""
        if not sketches.can_sketch(record):
            return "its lat and lon are not degrees"
        if record.type == "event" and self._encode([record], GRADES[0]) is None:
            return "it is too large for a satellite message"
        return None

    def fill(self, records: Sequence[Record]) -> Filling:
        """With the first events that fit, and then the first positions."""
        finest = self._fill(records, GRADES[0])
        if len(finest.records) >= min(WORTHWHILE, len(records)):
            return finest
        coarser = (self._fill(records, grade) for grade in GRADES[1:])
        return next((each for each in coarser if len(each.records) >= WORTHWHILE), finest)

    def _fill(self, records: Sequence[Record], grade: Grade) -> Filling:
        filling = Filling([], b"")
        for kind in ("event", "position"):
            waiting = [record for record in records if record.type == kind]
            filling = self._extend(filling, waiting[: sketches.MAX_OF_A_TYPE], grade)
        return filling

    def _extend(self, filling: Filling, waiting: list[Record], grade: Grade) -> Filling:
        fitting = [filling]

        def overflows(count: int) -> bool:
            records = filling.records + waiting[:count]
            if body := self._encode(records, grade):
                fitting.append(Filling(records, body))
            return body is None

        bisect_left(range(1, len(waiting) + 1), True, key=overflows)
        return fitting[-1]

    def _encode(self, records: Sequence[Record], grade: Grade) -> bytes | None:
        body = sketches.encode(records, self.devices, grade)
        return body if body and len(body) <= self.room else None
