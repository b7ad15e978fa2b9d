"""A record as every output shows it."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from waystation.identity import format_key
from waystation.model import FLAG_NAMES, INVALID, PATH_TIME_NAMES, Delivery, Device, Record
from waystation.store.base import Store
from waystation.store.listing import Listing, all_of
from waystation.store.receiver import ReceiverStore
from waystation.timekeeping.correcting import Curation
from waystation.times import EARLIEST, LATEST, format_duration, format_time

View: TypeAlias = dict[str, Any]


def listing(store: Store, devices: Sequence[int] | None, invalid_too: bool) -> Iterator[View]:
    return show_all(store, Listing(store, all_of(devices, invalid_too)))


def show_all(store: Store, records: Listing) -> Iterator[View]:
    for page in records.pages():
        yield from show_records(store, page)


def show_records(store: Store, records: Sequence[Record]) -> list[View]:
    views = [show_record(store.devices.get(record.device), record) for record in records]
    if isinstance(store, ReceiverStore):
        receipts = store.receipt_times(records)
        for record, view in zip(records, views, strict=True):
            collected_at, loaded_at = receipts.get(record.id, (None, None))
            view["site"] = store.devices.get(record.device).site
            view["collected_at"] = format_time(collected_at)
            view["loaded_at"] = format_time(loaded_at)
    return views


def show_record(device: Device, record: Record) -> View:
    """As a gateway has it."""
    view = {
        "key": format_key(device.uid, record),
        "revision": record.revision,
        "device": device.name,
        "type": record.type,
        "time": format_time(record.time),
        "time_source": record.time_source,
        "device_time": format_time(record.device_time),
        "ingested_at": format_time(record.ingested_at),
        "values": record.values,
        "valid": not record.flags & INVALID,
        "flags": [name for bit, name in FLAG_NAMES.items() if record.flags & bit],
        "project": record.project,
        "entity": record.entity,
        "deliveries": [_show_delivery(each, n == 0) for n, each in enumerate(record.deliveries)],
    }
    if record.reason:
        view["reason"] = record.reason
    if record.precision:
        view["precision"] = record.precision
    return view


def show_curation(store: Store, curation: Curation) -> View:
    return {
        "curation": curation.id,
        "device": store.devices.get(curation.device).name,
        "from": format_time(curation.start) if curation.start > EARLIEST else None,
        "until": format_time(curation.end) if curation.end <= LATEST else None,
        "shift": format_shift(curation.shift),
        "shift_ms": curation.shift,
        "only": curation.only,
        "reason": curation.reason,
        "author": curation.author,
        "made_at": format_time(curation.made_at),
        "undone_at": format_time(curation.undone_at),
    }


def format_shift(shift: int) -> str:
    return f"{'-' if shift < 0 else '+'}{format_duration(abs(shift))}"


def _show_delivery(delivery: Delivery, first: bool) -> View:
    view = {
        "path": delivery.path,
        "first": first,
        "source": delivery.source,
        "ingested_at": format_time(delivery.ingested_at),
        "count": delivery.count,
    }
    if delivery.path_time is not None:
        view[PATH_TIME_NAMES.get(delivery.path, "path_time")] = format_time(delivery.path_time)
    if delivery.last_seen_at is not None:
        view["last_seen_at"] = format_time(delivery.last_seen_at)
    if delivery.gateway is not None:
        view["gateway"] = delivery.gateway
    return view
