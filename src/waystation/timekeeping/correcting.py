"""Curation and attribution. Both follow from a record's own facts, so both can be taken back."""

from collections.abc import Sequence
from typing import Final

from msgspec import Struct, field

from waystation.config.policies import Assignment, TimeRules
from waystation.model import BAD_TS, TIME_FLAGS, Basis, Record
from waystation.timekeeping.judging import judge
from waystation.times import EARLIEST, LATEST, MINUTE, YEAR_2000

_EVIDENTLY_LIVE: Final = 5 * MINUTE


class Curation(Struct):
    device: int
    start: int
    end: int  # the first moment that it no longer covers
    shift: int
    reason: str
    author: str
    made_at: int
    id: int = 0
    undone_at: int | None = None

    def covers(self, time: int, ingested_at: int) -> bool:
        # A later reading that is dated as it arrives comes from a clock that has been mended.
        is_mended = ingested_at > self.made_at and abs(time - ingested_at) < _EVIDENTLY_LIVE
        return self.start <= time < self.end and not is_mended


class Book(Struct):
    """One store's own corrections, by device."""

    is_receivers: bool
    curations: dict[int, list[Curation]] = field(default_factory=dict)  # in force, oldest first
    assignments: dict[int, list[Assignment]] = field(default_factory=dict)


def correct(record: Record, book: Book, rules: TimeRules) -> list[Curation]:
    """Bring a record in line with the book as it is now. Return the curations that cover it."""
    if record.basis is not None:
        uncorrect(record)
    curations, assignments = book.curations.get(record.device), book.assignments.get(record.device)
    if not book.is_receivers:
        record.project = record.entity = None
    if record.time is None or not (curations or assignments) or record.type == "liveness":
        return []
    before = _basis(record)
    applied = _curate(record, record.time, curations or (), rules)
    for each in assignments or ():
        if each.start <= record.time < each.end and not record.flags & BAD_TS:
            record.project, record.entity = each.project, each.entity
    if applied or (book.is_receivers and before != _basis(record)):
        record.basis = before
    return applied


def uncorrect(record: Record) -> None:
    if (basis := record.basis) is not None:
        record.time, record.time_source, record.reason = basis.time, basis.source, basis.reason
        record.flags = record.flags & ~TIME_FLAGS | basis.flags
        record.project, record.entity = basis.project, basis.entity
        record.uncurated, record.basis = basis.uncurated, None


def _basis(record: Record) -> Basis:
    return Basis(
        record.time,
        record.time_source,
        record.flags & TIME_FLAGS,
        record.reason,
        record.project,
        record.entity,
        record.uncurated,
    )


def _curate(
    record: Record, shown: int, curations: Sequence[Curation], rules: TimeRules
) -> list[Curation]:
    """If a gateway has mended the same fault, ours replaces its shift instead of adding to it."""
    original = shown if record.uncurated is None else record.uncurated
    for time in dict.fromkeys((original, shown)):
        applied = []
        for each in curations:
            if each.covers(time, record.ingested_at) and EARLIEST <= time + each.shift <= LATEST:
                time += each.shift
                applied.append(each)
        if applied:
            record.time, record.time_source, record.uncurated = time, "curated", original
            record.flags = record.flags & ~BAD_TS | BAD_TS * (time < YEAR_2000)
            record.reason = "dated before 2000 by its curation"
            judge(record, rules)
            return applied
    return []
