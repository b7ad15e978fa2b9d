"""Corrections that touch many records, in short steps that survive a crash."""

from typing import Final

from msgspec.structs import replace

from waystation.config.policies import TimeRules
from waystation.matching import absorb_twins, reconcile
from waystation.merging import Effect, content
from waystation.model import RETRACTED, UNSYNCED_CLOCK, Record
from waystation.store.base import Store
from waystation.store.corrections import Job
from waystation.store.gateway import GatewayStore
from waystation.store.ledger import StoreLedger
from waystation.store.receiver import ReceiverStore
from waystation.timekeeping.correcting import correct
from waystation.timekeeping.repairing import repair

RECORDS_PER_STEP: Final = 2000


def take_step(store: Store, rules: TimeRules) -> bool:
    """Whether there was anything to do."""
    if store.corrections.next_job() is None:
        return False
    with store.transaction():
        if (job := store.corrections.next_job()) is None:  # another writer has finished it
            return False
        ledger = store.ledger()
        changed_after = job.argument if job.kind == "repair" else 0
        records, job.done = store.records.stretch(
            job.done, job.last, job.device, RECORDS_PER_STEP, changed_after
        )
        records = [ledger.hold(r) for r in records if not (r.flags & RETRACTED or r.is_own_result)]
        if job.kind == "merge":
            _merge(store, ledger, records, job, rules)
        else:
            _correct(store, ledger, records, job, rules)
        ledger.flush()
        store.corrections.save_job(job)
    return True


def _correct(
    store: Store, ledger: StoreLedger, records: list[Record], job: Job, rules: TimeRules
) -> None:
    book, true_times, clocks = store.corrections.book, None, {}
    if job.kind == "repair" and isinstance(store, GatewayStore):
        events = [delivery.event for record in records for delivery in record.deliveries]
        true_times = store.events.true_times(events)
        clocks = store.events.device_clocks([record.deliveries[0].event for record in records])
    for record in records:
        before, basis = content(record), record.basis
        certainty = record.twins, record.flags & UNSYNCED_CLOCK
        arrivals = [delivery.ingested_at for delivery in record.deliveries]
        if true_times is not None:
            true_arrivals = [true_times.get(each.event) for each in record.deliveries]
            repair(record, true_arrivals, clocks.get(record.deliveries[0].event), rules)
        correct(record, book, rules)
        is_newly_timed = certainty != (record.twins, record.flags & UNSYNCED_CLOCK)
        if record.twins and is_newly_timed and not record.flags & RETRACTED:
            absorb_twins(ledger, record)  # the wrong clock may have hidden that it is a repeat
        if content(record) != before:
            record.revision += 1
            ledger.update(record, Effect.REVISED)
        elif arrivals != [delivery.ingested_at for delivery in record.deliveries]:
            ledger.update(record, Effect.DELIVERED)
        elif basis != record.basis:
            ledger.update(record, Effect.COUNTED)


def _merge(
    store: Store, ledger: StoreLedger, records: list[Record], job: Job, rules: TimeRules
) -> None:
    """Move a sender's records to the device that it has turned out to be."""
    for record in records:
        copy = replace(record.duplicate(), device=job.argument, revision=1)
        copy.changed = copy.revised = None
        correct(copy, store.corrections.book, rules)
        match = reconcile(ledger, copy)
        if isinstance(store, ReceiverStore):
            for gone in (record, *match.absorbed):
                store.move_claims(gone.id, match.record.id)
        record.flags |= RETRACTED
        record.revision += 1
        ledger.update(record, Effect.REVISED)
