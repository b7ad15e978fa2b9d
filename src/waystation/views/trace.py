"""Every delivery and decision behind one record."""

from collections.abc import Iterator
from typing import Final

from waystation import model
from waystation.config.policies import TimeRules
from waystation.errors import UserError
from waystation.identity import parse_key
from waystation.model import Record, TimeSource
from waystation.store.base import Store
from waystation.store.gateway import GatewayStore
from waystation.store.receiver import ReceiverStore
from waystation.timekeeping.correcting import correct
from waystation.times import format_time
from waystation.views.events import show_event
from waystation.views.records import View, format_shift, show_record, show_records

_TIME_SOURCES: Final[dict[TimeSource, str]] = {
    "curated": "The gateway's operator corrected its time.",
    "true": "Its time is exact: the device had it from GNSS, or sent it as true_ts.",
    "derived": "The device's clock was measurably off, and its time is corrected for that.",
    "device": "Its time is the device's own, unchanged.",
    "network": "The device stated no time, so its time is when the network received it.",
    "gateway": "The device stated no time, so its time is when the gateway received it.",
}
_FLAGS: Final = {
    model.CLOCK_AHEAD: "It is invalid, as the device's clock is ahead: {reason}.",
    model.BAD_TS: "It is invalid, as its time cannot be used: {reason}.",
    model.TOO_OLD: "It is invalid, as it was {reason}.",
    model.CONFLICT: "It disagrees with a copy that came earlier. That one stands.",
    model.RETRACTED: "It is retracted: another record holds this reading.",
    model.UNSYNCED_CLOCK: "Nothing vouched for the gateway's clock when it arrived.",
    model.QUEUED: "It had waited on its way, so it was read earlier than its time says.",
}
_NO_EVENT: Final = {"note": "retention has removed its frame"}


def trace(store: Store, key: str) -> View:
    record = _find(store, key)
    others = store.records.sharing_time_with(record)
    conflicts = [
        other
        for other in others
        if (other.flags | record.flags) & model.CONFLICT and not other.flags & model.RETRACTED
    ]
    (view,) = show_records(store, [record])
    view["decisions"] = _decisions(store, record)
    view["conflicts"] = show_records(store, conflicts)
    if isinstance(store, GatewayStore):
        for delivery, shown in zip(record.deliveries, view["deliveries"], strict=True):
            event = store.events.find(delivery.event)
            shown.update((show_event(store, event) if event else _NO_EVENT) | shown)
    elif isinstance(store, ReceiverStore):
        view["claims"] = _claims(store, record)
    return view


def _find(store: Store, text: str) -> Record:
    parsed = parse_key(text)
    if parsed is None:
        raise UserError(f"{text!r} is not a record key. `waystation records` shows the keys.")
    time, uid, kind, fingerprint = parsed
    if device := store.devices.with_uid(uid):
        key = time, device.id, kind, fingerprint
        records = store.records.by_keys([key])
        is_gone = not records or records[0].flags & model.RETRACTED
        if is_gone and isinstance(store, ReceiverStore) and (ours := store.record_claimed_as(key)):
            return store.records.by_id(ours)
        if records:
            return records[0]
        if isinstance(store, GatewayStore) and store.expired.rows_of([key]):
            fix = "It was delivered, so look for it upstream."
            raise UserError(f"The record {text} has expired, and only its key is kept. {fix}")
    hope = (
        " It is being salvaged, so the record may yet come back." if store.missing_through else ""
    )
    raise UserError(f"There is no record {text} in this store.{hope}")


def _time_decisions(store: Store, record: Record) -> Iterator[str]:
    before = record.basis.source if record.basis else record.time_source
    yield _TIME_SOURCES[before]
    time, stated = record.time if record.uncurated is None else record.uncurated, record.device_time
    if before == "derived" and time is not None and stated is not None:
        measure = "the frame itself" if record.skew is None else "its heartbeats or its sent_ts"
        yield f"It said {format_time(stated)}, and {measure} showed {format_shift(time - stated)}."
    elif record.skew is not None and not record.flags & model.UNSYNCED_CLOCK:
        yield "Its clock was measured, and was within a few seconds of ours."
    for each in correct(record.duplicate(), store.corrections.book, TimeRules()):
        yield f"Curation {each.id} shifted it by {format_shift(each.shift)}: {each.reason}"
    if record.uncurated is not None:
        yield f"Before curation its time was {format_time(record.uncurated)}."
    first = record.deliveries[0].event
    event = store.events.find(first) if isinstance(store, GatewayStore) else None
    if event and (step := record.ingested_at - event.stamp.at):
        yield f"The gateway's clock was wrong, and was repaired by {format_shift(step)}."
    if record.project or record.entity:
        yield f"At that time its device was assigned to {record.entity or record.project}."


def _decisions(store: Store, record: Record) -> list[str]:
    decisions = list(_time_decisions(store, record))
    decisions += [
        sentence.format(reason=record.reason)
        for flag, sentence in _FLAGS.items()
        if record.flags & flag
    ]
    if (arrivals := sum(delivery.count for delivery in record.deliveries)) > 1:
        decisions.append(f"Its {arrivals} arrivals were recognised as one reading.")
    forms = {twin.form: twin.time for twin in reversed(record.twins) if twin.within}
    if len(set(forms.values())) > 1:
        times = " and ".join(str(format_time(time)) for time in sorted(forms.values()))
        decisions.append(f"It came as near twins, in forms dated {times}.")
    if record.revision > 1:
        decisions.append(
            f"It is at revision {record.revision}, as later copies or corrections changed it."
        )
    return decisions


def _claims(store: ReceiverStore, record: Record) -> list[View]:
    views = []
    for claim in store.claims_on(record.id):
        batch = store.batch_times(claim.last_batch)
        views.append(
            show_record(store.devices.get(claim.device), store.claimed(claim))
            | {
                "gateway": batch.gateway,
                "agrees": claim.record == record.id,
                "sent_at": format_time(batch.sent_at),
                "collected_at": format_time(batch.collected_at),
                "loaded_at": format_time(batch.loaded_at),
            }
        )
    return views
