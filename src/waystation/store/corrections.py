"""Curations, assignments, and the jobs that apply them to what is already stored."""

from functools import cached_property
from typing import Final, Literal

import msgspec
from msgspec import Struct

from waystation.config.policies import Assignment
from waystation.store import queries
from waystation.store.records import Records
from waystation.timekeeping.correcting import Book, Curation

_MOST_WALKS: Final = 100  # over one device's records, past which one over all of them is quicker


class Job(Struct):
    """A walk over the records that existed when it was added. Later ones are made right."""

    id: int
    kind: Literal["correct", "repair", "merge"]
    device: int | None
    argument: int  # to repair: the last change before this boot. To merge: the other device.
    done: int
    last: int


class Corrections:
    def __init__(
        self, connection: queries.Connection, records: Records, is_receivers: bool
    ) -> None:
        self._connection = connection
        self._records = records
        self.may_have_jobs = True
        self._is_receivers = is_receivers

    @cached_property
    def book(self) -> Book:
        book = Book(self._is_receivers)
        for curation in self.history():
            if curation.undone_at is None:
                book.curations.setdefault(curation.device, []).append(curation)
        for device, body in queries.all_rows(self._connection, "SELECT * FROM assignments"):
            book.assignments[device] = msgspec.json.decode(body, type=list[Assignment])
        return book

    def history(self) -> list[Curation]:
        rows = queries.all_rows(self._connection, "SELECT * FROM curations ORDER BY id")
        return [Curation(*row) for row in rows]

    def curate(self, curation: Curation) -> int:
        sql = f"""INSERT INTO curations
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, {queries.next_id("curations")}, NULL) RETURNING id"""
        in_force = self.book.curations.setdefault(curation.device, [])
        curation.id = self._connection.execute(sql, msgspec.structs.astuple(curation)[:-2]).get
        in_force.append(curation)
        self.add_job("correct", curation.device)
        return int(curation.id)

    def undo(self, number: int, at: int) -> None:
        sql = (
            "UPDATE curations SET undone_at = ? WHERE id = ? AND undone_at IS NULL RETURNING device"
        )
        curations = self.book.curations
        if device := self._connection.execute(sql, (at, number)).get:
            curations[device] = [each for each in curations[device] if each.id != number]
            self.add_job("correct", device)

    def carry_over(self, old: int, new: int) -> None:
        """Two devices have turned out to be one, and so to have had one clock."""
        if moved := self.book.curations.pop(old, None):
            self._connection.execute("UPDATE curations SET device = ? WHERE device = ?", (new, old))
            together = [*self.book.curations.get(new, ()), *moved]
            self.book.curations[new] = sorted(together, key=lambda each: each.id)
            self.add_job("correct", new)

    def merge(self, old: int, new: int) -> None:
        self.carry_over(old, new)
        self.add_job("merge", old, new)

    def assign(self, device: int, assignments: list[Assignment]) -> None:
        if assignments != self.book.assignments.get(device, []):
            row = device, msgspec.json.encode(assignments).decode()
            sql = """INSERT INTO assignments VALUES (?, ?)
                ON CONFLICT (device) DO UPDATE SET body = excluded.body"""
            self._connection.execute(sql, row)
            self.book.assignments[device] = assignments
            self.add_job("correct", device)
            jobs = "FROM jobs WHERE kind = 'correct'"
            if self._connection.execute(f"SELECT count(*) {jobs}").get > _MOST_WALKS:
                self._connection.execute(f"DELETE {jobs}")
                self.add_job("correct", None)

    def add_job(self, kind: str, device: int | None, argument: int = 0) -> None:
        if head := self._records.head():
            sql = f"INSERT INTO jobs VALUES ({queries.next_id('jobs')}, ?, ?, ?, 0, ?)"
            self._connection.execute(sql, (kind, device, argument, head))
            self.may_have_jobs = True

    def next_job(self) -> Job | None:
        row = self._connection.execute("SELECT * FROM jobs ORDER BY id LIMIT 1").get
        self.may_have_jobs = row is not None
        return None if row is None else Job(*row)

    def repairing_after(self) -> int | None:
        sql = "SELECT min(argument) FROM jobs WHERE kind = 'repair'"
        place: int | None = self._connection.execute(sql).get if self.may_have_jobs else None
        return place

    def save_job(self, job: Job) -> None:
        if job.done < job.last:
            self._connection.execute("UPDATE jobs SET done = ? WHERE id = ?", (job.done, job.id))
        else:
            self._connection.execute("DELETE FROM jobs WHERE id = ?", (job.id,))

    def remaining(self) -> int:
        """How many places in the change sequence the jobs have yet to pass."""
        return self._connection.execute("SELECT sum(last - done) FROM jobs").get or 0
