"""Positions and events in a few bytes each. docs/upstreams/iridium.md specifies the bits.

A sketch has its record's key and time exactly, so that the full copy can take its place.
"""

import zlib
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Annotated, Final, TypeAlias

import msgspec
from msgspec import Meta, Struct

from waystation import values
from waystation.model import (
    QUEUED,
    TIME_SOURCES,
    UNSYNCED_CLOCK,
    Delivery,
    Device,
    Record,
    RecordType,
    Values,
)
from waystation.times import EARLIEST, LATEST, MINUTE, SECOND
from waystation.wire import bits
from waystation.wire.bits import COUNT_BITS, BitReader

MAX_OF_A_TYPE: Final = 2**COUNT_BITS - 1
COORDINATES: Final = ("lat", "lon")
_GRADE_BITS: Final = 2
_FLAGS: Final = UNSYNCED_CLOCK | QUEUED  # the others make a record invalid
_MAX_PLACES: Final = 30
_MAX_EVENT_BYTES: Final = values.MAX_BYTES
_RAW_DEFLATE: Final = -15

_Places: TypeAlias = Annotated[int, Meta(ge=-_MAX_PLACES, le=_MAX_PLACES)]
_Event: TypeAlias = Values | tuple[Values, dict[str, _Places]]
_decode_events = msgspec.msgpack.Decoder(list[_Event]).decode


class Grade(Struct, frozen=True):
    places: int  # of a degree
    ingestion_unit: int


GRADES: Final = (Grade(5, SECOND), Grade(5, MINUTE), Grade(4, MINUTE))


class UnusableError(Exception):
    """The text says why a message gives no records, and quotes nothing from it."""


class Sketches(Struct):
    records: list[Record]  # their `device` is a place in `uids`
    uids: list[str]


def can_sketch(record: Record) -> bool:
    if record.type == "event":
        return True
    place = [record.values.get(name) for name in COORDINATES]
    return all(isinstance(each, int | float) and abs(each) <= 360 for each in place)


def encode(records: Sequence[Record], devices: Mapping[int, Device], grade: Grade) -> bytes | None:
    """None if the events are more than a reader would unpack."""
    ordered = sorted(records, key=lambda record: record.key_time)
    positions = [record for record in ordered if record.type == "position"]
    events = [record for record in ordered if record.type == "event"]
    head = bits.fixed(GRADES.index(grade), _GRADE_BITS)
    head += _write_keys_and_times(positions, devices, grade) + _write_places(positions, grade)
    head += _write_keys_and_times(events, devices, grade)
    if not events:
        return bits.to_bytes(head)
    plain = msgspec.msgpack.encode(
        [(each.values, each.precision) if each.precision else each.values for each in events]
    )
    if len(plain) > _MAX_EVENT_BYTES:
        return None
    deflated = zlib.compress(plain, 9, _RAW_DEFLATE)
    return min(bits.to_bytes(head + "0") + plain, bits.to_bytes(head + "1") + deflated, key=len)


def decode(body: bytes, source: str, delivered_at: int) -> Sketches:
    """Each has one delivery, by satellite and through this source."""
    reader, uids = BitReader(body), dict[int, int]()
    try:
        grade = GRADES[reader.fixed(_GRADE_BITS)]
        positions = _read_keys_and_times(reader, "position", grade, uids)
        _read_places(reader, positions, grade)
        events = _read_keys_and_times(reader, "event", grade, uids)
        _read_events(reader, events)
    except (ValueError, IndexError, RecursionError, zlib.error, msgspec.DecodeError):
        raise UnusableError("it passes its check, but is malformed") from None
    records = positions + events
    for record in records:
        record.deliveries[0].source, record.deliveries[0].path_time = source, delivered_at
    return Sketches(records, [f"{uid:010x}" for uid in uids])


def _write_keys_and_times(
    records: Sequence[Record], devices: Mapping[int, Device], grade: Grade
) -> str:
    count = bits.fixed(len(records), COUNT_BITS)
    if not records:
        return count
    columns = (
        [later.key_time - earlier.key_time for earlier, later in pairwise(records)],
        [int(devices[each.device].uid, 16) for each in records],
        [each.fingerprint for each in records],
        [TIME_SOURCES.index(each.time_source) for each in records],
        [each.flags & _FLAGS for each in records],
        [_offset(each.time, each) for each in records],
        [int(each.device_time is None) for each in records],
        [_offset(each.device_time, each) for each in records],
    )
    # Live records share their delay, and those from a log share their time of ingestion.
    unit = grade.ingestion_unit
    delays = "0" + bits.column([_offset(each.ingested_at, each) // unit for each in records])
    moments = "1" + bits.column([each.ingested_at // unit for each in records])
    first = bits.signed(records[0].key_time)
    return count + first + "".join(map(bits.column, columns)) + min(delays, moments, key=len)


def _offset(time: int | None, record: Record) -> int:
    return 0 if time is None else time - record.key_time


def _read_keys_and_times(
    reader: BitReader, kind: RecordType, grade: Grade, uids: dict[int, int]
) -> list[Record]:
    if not (count := reader.fixed(COUNT_BITS)):
        return []
    first = reader.signed()
    keys = list(accumulate(reader.column(count - 1), initial=first))
    columns = [reader.column(count) for _ in range(7)]
    are_moments, records = reader.fixed(1), []
    rows = zip(keys, *columns, reader.column(count), strict=True)
    for key, uid, fingerprint, source, flags, shift, is_clockless, stated, ingestion in rows:
        ingested_at = ingestion * grade.ingestion_unit + (0 if are_moments else key)
        moments = key, key + shift, key + stated, ingested_at
        is_timely = min(moments) >= EARLIEST and max(moments) <= LATEST
        is_named = 0 <= uid < 2**40 and 0 <= fingerprint < 2**60 and source >= 0
        if not (is_timely and is_named) or flags & ~_FLAGS:
            raise ValueError("a field is out of range")
        record = Record(
            uids.setdefault(uid, len(uids)),
            kind,
            key,
            fingerprint,
            key + shift,
            TIME_SOURCES[source],
            None if is_clockless else key + stated,
            {},
            [Delivery("satellite", "", ingested_at)],
            flags,
            revision=0,
        )
        records.append(record)
    return records


def _write_places(positions: Sequence[Record], grade: Grade) -> str:
    written = ""
    for name in COORDINATES if positions else ():
        declared = [(each.precision or {}).get(name, grade.places) for each in positions]
        written += bits.column([round(each.values[name] * 10**grade.places) for each in positions])
        written += bits.column([max(grade.places - places, 0) for places in declared])
    return written


def _read_places(reader: BitReader, positions: Sequence[Record], grade: Grade) -> None:
    for name in COORDINATES if positions else ():
        degrees, lacking = reader.column(len(positions)), reader.column(len(positions))
        for record, scaled, fewer in zip(positions, degrees, lacking, strict=True):
            if abs(scaled) > 360 * 10**grade.places or not 0 <= fewer <= grade.places + _MAX_PLACES:
                raise ValueError("a place is out of range")
            record.values[name] = scaled / 10**grade.places
            record.precision = {**(record.precision or {}), name: grade.places - fewer}


def _read_events(reader: BitReader, events: Sequence[Record]) -> None:
    if not events:
        return
    is_deflated, packed = reader.fixed(1), reader.rest()
    if is_deflated:
        packed = zlib.decompressobj(_RAW_DEFLATE).decompress(packed, _MAX_EVENT_BYTES)
    for record, event in zip(events, _decode_events(packed), strict=True):
        record.values, record.precision = (event, None) if isinstance(event, dict) else event
        if not record.values or values.sift(record.values, []) != record.values:
            raise ValueError("an event has values that no gateway stores")
