"""Curations, assignments, and the jobs that apply them to what is already stored."""

from typing import Literal

import apsw
import msgspec
from msgspec import Struct

from waystation.config.policies import Assignment
from waystation.store import queries
from waystation.store.records import Records
from waystation.timekeeping.correcting import Book, Curation


class Job(Struct):
    """A walk over the records that existed when it was added. Later ones are made right."""

    id: int
    kind: Literal["correct", "repair", "merge"]
    device: int | None
    argument: int  # to repair: the last change before this boot. To merge: the other device.
    done: int
    last: int


class Corrections:
    def __init__(self, connection: apsw.Connection, records: Records, is_receivers: bool) -> None:
        self._connection = connection
        self._records = records
        self.may_have_jobs = True
        self.book = Book(is_receivers)
        for curation in self.history():
            if curation.undone_at is None:
                self.book.curations.setdefault(curation.device, []).append(curation)
        for device, body in queries.all_rows(connection, "SELECT * FROM assignments"):
            self.book.assignments[device] = msgspec.json.decode(body, type=list[Assignment])

    def history(self) -> list[Curation]:
        rows = queries.all_rows(self._connection, "SELECT * FROM curations ORDER BY id")
        return [Curation(*row) for row in rows]

    def curate(self, curation: Curation) -> int:
        sql = "INSERT INTO curations VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL) RETURNING id"
        curation.id = self._connection.execute(sql, msgspec.structs.astuple(curation)[:-2]).get
        self.book.curations.setdefault(curation.device, []).append(curation)
        self.add_job("correct", curation.device)
        return int(curation.id)

    def undo(self, number: int, at: int) -> None:
        sql = (
            "UPDATE curations SET undone_at = ? WHERE id = ? AND undone_at IS NULL RETURNING device"
        )
        if device := self._connection.execute(sql, (at, number)).get:
            curations = self.book.curations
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
            self._connection.execute("INSERT OR REPLACE INTO assignments VALUES (?, ?)", row)
            self.book.assignments[device] = assignments
            self.add_job("correct", device)

    def add_job(self, kind: str, device: int | None, argument: int = 0) -> None:
        if head := self._records.head():
            row = kind, device, argument, head
            self._connection.execute("INSERT INTO jobs VALUES (NULL, ?, ?, ?, 0, ?)", row)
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
        return int(self._connection.execute("SELECT total(last - done) FROM jobs").get)
