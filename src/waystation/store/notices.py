"""What channels have been told of alarms, and what they are still to be told."""

import logging
from collections.abc import Collection, Mapping
from typing import Any, Final, Literal, TypeAlias

import msgspec
from msgspec import Struct

from waystation.derive.forms import Alarm
from waystation.model import RETRACTED, Key, Record
from waystation.store import queries
from waystation.store.base import Store
from waystation.store.records import LIVENESS, ROLLUP, TYPE_NUMBERS

log = logging.getLogger(__name__)

NoticeState: TypeAlias = Literal["raised", "cleared", "retracted", "withdrawn"]

MAX_WAITING: Final = 10_000  # in one channel, but for the ends of alarms that it was told of
_DROPPED_AT_ONCE: Final = 200

_encode = msgspec.msgpack.Encoder().encode


class Announcement(Struct):
    """An alarm that channels were told of, as it was last seen."""

    id: int  # it stays when late data gives the alarm another key
    device: int
    rule: int  # its fingerprint
    channels: list[str]
    start: int
    alarm: Alarm
    project: str | None = None
    entity: str | None = None

    @property
    def key(self) -> Key:
        return self.start, self.device, "alarm", self.rule


class Notice(Struct):
    state: NoticeState
    told: Announcement
    revision: int  # of the alarm's record
    at: int


class Queued(Struct):
    id: int
    channel: str
    not_before: int
    may_have_arrived: bool
    notice: Notice


_decode_announcement = msgspec.msgpack.Decoder(Announcement).decode
_decode_notice = msgspec.msgpack.Decoder(Notice).decode


class Announcements:
    """Those whose end is still to be told."""

    def __init__(self, connection: queries.Connection) -> None:
        self._connection = connection

    def get(self, device: int, rule: int) -> Announcement | None:
        sql = "SELECT body FROM announcements WHERE device = ? AND rule = ?"
        body = self._connection.execute(sql, (device, rule)).get
        return None if body is None else _decode_announcement(body)

    def all(self) -> list[Announcement]:
        rows = queries.all_rows(self._connection, "SELECT body FROM announcements")
        return [_decode_announcement(body) for (body,) in rows]

    def replace(self, old: Announcement | None, new: Announcement | None) -> None:
        if old is not None:
            self._connection.execute("DELETE FROM announcements WHERE id = ?", (old.id,))
        if new is not None:
            row = new.id, new.device, new.rule, _encode(new)
            queries.insert(self._connection, "announcements", [row])


class Notices:
    """Ids are used again, so a row is known by its alarm too."""

    def __init__(self, connection: queries.Connection) -> None:
        self._connection = connection

    def has_room(self, channel: str) -> bool:
        sql = "SELECT count(*) FROM notices WHERE channel = ?"
        return bool(self._connection.execute(sql, (channel,)).get < MAX_WAITING)

    def add(self, notice: Notice) -> None:
        told, body = notice.told, _encode(notice)
        expires = notice.at + told.alarm.ttl if notice.state == "raised" else None
        sql = f"INSERT INTO notices VALUES ({queries.next_id('notices')}, ?, ?, ?, 0, 0, ?)"
        for channel in told.channels:
            self._connection.execute(sql, (channel, told.id, expires, body))
            if expires is not None and not self.has_room(channel):
                log.warning("notify.%s: too many notices wait, so new alarms pass it by", channel)

    def first(self, channel: str) -> Queued | None:
        return next(iter(self._select("channel = ? ORDER BY id LIMIT 1", channel)), None)

    def about(self, announcement: int) -> list[Queued]:
        return self._select("announcement = ?", announcement)

    def outdated(self, channel: str, now: int, only: Queued | None = None) -> list[Queued]:
        """Some raisings that have waited past their ttl, and whose alarms are over."""
        condition = f"""channel = ?1 AND expires < ?2 AND not_before <= ?2
            {f"AND id = {only.id}" if only else ""}
            AND NOT EXISTS (SELECT 1 FROM announcements WHERE announcements.id = announcement)"""
        return self._select(f"{condition} LIMIT {_DROPPED_AT_ONCE}", channel, now)

    def hold(self, queued: Queued, until: int, may_have_arrived: bool) -> None:
        action = "UPDATE notices SET not_before = ?, may_have_arrived = ?"
        self._change(queued, action, until, int(may_have_arrived))

    def rewrite(self, queued: Queued) -> None:
        self._change(queued, "UPDATE notices SET body = ?", _encode(queued.notice))

    def remove(self, queued: Queued) -> None:
        self._change(queued, "DELETE FROM notices")

    def keep_only(self, channels: Collection[str]) -> None:
        for (name,) in queries.all_rows(self._connection, "SELECT DISTINCT channel FROM notices"):
            if name not in channels:
                self._connection.execute("DELETE FROM notices WHERE channel = ?", (name,))

    def _change(self, queued: Queued, action: str, *bindings: Any) -> None:
        is_raising = queued.notice.state == "raised"
        sql = f"""{action} WHERE id = ? AND channel = ? AND announcement = ?
            AND expires IS {"NOT NULL" if is_raising else "NULL"}"""
        self._connection.execute(sql, (*bindings, queued.id, queued.channel, queued.notice.told.id))

    def _select(self, rest: str, *bindings: Any) -> list[Queued]:
        sql = f"SELECT id, channel, not_before, may_have_arrived, body FROM notices WHERE {rest}"
        return [
            Queued(number, channel, not_before, bool(tried), _decode_notice(body))
            for number, channel, not_before, tried, body in queries.all_rows(
                self._connection, sql, bindings
            )
        ]


class Watches:
    """Since when each rule has been as it is. Records from before that are its backfill."""

    def __init__(self, connection: queries.Connection) -> None:
        self._connection = connection

    def place_of(self, rule: int) -> int:
        sql = "SELECT place FROM watches WHERE rule = ?"
        return self._connection.execute(sql, (rule,)).get or 0

    def renew(self, signatures: Mapping[int, int], head: int) -> set[int]:
        """Returns the rules that are new or changed."""
        old = dict(queries.all_rows(self._connection, "SELECT rule, signature FROM watches"))
        gone = [(rule,) for rule, signature in old.items() if signatures.get(rule) != signature]
        self._connection.executemany("DELETE FROM watches WHERE rule = ?", gone)
        new = [(rule, each, head) for rule, each in signatures.items() if old.get(rule) != each]
        queries.insert(self._connection, "watches", new)
        return {rule for rule, _, _ in new}


def latest_alarms(store: Store) -> list[Record]:
    """Of each device and rule, as no other can be open."""
    sql = f"""SELECT max(key_time), device, fingerprint FROM records INDEXED BY results
        WHERE type > {LIVENESS} AND type < {ROLLUP} AND type = {TYPE_NUMBERS["alarm"]}
        AND flags & {RETRACTED} = 0 GROUP BY device, fingerprint"""
    rows = queries.all_rows(store.connection, sql)
    return store.records.by_keys([(start, device, "alarm", rule) for start, device, rule in rows])
