"""What a source remembers between runs, such as a frame counter."""

from typing import Any

import apsw
import msgspec


class SourceMemory:
    """Changes are part of the open transaction, so they stand or fall with its records."""

    def __init__(self, connection: apsw.Connection, source: str) -> None:
        self._connection = connection
        self._source = source

    def get(self, key: str) -> Any:
        sql = "SELECT value FROM memory WHERE source = ? AND key = ?"
        value = self._connection.execute(sql, (self._source, key)).get
        return None if value is None else msgspec.msgpack.decode(value)

    def items(self) -> list[tuple[str, Any]]:
        rows = self._connection.execute(
            "SELECT key, value FROM memory WHERE source = ?", (self._source,)
        )
        return [(key, msgspec.msgpack.decode(value)) for key, value in rows]

    def set(self, key: str, value: Any) -> None:
        if value is None:
            sql = "DELETE FROM memory WHERE source = ? AND key = ?"
            self._connection.execute(sql, (self._source, key))
        else:
            row = (self._source, key, msgspec.msgpack.encode(value))
            self._connection.execute("INSERT OR REPLACE INTO memory VALUES (?, ?, ?)", row)
