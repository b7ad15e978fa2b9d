"""Tokens that a receiver has made, loaded or revoked. Only their digests are kept."""

from typing import Literal

import msgspec
from msgspec import Struct

from waystation.store import queries


class Grant(Struct, frozen=True, omit_defaults=True):
    """Whom a token stands for, and what it allows."""

    role: Literal["gateway", "reader"]
    name: str
    site: str | None = None  # any, if unset
    devices: tuple[str, ...] | None = None  # patterns; likewise
    made_at: int | None = None
    revoked_at: int | None = None
    from_config: bool = False  # stored only to be revoked: it is good while a config holds it


class Tokens:
    def __init__(self, connection: queries.Connection) -> None:
        self._connection = connection

    def get(self, digest: str) -> Grant | None:
        return self._select("digest = ?", digest).get(digest)

    def named(self, role: str, name: str) -> dict[str, Grant]:
        return self._select("role = ? AND name = ?", role, name)

    def all(self) -> dict[str, Grant]:
        return self._select("true")

    def save(self, digest: str, grant: Grant) -> None:
        sql = """INSERT INTO tokens VALUES (?, ?, ?, ?)
            ON CONFLICT (digest)
            DO UPDATE SET role = excluded.role, name = excluded.name, body = excluded.body"""
        body = msgspec.json.encode(grant).decode()
        self._connection.execute(sql, (digest, grant.role, grant.name, body))

    def _select(self, condition: str, *bindings: str) -> dict[str, Grant]:
        sql = f"SELECT digest, body FROM tokens WHERE {condition} ORDER BY digest"
        rows = queries.all_rows(self._connection, sql, bindings)
        return {digest: msgspec.json.decode(body, type=Grant) for digest, body in rows}
