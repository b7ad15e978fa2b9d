"""Which senders the config has named, and whose earlier frames are still to be decoded."""

from collections.abc import Mapping
from typing import Final

import msgspec

from waystation.model import Record
from waystation.store import queries
from waystation.store.gateway import GatewayStore

# No source can have these names.
_SENDERS: Final = "\nnamed senders"
_WORK: Final = "\nnewly named"


class Naming:
    def __init__(self, store: GatewayStore) -> None:
        self._store = store
        self._senders, self._work = store.memory(_SENDERS), store.memory(_WORK)

    def note(self, named: Mapping[str, bool]) -> None:
        """`named` has each sender of the config, and whether it has a profile of its own."""
        before = dict(self._senders.items())
        for sender in before.keys() - named.keys():
            self._senders.set(sender, None)
        news = {sender: own for sender, own in named.items() if before.get(sender) != own}
        for sender, has_profile in news.items():
            self._senders.set(sender, has_profile)
        if news:
            heard = self._heard([sender for sender, has_profile in news.items() if has_profile])
            self._work.set("waiting", sorted({*(self.waiting or ()), *heard}))

    @property
    def waiting(self) -> list[int] | None:
        """The devices for the next run. If it is empty, only the inbox may have their frames."""
        devices: list[int] | None = self._work.get("waiting")
        return devices

    @property
    def run(self) -> object:
        return self._work.get("run")

    @property
    def is_settled(self) -> bool:
        return not self._work.items()

    def take_waiting(self) -> list[int]:
        devices = self.waiting or []
        self._work.set("waiting", None)
        return devices

    def save_run(self, run: object) -> None:
        self._work.set("run", run)

    def awaits_merge(self) -> bool:
        sql = "SELECT 1 FROM jobs WHERE kind = 'merge' LIMIT 1"
        return bool(self._store.connection.execute(sql).get)

    def _heard(self, senders: list[str]) -> list[int]:
        sql = """SELECT DISTINCT device FROM origins CROSS JOIN identities ON identity = body ->> 2
            WHERE identity IN (SELECT value FROM json_each(?))"""
        rows = queries.all_rows(self._store.connection, sql, (_json(senders),))
        return [device for (device,) in rows]


def records_of(
    store: GatewayStore, devices: list[int] | None, after: int, last: int, limit: int
) -> tuple[list[Record], int]:
    """The next records by id, of these devices or of all, and how far the search went."""
    through = min(after + queries.ROWS_SEARCHED_AT_ONCE, last)
    sql = """SELECT * FROM records WHERE id > ? AND id <= ?
        AND (?3 IS NULL OR +device IN (SELECT value FROM json_each(?3))) ORDER BY id LIMIT ?4"""
    bindings = after, through, None if devices is None else _json(devices), limit
    records = [*map(store.records.from_row, queries.all_rows(store.connection, sql, bindings))]
    return records, records[-1].id if len(records) == limit else through


def senders_of(store: GatewayStore, devices: list[int]) -> list[str]:
    sql = "SELECT identity FROM identities WHERE device IN (SELECT value FROM json_each(?))"
    return [sender for (sender,) in queries.all_rows(store.connection, sql, (_json(devices),))]


def _json(items: object) -> str:
    return msgspec.json.encode(items).decode()
