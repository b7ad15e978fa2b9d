"""Recognising what a broker sends again, also once retention has removed the first frame."""

from collections.abc import Collection
from typing import Final

import apsw
import msgspec

from waystation.model import digest
from waystation.store import queries

# Under half of MQTT's 65,535 packet ids, so that an id's earlier use is never taken for this one.
_DEPTH: Final = 30_000
# Twice the window that we ask for. Short ages or a full disk can remove frames that new.
_DEPTH_OF_EXPIRED: Final = 8192
# How far to look for those among the events of other sources.
_HORIZON: Final = 1_000_000
_OF_SOURCE: Final = "origin IN (SELECT id FROM origins WHERE body ->> 0 = ?1)"
_NUMBERED: Final = f"packet_id IS NOT NULL AND {_OF_SOURCE}"
_SENDER: Final = "(SELECT body ->> 2 FROM origins WHERE origins.id = origin)"


def latest_uses(
    connection: apsw.Connection, source: str, after: int, packet_ids: Collection[int | None]
) -> dict[int, int]:
    """By packet id, the digest of the sender and payload that last had it, after this event."""
    sql = f"""SELECT packet_id, max(id), digest FROM (
            SELECT id, packet_id, NULL AS digest FROM events WHERE id > ?2 AND {_NUMBERED}
            UNION ALL
            SELECT event, packet_id, digest FROM resendable WHERE event > ?2 AND {_OF_SOURCE}
            ORDER BY 1 DESC LIMIT {_DEPTH}
        ) WHERE packet_id IN (SELECT value FROM json_each(?3)) GROUP BY packet_id"""
    wanted = source, max(after, _horizon(connection)), msgspec.json.encode(packet_ids).decode()
    content = f"SELECT {_SENDER}, payload FROM events WHERE id = ?"
    return {
        packet_id: digest(*connection.execute(content, (event,)).get) if known is None else known
        for packet_id, event, known in queries.all_rows(connection, sql, wanted)
    }


def keep_digests(connection: apsw.Connection, after: int, through: int) -> None:
    """Of those among these events, which are about to go, that are a source's latest."""
    after = max(after, horizon := _horizon(connection))
    connection.execute("DELETE FROM resendable WHERE event <= ?", (horizon,))
    sql = """SELECT DISTINCT body ->> 0 FROM origins WHERE id IN (
        SELECT origin FROM events WHERE id > ? AND id <= ? AND packet_id IS NOT NULL)"""
    for (source,) in queries.all_rows(connection, sql, (after, through)):
        _keep_latest(connection, source, after, through)


def _keep_latest(connection: apsw.Connection, source: str, after: int, through: int) -> None:
    newest = f"FROM events WHERE id > ?2 AND id <= ?3 AND {_NUMBERED} ORDER BY id DESC LIMIT ?4"
    later = source, through, through + queries.ROWS_SEARCHED_AT_ONCE, _DEPTH_OF_EXPIRED
    room = (
        _DEPTH_OF_EXPIRED
        - connection.execute(f"SELECT count(*) FROM (SELECT 1 {newest})", later).get
    )
    sql = f"SELECT id, origin, packet_id, {_SENDER}, payload {newest}"
    found = connection.execute(sql, (source, after, through, room))
    rows = [(*row[:3], digest(*row[3:])) for row in found]
    queries.in_bulk(connection, "INSERT OR IGNORE INTO resendable VALUES {rows}", rows[::-1])
    sql = f"""DELETE FROM resendable WHERE {_OF_SOURCE} AND event <= (
        SELECT event FROM resendable WHERE {_OF_SOURCE} ORDER BY event DESC LIMIT 1 OFFSET ?2)"""
    connection.execute(sql, (source, room))


def _horizon(connection: apsw.Connection) -> int:
    return (connection.execute("SELECT max(id) FROM events").get or 0) - _HORIZON
