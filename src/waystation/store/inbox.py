"""Frames from senders that are not ours, or not yet. Each source keeps only its latest."""

from collections.abc import Iterator
from typing import Final

import apsw
import msgspec
from msgspec import Struct

from waystation.clock import Stamp
from waystation.store import queries
from waystation.store.memory import SourceMemory
from waystation.transport import Arrival

MAX_FRAMES_PER_SOURCE: Final = 10_000
_DROPPED: Final = "dropped from the inbox"
_LAST: Final = "the last to leave the inbox"
_PAGE: Final = 200

_encode = msgspec.msgpack.Encoder().encode
decode_letter = msgspec.msgpack.Decoder(tuple[Stamp, Arrival]).decode


class Letter(Struct):
    source: str
    number: int
    stamp: Stamp
    arrival: Arrival


class Inbox:
    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        # By source, and apart from what each remembers itself, which it may read as a whole.
        self._dropped = SourceMemory(connection, _DROPPED)
        self._last = SourceMemory(connection, _LAST)

    def add(self, source: str, stamp: Stamp, arrivals: list[Arrival]) -> None:
        last = self.last_number(source)
        rows = [(source, n, _encode((stamp, each))) for n, each in enumerate(arrivals, last + 1)]
        queries.in_bulk(self._connection, "INSERT INTO inbox VALUES {rows}", rows)
        self._drop_through(source, last + len(rows) - MAX_FRAMES_PER_SOURCE)

    def drop_oldest(self, source: str, count: int) -> bool:
        """Whether there were any. The newest stays, so that the source's count still shows."""
        sql = "SELECT min(number) FROM inbox WHERE source = ?"
        first = self._connection.execute(sql, (source,)).get or 0
        return self._drop_through(source, min(first + count, self.last_number(source)) - 1)

    def _drop_through(self, source: str, number: int) -> bool:
        sql = "DELETE FROM inbox WHERE source = ? AND number <= ?"
        self._connection.execute(sql, (source, number))
        if dropped := self._connection.changes():
            self._dropped.set(source, (self._dropped.get(source) or 0) + dropped)
        return bool(dropped)

    def last_number(self, source: str) -> int:
        """No number is used twice, so a reader can follow them."""
        sql = "SELECT max(number) FROM inbox WHERE source = ?"
        last = self._connection.execute(sql, (source,)).get or 0
        return int(max(last, self._last.get(source) or 0))

    def after(self, source: str, number: int) -> list[Letter]:
        sql = "SELECT * FROM inbox WHERE source = ? AND number > ? ORDER BY number"
        return self._select(sql, source, number)

    def remove(self, letter: Letter) -> None:
        if letter.number == self.last_number(letter.source):
            self._last.set(letter.source, letter.number)
        sql = "DELETE FROM inbox WHERE source = ? AND number = ?"
        self._connection.execute(sql, (letter.source, letter.number))

    def page_after(self, letter: Letter | None) -> list[Letter]:
        sql = "SELECT * FROM inbox WHERE (source, number) > (?, ?) ORDER BY source, number LIMIT ?"
        place = (letter.source, letter.number) if letter else ("", 0)
        return self._select(sql, *place, _PAGE)

    def _select(self, sql: str, *bindings: object) -> list[Letter]:
        rows = queries.all_rows(self._connection, sql, bindings)
        return [Letter(source, number, *decode_letter(body)) for source, number, body in rows]

    def __iter__(self) -> Iterator[Letter]:
        page = self.page_after(None)
        while page:
            yield from page
            page = self.page_after(page[-1])

    def count(self) -> int:
        return int(self._connection.execute("SELECT count(*) FROM inbox").get)

    def count_dropped(self) -> int:
        rows = queries.all_rows(self._connection, "SELECT DISTINCT source FROM inbox")
        return sum(self._dropped.get(source) or 0 for (source,) in rows)
