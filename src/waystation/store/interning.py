"""Values that many rows share are stored once, as JSON, and referred to by number."""

from collections.abc import Hashable, Iterable
from typing import Final, Generic, TypeVar

import msgspec

from waystation.store import database, queries

T = TypeVar("T", bound=Hashable)

CACHE_BYTES: Final = 256 * 1024


class Interned(Generic[T]):
    def __init__(
        self,
        connection: queries.Connection,
        table: str,
        kind: type[T],
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        self._cache_bytes = cache_bytes
        self._connection = connection
        self._table = table
        self._decode = msgspec.json.Decoder(kind).decode
        self._ids: dict[T, int] = {}
        self._values: dict[int, T] = {}
        self._cached_bytes = 0

    def id_of(self, value: T) -> int:
        """The value's number, which within a transaction may be a new one."""
        number = self._ids.get(value)
        if number is None:
            body = msgspec.json.encode(value).decode()
            number = self._query("SELECT id FROM {} WHERE body = ?", body) or self._query(
                f"INSERT INTO {{}} VALUES ({queries.next_id(self._table)}, ?) RETURNING id", body
            )
            self._remember(number, value, body)
        return number

    def get(self, number: int) -> T:
        value = self._values.get(number)
        if value is None:
            sql = f"SELECT body FROM {self._table} WHERE id = ?"
            body = self._connection.execute(sql, (number,)).get
            try:
                value = self._decode(body or "")
            except ValueError:
                raise database.unreadable(f"entry {number} of {self._table}") from None
            self._remember(number, value, body)
        return value

    def get_many(self, numbers: Iterable[int]) -> dict[int, T]:
        """In the order given, and with one look-up for all that are not cached."""
        wanted = dict.fromkeys(numbers)
        found = {number: self._values[number] for number in wanted if number in self._values}
        unknown = [(number,) for number in wanted if number not in found]
        rows = queries.look_up(self._connection, "id, body", self._table, "id = column1", unknown)
        for number, body in rows:
            found[number] = self._decode(body)
            self._remember(number, found[number], body)
        return {number: found[number] for number in wanted}

    def where(self, condition: str, *bindings: str) -> T | None:
        """The first value that meets a condition, which may end in an order."""
        number = self._query(f"SELECT id FROM {{}} WHERE {condition} LIMIT 1", *bindings)
        return self.get(number) if number else None

    def clear_cache(self) -> None:
        self._ids, self._values, self._cached_bytes = {}, {}, 0

    def _query(self, sql: str, *bindings: str) -> int:
        return self._connection.execute(sql.format(self._table), bindings).get or 0

    def _remember(self, number: int, value: T, body: str) -> None:
        if self._cached_bytes + len(body) > self._cache_bytes:
            self.clear_cache()
        self._cached_bytes += len(body)
        self._ids[value], self._values[number] = number, value
