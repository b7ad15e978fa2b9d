"""The saved states of one fold over one device's records."""

from msgspec import Struct
from msgspec.structs import astuple

from waystation.store import queries


class Checkpoint(Struct, frozen=True):
    time: int  # it has seen every record up to this
    settled: int
    count: int  # of the records since the one before
    state: bytes

    @property
    def place(self) -> tuple[int, bytes]:
        return self.time, self.state


class Checkpoints:
    def __init__(self, connection: queries.Connection, device: int, fold: int, lane: int) -> None:
        self._connection = connection
        self._key = device, fold
        self._lane = int(lane)

    def latest(self, first: int, last: int) -> Checkpoint | None:
        return self._one("time >= ? AND time <= ? ORDER BY time DESC", first, last)

    def next_after(self, time: int) -> Checkpoint | None:
        return self._one("time > ? ORDER BY time", time)

    def save(self, checkpoint: Checkpoint) -> None:
        sql = """INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (device, fold, time) DO UPDATE
            SET settled = excluded.settled, count = excluded.count, state = excluded.state"""
        self._connection.execute(sql, (*self._key, *astuple(checkpoint), self._lane))

    def delete(self, time: int) -> None:
        self._delete("time = ?", time)

    def delete_unsettled(self, after: Checkpoint) -> None:
        self._delete("time > ? AND settled < ?", after.time, after.settled)

    def _delete(self, condition: str, *bindings: int) -> None:
        sql = f"DELETE FROM checkpoints WHERE device = ? AND fold = ? AND {condition}"
        self._connection.execute(sql, (*self._key, *bindings))

    def _one(self, rest: str, *bindings: int) -> Checkpoint | None:
        sql = f"""SELECT time, settled, count, state FROM checkpoints
            WHERE device = ? AND fold = ? AND {rest} LIMIT 1"""
        row = self._connection.execute(sql, (*self._key, *bindings)).get
        return Checkpoint(*row) if row else None


def forget_checkpoints(connection: queries.Connection, lane: int) -> None:
    """But for those that stand in for deleted records."""
    sql = """DELETE FROM checkpoints WHERE lane = ? AND NOT EXISTS (SELECT 1 FROM horizons
        WHERE horizons.device = checkpoints.device AND horizons.time = checkpoints.time)"""
    connection.execute(sql, (int(lane),))
