"""Running stored events through today's profiles, in short steps that are safe to repeat.

First each record is checked against its own events, and revised or retracted. Then each event is
filed again, which makes the records that are missing.
"""

import time
from collections.abc import Callable
from typing import Final, TypeVar

from msgspec import Struct

from waystation.config.policies import TimeRules
from waystation.intake.decoding import Decoder, Outcome
from waystation.intake.directory import Directory
from waystation.matching import undisputed_part
from waystation.merging import Effect, agree, content, merge
from waystation.model import CONFLICT, RETRACTED, Record
from waystation.retention.recognising import file_copy
from waystation.store import naming
from waystation.store.events import Event
from waystation.store.expired import GatewayLedger, is_ghost
from waystation.store.gateway import GatewayStore
from waystation.timekeeping.correcting import correct
from waystation.timekeeping.repairing import repair

Row = TypeVar("Row", Record, Event)

_ROWS_PER_STEP: Final = 250
_STEP_SECONDS: Final = 0.05  # the intake waits for a step, however slow its profile


class Redecoding(Struct):
    """How far a run has come. It covers what was stored when it began."""

    devices: list[int] | None
    last_record: int
    last_event: int
    records_done: int = 0
    events_done: int = 0
    frames: int = 0
    damaged: int = 0
    new: int = 0
    revised: int = 0
    retracted: int = 0

    @property
    def remaining(self) -> int:
        return self.last_record - self.records_done + self.last_event - self.events_done


class _Uncounted(GatewayLedger):
    """Filing an event again is not another arrival."""

    def update(self, record: Record, effect: Effect) -> None:
        if effect is not Effect.COUNTED:
            super().update(record, effect)


class Step:
    """Lives within one transaction."""

    def __init__(
        self, store: GatewayStore, directory: Directory, decoder: Decoder, rules: TimeRules
    ) -> None:
        self._rules = rules
        self._store = store
        self._directory = directory
        self._decoder = decoder
        self._ledger = _Uncounted(store.connection, store.records)
        self._copies: dict[int, list[Record] | None] = {}

    def take(self, run: Redecoding) -> None:
        if run.records_done < run.last_record:
            records, through = naming.records_of(
                self._store, run.devices, run.records_done, run.last_record, _ROWS_PER_STEP
            )
            run.records_done = _in_time(self._check, records, run) or through
        else:
            senders = None if run.devices is None else naming.senders_of(self._store, run.devices)
            events, through = self._store.events.stretch(
                run.events_done, run.last_event, senders, _ROWS_PER_STEP
            )
            run.events_done = _in_time(self._file, events, run) or through
        self._ledger.flush()

    def _decode(self, event: Event) -> Outcome | None:
        """None if there is no verdict, as when its device has left the config."""
        arrival = event.arrival
        known = self._directory.look_up(event.source, arrival.path, arrival.sender)
        outcome = self._decoder.decode(event.id, event.source, event.stamp, arrival, known)
        true = self._store.events.repaired(event.stamp)
        for copy in outcome.copies:
            repair(copy, [true.at if true.span.trusted else None], arrival.clock, self._rules)
            correct(copy, self._store.corrections.book, self._rules)
        is_verdict = outcome.copies or (known.has_own_profile and not outcome.gave_up)
        return outcome if is_verdict else None

    def _check(self, record: Record, run: Redecoding) -> None:
        if record.flags & RETRACTED or record.is_own_result:
            return
        record, copies = self._ledger.hold(record), []
        for delivery in record.deliveries:
            if delivery.event not in self._copies:
                event = self._store.events.find(delivery.event)
                outcome = self._decode(event) if event else None
                self._copies[delivery.event] = outcome.copies if outcome else None
            if (found := self._copies[delivery.event]) is None:
                return
            copies += [c for c in found if (c.device, c.type) == (record.device, record.type)]
        if record.flags & CONFLICT:
            fresh = record if self._still_conflicts(record, copies) else None
        else:
            fresh = _fold([copy for copy in copies if _is_copy_of(record, copy)])
        if fresh is None and self._store.expired.has_any_beside(record):
            return  # it may add to an expired record, or disagree with one
        if fresh is None:
            record.flags |= RETRACTED
            run.retracted += 1
        elif content(fresh) != content(record):
            events = {delivery.event for delivery in fresh.deliveries}
            record.deliveries = [each for each in record.deliveries if each.event in events]
            for name in _DECODED_FIELDS:
                setattr(record, name, getattr(fresh, name))
            run.revised += 1
        else:
            return
        record.revision += 1
        self._ledger.update(record, Effect.REVISED)

    def _still_conflicts(self, conflict: Record, copies: list[Record]) -> bool:
        others = map(self._ledger.hold, self._store.records.sharing_time_with(conflict))
        return any(copy.values == conflict.values for copy in copies) and any(
            not other.flags & (CONFLICT | RETRACTED) and not agree(other, conflict)
            for other in others
        )

    def _file(self, event: Event, run: Redecoding) -> None:
        outcome = self._decode(event)
        run.frames += 1
        remark = event.remark if outcome is None else outcome.remark
        run.damaged += bool(remark and remark.problem)
        if outcome is None:
            return
        self._store.events.replace_remark(event, outcome.remark)
        for copy in outcome.copies:
            filed = self._ledger.get(copy.key)
            if filed and (is_ghost(filed) or _began_with(filed, event)):
                copy.twins = ()  # it has been matched, and its counter's lap is no longer known
            effect = file_copy(self._ledger, copy).effect
            run.new += effect is Effect.CREATED
            run.revised += effect is Effect.REVISED


_DECODED_FIELDS: Final = (
    *("time", "time_source", "device_time", "flags", "reason"),
    *("values", "precision", "twins", "project", "entity"),
    *("skew", "uncurated", "curated_at", "basis"),
)


def _in_time(
    handle: Callable[[Row, Redecoding], None], rows: list[Row], run: Redecoding
) -> int | None:
    """If time runs out, the id of the last row that was handled."""
    deadline = time.monotonic() + _STEP_SECONDS
    for row in rows:
        handle(row, run)
        if time.monotonic() > deadline:
            return row.id
    return None


def _began_with(record: Record, event: Event) -> bool:
    return not record.flags & RETRACTED and record.deliveries[0].event == event.id


def _is_copy_of(record: Record, copy: Record) -> bool:
    return copy.key == record.key or any(
        (twin.signature, twin.form) == (seen.signature, seen.form)
        and abs(twin.time - seen.time) <= max(twin.within_form, 0)
        for twin in copy.twins
        for seen in record.twins
    )


def _fold(copies: list[Record]) -> Record | None:
    """The record that these copies make, leaving them as they are."""
    if not copies:
        return None
    record = copies[0].duplicate()
    for copy in copies[1:]:
        if part := copy if agree(record, copy) else undisputed_part(record, copy):
            merge(record, part)
    return record
