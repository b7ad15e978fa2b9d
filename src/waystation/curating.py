"""Making and undoing a curation, in a gateway's store or a receiver's, running or not."""

import time
from collections.abc import Callable
from typing import Final

from msgspec import Struct

from waystation import control
from waystation.config.gateway import GatewayConfig
from waystation.config.receiver import ReceiverConfig
from waystation.derive.service import settle
from waystation.merging import content
from waystation.model import INVALID, RETRACTED, Record
from waystation.store import opening
from waystation.store.base import Store
from waystation.timekeeping.correcting import Book, Curation, correct
from waystation.timekeeping.jobs import RECORDS_PER_STEP
from waystation.views.devices import present

_POLL: Final = 0.1


class Preview(Struct):
    records: int = 0
    become_valid: int = 0
    become_invalid: int = 0
    reattributed: int = 0
    # The earliest and the latest of them, each as its time before and after.
    first: tuple[int, int] | None = None
    last: tuple[int, int] | None = None


def carry_out(store: Store, request: control.Curate | control.Undo) -> int:
    """The curation's number."""
    with store.transaction():
        if isinstance(request, control.Curate):
            return store.corrections.curate(request.curation)
        store.corrections.undo(request.number, request.at)
        return request.number


def preview(store: Store, config: GatewayConfig | ReceiverConfig, curation: Curation) -> Preview:
    """What a new curation would do, worked out by the code that would do it."""
    ours, device = store.corrections.book, curation.device
    curations = {device: [*ours.curations.get(device, ()), curation]}
    book, found = Book(ours.is_receivers, curations, ours.assignments), Preview()
    done, last = 0, store.records.head()
    while done < last:
        records, done = store.records.stretch(done, last, device, RECORDS_PER_STEP)
        for record in records:
            time, was_invalid, before = record.time, record.flags & INVALID, content(record)
            owner = record.project, record.entity
            correct(record, book, config.time_rules)
            if time is not None and content(record) != before and not record.flags & RETRACTED:
                _count(found, record, time, bool(was_invalid))
                found.reattributed += owner != (record.project, record.entity)
    return found


def _count(found: Preview, record: Record, old_time: int, was_invalid: bool) -> None:
    is_invalid, move = bool(record.flags & INVALID), (old_time, record.time or 0)
    found.records += 1
    found.become_valid += was_invalid and not is_invalid
    found.become_invalid += is_invalid and not was_invalid
    found.first, found.last = min(found.first or move, move), max(found.last or move, move)


def apply(
    config: GatewayConfig | ReceiverConfig,
    request: control.Curate | control.Undo,
    report: Callable[[int], None],
) -> int:
    """Returns the curation's number once every record follows it. `report` hears what is left."""
    with control.connect(config.store_path) as client:
        if client is not None:
            number = client.ask(request, int)
            with opening.for_reading(config) as store:
                while remaining := store.corrections.remaining():
                    report(remaining)
                    client.ask(control.AskStatus(), object)  # fails if the daemon has gone
                    time.sleep(_POLL)
            return number
    with opening.for_writing(config) as store:
        number = carry_out(store, request)
        settle(store, config.time_rules, config.plan, present(config, store), report)
        return number
