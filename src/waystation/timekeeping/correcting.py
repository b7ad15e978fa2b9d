"""Curation and attribution. Both follow from a record's own facts, so both can be taken back."""

from collections.abc import Sequence
from typing import Final, Literal

from msgspec import Struct, field

from waystation.config.policies import Assignment, TimeRules
from waystation.model import BAD_TS, INVALID, READING_TYPES, TIME_FLAGS, Basis, Record
from waystation.timekeeping.judging import judge
from waystation.times import EARLIEST, LATEST, MINUTE, YEAR_2000

EVIDENTLY_LIVE: Final = 5 * MINUTE


class Curation(Struct):
    device: int
    start: int
    end: int  # the first moment that it no longer covers
    shift: int
    reason: str
    author: str
    made_at: int
    # Narrows it to invalid records, or to those that it brings to their time of arrival.
    only: Literal["invalid", "live"] | None = None
    id: int = 0
    undone_at: int | None = None

    def covers(self, time: int, record: Record) -> bool:
        if not self.start <= time < self.end or not EARLIEST <= time + self.shift <= LATEST:
            return False
        arrived_at = record.ingested_at
        is_measured = record.skew is not None or record.time_source in ("true", "derived")
        # Of later readings it spares those of a mended or measured clock, and of a later boot.
        if arrived_at > self.made_at and (
            is_measured or time < YEAR_2000 or abs(time - arrived_at) < EVIDENTLY_LIVE
        ):
            return False
        if self.only == "live":
            return not is_measured and abs(time + self.shift - arrived_at) < EVIDENTLY_LIVE
        return self.only is None or bool(record.flags & INVALID & TIME_FLAGS)


class Book(Struct):
    """One store's own corrections, by device."""

    is_receivers: bool
    curations: dict[int, list[Curation]] = field(default_factory=dict)  # in force, oldest first
    assignments: dict[int, list[Assignment]] = field(default_factory=dict)


def correct(record: Record, book: Book, rules: TimeRules) -> list[Curation]:
    """Bring a record in line with the book as it is now. Return the curations that cover it."""
    if record.type not in READING_TYPES:
        return []
    if record.basis is not None:
        uncorrect(record)
    curations, assignments = book.curations.get(record.device), book.assignments.get(record.device)
    if not book.is_receivers:
        record.project = record.entity = None
    if record.time is None or not (curations or assignments):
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
        record.uncurated, record.curated_at = basis.uncurated, basis.curated_at
        record.basis = None


def _basis(record: Record) -> Basis:
    return Basis(
        record.time,
        record.time_source,
        record.flags & TIME_FLAGS,
        record.reason,
        record.project,
        record.entity,
        record.uncurated,
        record.curated_at,
    )


def _curate(
    record: Record, shown: int, curations: Sequence[Curation], rules: TimeRules
) -> list[Curation]:
    original = shown if record.uncurated is None else record.uncurated
    # Each was made for the times that its author saw, so one that predates the gateway's own
    # starts from the original time, and replaces the gateway's shift.
    earlier = [each for each in curations if each.made_at < (record.curated_at or EARLIEST)]
    time, applied = _shift(original, record, earlier)
    time, more = _shift(time if applied else shown, record, curations[len(earlier) :])
    if applied := applied + more:
        record.time, record.time_source, record.uncurated = time, "curated", original
        record.curated_at = applied[0].made_at
        record.flags = record.flags & ~BAD_TS | BAD_TS * (time < YEAR_2000)
        record.reason = "dated before 2000 by its curation"
        judge(record, rules)
    return applied


def _shift(time: int, record: Record, curations: Sequence[Curation]) -> tuple[int, list[Curation]]:
    applied = []
    for each in curations:
        if each.covers(time, record):
            time += each.shift
            applied.append(each)
    return time, applied
