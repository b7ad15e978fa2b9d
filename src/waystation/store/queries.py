"""Running statements, on SQLite or PostgreSQL. What the two need done differently is here."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from itertools import chain, count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, NamedTuple, TypeAlias

import apsw

from waystation.errors import LinkError

if TYPE_CHECKING:
    from waystation.store.postgres import connection as postgres

Connection: TypeAlias = "apsw.Connection | postgres.Connection"

# Keeps a step of a long job short, however few rows it wants.
ROWS_SEARCHED_AT_ONCE: Final = 50_000
# Few sizes, so that few statements are compiled and cached.
_ROWS_PER_STATEMENT: Final = (128, 16, 4, 1)


class StoreError(LinkError):
    """PostgreSQL refused a statement."""


class StoreLostError(StoreError):
    """It is out of reach, so no other statement would fare better."""


class Version(NamedTuple):
    """Of a store that others write too."""

    generation: int  # rises whenever it may have been restored, which voids every id
    edition: str | None  # changes with any row that writers keep in memory
    has_jobs: bool


def next_id(table: str) -> str:
    """An expression. Writers take turns, so ids need no sequence and have no gaps."""
    return f"(SELECT coalesce(max(id), 0) + 1 FROM {table})"


def all_rows(
    connection: Connection, sql: str, bindings: Sequence[Any] | Mapping[str, Any] = ()
) -> list[Any]:
    """All of a statement's rows, which leaves no snapshot open."""
    return connection.execute(sql, bindings).fetchall()


def snapshot(connection: Connection) -> AbstractContextManager[object]:
    """Within it, all statements see the same store. It may be part of a transaction."""
    return connection if isinstance(connection, apsw.Connection) else connection.snapshot()


def in_bulk(connection: Connection, sql: str, rows: Sequence[Sequence[Any]]) -> list[Any]:
    """Run `sql`, in which {rows} stands for the body of a VALUES clause. Return all results.

    apsw gives up the GIL for every statement, which costs more than inserting a row does.
    """
    results = []
    for part in _parts(rows):
        statement = _expand(sql, len(part), len(part[0]))
        results += all_rows(connection, statement, tuple(chain.from_iterable(part)))
    return results


def insert(connection: Connection, table: str, rows: Sequence[Sequence[Any]]) -> None:
    if isinstance(connection, apsw.Connection) or len(rows) < 2:
        in_bulk(connection, f"INSERT INTO {table} VALUES {{rows}}", rows)
    else:
        connection.copy(table, rows)


def look_up(
    connection: Connection,
    columns: str,
    source: str,
    condition: str,
    rows: Sequence[Sequence[int | str]],
    limit: int | None = None,
) -> list[Any]:
    """What meets the condition for any of the rows, whose values it calls column1 and so on.

    With `limit` or more results, some may be missing.
    """
    bound = "" if limit is None else f"LIMIT {limit}"
    if isinstance(connection, apsw.Connection):
        sql = f"SELECT {columns} FROM (VALUES {{rows}}) CROSS JOIN {source} WHERE {condition}"
        return in_bulk(connection, f"{sql} {bound}", rows)
    return connection.look_up(columns, source, condition, rows, bound) if rows else []


def in_pages(connection: Connection, sql: str, size: int) -> Iterator[list[Any]]:
    """A result that is worked out first, so that a slow consumer holds no snapshot open."""
    if isinstance(connection, apsw.Connection):
        connection.execute(f"DROP TABLE IF EXISTS temp.paged; CREATE TEMP TABLE paged AS {sql}")
        fetch = f"SELECT * FROM paged WHERE rowid > ? ORDER BY rowid LIMIT {size}"
        pages = (all_rows(connection, fetch, (start,)) for start in count(0, size))
    else:
        connection.execute(f"CLOSE ALL; DECLARE paged CURSOR WITH HOLD FOR {sql}")
        pages = (all_rows(connection, f"FETCH {size} FROM paged") for _ in count())
    return takewhile(bool, pages)


def size_in_bytes(connection: Connection) -> int:
    if isinstance(connection, apsw.Connection):
        files = map(Path, filter(None, (connection.filename, connection.filename_wal)))
        return sum(file.stat().st_size for file in files if file.exists())
    sql = """SELECT sum(pg_total_relation_size(oid)) FROM pg_class
        WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r'"""
    return int(connection.execute(sql).get)


def _parts(rows: Sequence[Sequence[Any]]) -> Iterator[Sequence[Sequence[Any]]]:
    start = 0
    for size in _ROWS_PER_STATEMENT:
        while len(rows) - start >= size:
            yield rows[start : start + size]
            start += size


@cache
def _expand(sql: str, length: int, width: int) -> str:
    return sql.format(rows=",".join([f"({','.join('?' * width)})"] * length))
