"""One device's own derived results, which are records of their kinds, within a transaction."""

from collections.abc import Iterable, Sequence
from typing import Final

from msgspec.structs import asdict

from waystation.derive.fold import Subject
from waystation.derive.forms import Result, result_of
from waystation.merging import Effect
from waystation.model import RETRACTED, Delivery, Record, RecordType
from waystation.store import queries
from waystation.store.records import ROLLUP, TYPE_NUMBERS

# Spelt as in the index `results`. Rollups are found by their keys.
_SOURCE: Final = f"""SELECT records.* FROM records INDEXED BY results
    WHERE type > {TYPE_NUMBERS["liveness"]} AND type < {ROLLUP}
    AND device = ? AND type = ? AND fingerprint = ?"""


class Results:
    def __init__(self, subject: Subject) -> None:
        self._store, self._device, self._now = subject.store, subject.device.id, subject.now
        self._ledger = subject.store.ledger()
        self._changed: list[Result] = []  # both as they were and as they are

    def at(self, kind: RecordType, fingerprint: int, starts: Iterable[int]) -> dict[int, Record]:
        """By their starts, with those that are retracted or not yet flushed."""
        keys = [(start, self._device, kind, fingerprint) for start in starts]
        self._ledger.prefetch(keys)
        return {each.key_time: each for each in map(self._ledger.get, keys) if each is not None}

    def between(
        self, kinds: Sequence[RecordType], fingerprint: int, start: int, end: int
    ) -> list[Record]:
        """Those that start in this range, retracted or not."""
        rest = "AND key_time >= ? AND key_time < ? ORDER BY key_time"
        return [r for kind in kinds for r in self._select(kind, fingerprint, rest, start, end)]

    def touching(self, kind: RecordType, start: int, end: int) -> list[Record]:
        """Those in force that start in this range, after the last that starts before it."""
        rest = f"AND flags & {RETRACTED} = 0 AND key_time < ? ORDER BY key_time DESC LIMIT 1"
        found = self._select(kind, 0, rest, start) + self.between([kind], 0, start, end)
        return [each for each in found if not each.flags & RETRACTED]

    def replace(self, fingerprint: int, stored: Sequence[Record], fresh: Sequence[Result]) -> None:
        """What is unchanged keeps its revision, and what is not among the fresh is retracted."""
        left = {(each.type, each.key_time): each for each in stored}
        for result in fresh:
            record = left.pop((result.kind, result.start), None)
            if record is None:
                self._ledger.add(self._new_record(result, fingerprint))
            elif record.flags & RETRACTED or result_of(record) != result:
                self._note_leaving(record)
                record.values, record.flags = asdict(result.form), 0
                record.project, record.entity = result.project, result.entity
                self._revise(record)
            else:
                continue
            self._changed.append(result)
        for record in left.values():
            if not record.flags & RETRACTED:
                self._note_leaving(record)
                record.flags = RETRACTED
                self._revise(record)

    def edges_of_changed(self, kind: RecordType) -> set[int]:
        changed = (each for each in self._changed if each.kind == kind)
        return {edge for each in changed for edge in (each.start, each.form.end or each.start)}

    def flush(self) -> None:
        if self._changed:
            self._ledger.flush()

    def _note_leaving(self, record: Record) -> None:
        self._changed.append(result_of(record))

    def _revise(self, record: Record) -> None:
        record.revision += 1
        record.deliveries[0].ingested_at = self._now
        self._ledger.update(record, Effect.REVISED)

    def _new_record(self, result: Result, fingerprint: int) -> Record:
        made, start = [Delivery("derived", "derive", self._now)], result.start
        values = asdict(result.form)
        record = Record(
            self._device, result.kind, start, fingerprint, start, "derived", None, values, made
        )
        record.project, record.entity = result.project, result.entity
        return record

    def _select(
        self, kind: RecordType, fingerprint: int, rest: str, *bindings: int
    ) -> list[Record]:
        key = self._device, TYPE_NUMBERS[kind], fingerprint
        rows = queries.all_rows(self._store.connection, f"{_SOURCE} {rest}", (*key, *bindings))
        return [self._ledger.hold(self._store.records.from_row(row)) for row in rows]
