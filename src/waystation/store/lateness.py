"""How long after their readings each device's records have come, at worst."""

from collections.abc import Iterable
from typing import Final

from waystation.model import INVALID, UNSYNCED_CLOCK
from waystation.store import queries
from waystation.store.records import LIVENESS
from waystation.store.summaries import Summary

_LATENESS: Final = "ingest_offset - time_offset"
_DOUBTFUL: Final = INVALID | UNSYNCED_CLOCK
_COUNTS: Final = f"flags & {_DOUBTFUL} = 0 AND type < {LIVENESS}"
_ROWS: Final = f"SELECT device, {_LATENESS} AS late, id FROM records WHERE {_COUNTS}"
_WORST: Final = f"""SELECT device, max(late), id FROM (
        {_ROWS} AND id > ?1 AND id <= ?2 UNION ALL {_ROWS} AND changed > ?1 AND changed <= ?2
    ) WHERE late IS NOT NULL GROUP BY device"""
# A correction has shown that its record was not that late.
_IS_DISPROVED: Final = f"""EXISTS (SELECT 1 FROM records
    WHERE id = record AND NOT ({_COUNTS} AND {_LATENESS} >= worst))"""


class Lateness:
    """It is measured from the change sequence, so the intake has no part in it."""

    def __init__(self, connection: queries.Connection) -> None:
        self._connection = connection

    def measure(self, after: int, through: int) -> None:
        sql = f"""INSERT INTO lateness SELECT * FROM ({_WORST}) WHERE true ON CONFLICT DO UPDATE
            SET worst = excluded.worst, record = excluded.record WHERE excluded.worst > worst"""
        self._connection.execute(sql, (after, through))

    def drop_disproved(self) -> bool:
        """If there were any, all records must be measured again."""
        sql = f"DELETE FROM lateness WHERE {_IS_DISPROVED} RETURNING device"
        return bool(queries.all_rows(self._connection, sql))

    def with_stored(self, summaries: Iterable[Summary]) -> dict[int, int]:
        """By device and up to date, given the summaries of all records."""
        sql = f"SELECT device, max(worst, 0) FROM lateness WHERE NOT {_IS_DISPROVED}"
        worst = dict(queries.all_rows(self._connection, sql))
        for each in summaries:
            if not each.flags & _DOUBTFUL and each.shortest_lead is not None:
                worst[each.device] = max(worst.get(each.device, 0), -each.shortest_lead)
        return dict(sorted(worst.items()))

    def by_device(self, measured: int, head: int) -> dict[int, int]:
        """Up to date, given how far `measure` has come."""
        if self._connection.execute(f"SELECT 1 FROM lateness WHERE {_IS_DISPROVED} LIMIT 1").get:
            measured = 0
        sql = f"""SELECT device, max(max(worst), 0) FROM (
            SELECT * FROM lateness WHERE NOT {_IS_DISPROVED} UNION ALL {_WORST}) GROUP BY device"""
        return dict(queries.all_rows(self._connection, sql, (measured, head)))
