"""A gateway's store: records, the source events behind them, and each upstream's progress."""

from msgspec import Struct

from waystation.store.base import Store
from waystation.store.events import Events
from waystation.store.inbox import Inbox
from waystation.store.memory import SourceMemory


class Progress(Struct, frozen=True):
    delivered: int = 0  # the upstream has every change up to this one
    delivered_at: int | None = None


class GatewayStore(Store):
    def progress(self, upstream: str) -> Progress:
        sql = "SELECT delivered, delivered_at FROM upstreams WHERE name = ?"
        return Progress(*self.connection.execute(sql, (upstream,)).get or ())

    def save_progress(self, upstream: str, progress: Progress) -> None:
        with self.transaction():
            row = (upstream, progress.delivered, progress.delivered_at)
            self.connection.execute("INSERT OR REPLACE INTO upstreams VALUES (?, ?, ?)", row)

    def memory(self, source: str) -> SourceMemory:
        return SourceMemory(self.connection, source)

    def _open_tables(self) -> None:
        super()._open_tables()
        self.events = Events(self.connection)
        self.inbox = Inbox(self.connection)
