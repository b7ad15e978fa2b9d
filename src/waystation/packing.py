"""A record as a flat row of small numbers, which is how the store and the wire both hold it.

What many records share is their `Shape`, which is written once. What few have is their `Detail`.
Times are offsets from the record's `key_time`.
"""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Struct

from waystation.model import Basis, Delivery, Path, Record, RecordType, TimeSource, Twin
from waystation.times import EARLIEST, LATEST

_SPAN = LATEST - EARLIEST
Offset: TypeAlias = Annotated[int, Meta(ge=-_SPAN, le=_SPAN)]
Natural: TypeAlias = Annotated[int, Meta(ge=0, le=2**62)]
Label: TypeAlias = Annotated[str, Meta(max_length=128)]


class Shape(Struct, frozen=True, omit_defaults=True, gc=False):
    type: RecordType
    time_source: TimeSource
    names: tuple[Label, ...]
    # Of the first delivery.
    path: Path
    source: Label
    gateway: Label | None = None
    clockless: bool = False  # there is no device time
    project: Label | None = None
    entity: Label | None = None


class PackedDelivery(Struct, array_like=True, omit_defaults=True, gc=False):
    path: Path
    source: Label
    ingested_at: Offset
    path_time: Offset | None = None
    count: Natural = 1
    last_seen_at: Offset | None = None
    event: Natural = 0
    gateway: Label | None = None


class Detail(Struct, array_like=True, omit_defaults=True, gc=False):
    # All of them, or none if the row and its shape say everything about the only one.
    deliveries: list[PackedDelivery] = []
    # signature, form, time, within, within_form
    twins: list[tuple[Natural, Natural, Offset, Offset, Offset]] = []
    device_time: Offset = 0
    reason: str | None = None
    precision: dict[str, Annotated[int, Meta(ge=-30, le=30)]] | None = None
    skew: Offset | None = None
    uncurated: Offset | None = None
    curated_at: Offset | None = None
    basis: Basis | None = None  # it means nothing to another store


class Row(Struct, array_like=True, gc=False):
    shape: Shape
    device: int
    key_time: int
    fingerprint: int
    revision: int
    flags: int
    time: int | None
    ingested_at: int
    event: int
    values: Sequence[Any]
    detail: Detail | None


def pack(record: Record) -> Row:
    first, base = record.deliveries[0], record.key_time
    shape = Shape(
        record.type,
        record.time_source,
        tuple(record.values),
        first.path,
        first.source,
        first.gateway,
        record.device_time is None,
        record.project,
        record.entity,
    )
    return Row(
        shape,
        record.device,
        base,
        record.fingerprint,
        record.revision,
        record.flags,
        None if record.time is None else record.time - base,
        first.ingested_at - base,
        first.event,
        tuple(record.values.values()),
        _detail(record),
    )


def unpack(row: Row) -> Record:
    shape, base, detail = row.shape, row.key_time, row.detail
    record = Record(
        row.device,
        shape.type,
        base,
        row.fingerprint,
        None if row.time is None else base + row.time,
        shape.time_source,
        None if shape.clockless else base,
        dict(zip(shape.names, row.values, strict=True)),
        [
            Delivery(
                shape.path, shape.source, base + row.ingested_at, None, row.event, shape.gateway
            )
        ],
        row.flags,
        revision=row.revision,
        project=shape.project,
        entity=shape.entity,
    )
    if detail is not None:
        if detail.deliveries:
            record.deliveries = [_unpack_delivery(packed, base) for packed in detail.deliveries]
        record.twins = tuple(
            Twin(signature, form, base + time, within, within_form)
            for signature, form, time, within, within_form in detail.twins
        )
        record.device_time = _add(record.device_time, detail.device_time)
        record.reason, record.precision = detail.reason, detail.precision
        record.skew, record.basis = detail.skew, detail.basis
        record.uncurated = _add(detail.uncurated, base)
        record.curated_at = _add(detail.curated_at, base)
    return record


def _detail(record: Record) -> Detail | None:
    first, base = record.deliveries[0], record.key_time
    one_plain = len(record.deliveries) == 1 and first.path_time is None and first.count == 1
    device_time = 0 if record.device_time is None else record.device_time - base
    has_more = record.twins or device_time or record.reason or record.precision or record.basis
    if one_plain and not has_more and record.skew is None and record.uncurated is None:
        return None
    return Detail(
        [] if one_plain else [_pack_delivery(delivery, base) for delivery in record.deliveries],
        [(t.signature, t.form, t.time - base, t.within, t.within_form) for t in record.twins],
        device_time,
        record.reason,
        dict(record.precision) if record.precision else None,
        record.skew,
        _add(record.uncurated, -base),
        _add(record.curated_at, -base),
        record.basis,
    )


def _pack_delivery(delivery: Delivery, base: int) -> PackedDelivery:
    return PackedDelivery(
        delivery.path,
        delivery.source,
        delivery.ingested_at - base,
        _add(delivery.path_time, -base),
        delivery.count,
        _add(delivery.last_seen_at, -base),
        delivery.event,
        delivery.gateway,
    )


def _unpack_delivery(packed: PackedDelivery, base: int) -> Delivery:
    return Delivery(
        packed.path,
        packed.source,
        base + packed.ingested_at,
        _add(packed.path_time, base),
        packed.event,
        packed.gateway,
        packed.count,
        _add(packed.last_seen_at, base),
    )


def _add(time: int | None, offset: int) -> int | None:
    return None if time is None else time + offset
