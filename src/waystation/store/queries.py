"""Running statements."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any, Final

import apsw

# Keeps a step of a long job short, however few rows it wants.
ROWS_SEARCHED_AT_ONCE: Final = 50_000
# Few sizes, so that few statements are compiled and cached.
_ROWS_PER_STATEMENT: Final = (128, 16, 4, 1)


def all_rows(
    connection: apsw.Connection, sql: str, bindings: Sequence[Any] | Mapping[str, Any] = ()
) -> list[Any]:
    """All of a statement's rows, which leaves no snapshot open."""
    return connection.execute(sql, bindings).fetchall()


def in_bulk(connection: apsw.Connection, sql: str, rows: Sequence[Sequence[Any]]) -> list[Any]:
    """Run `sql`, in which {rows} stands for the body of a VALUES clause. Return all results.

    apsw gives up the GIL for every statement, which costs more than inserting a row does.
    """
    results = []
    for part in _parts(rows):
        statement = _expand(sql, len(part), len(part[0]))
        results += all_rows(connection, statement, tuple(chain.from_iterable(part)))
    return results


def _parts(rows: Sequence[Sequence[Any]]) -> Iterator[Sequence[Sequence[Any]]]:
    start = 0
    for size in _ROWS_PER_STATEMENT:
        while len(rows) - start >= size:
            yield rows[start : start + size]
            start += size


@cache
def _expand(sql: str, count: int, width: int) -> str:
    return sql.format(rows=",".join([f"({','.join('?' * width)})"] * count))
