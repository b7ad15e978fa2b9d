"""From the SQL that the store's classes write to what PostgreSQL takes."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Final

import msgspec

_SQLITE_ONLY: Final = re.compile(r"'[^']*'|INDEXED BY \w+|NOT INDEXED|\?\d*|(?<![:\w]):[a-z_]\w*")


def translate(sql: str, bindings: Sequence[Any] | Mapping[str, Any]) -> tuple[str, list[Any]]:
    statement, names = _numbered(sql)
    values = [bindings[name] for name in names] if isinstance(bindings, Mapping) else bindings
    return statement, [_text(each) if type(each) is str else each for each in values]


def look_up(
    columns: str, source: str, condition: str, rows: Sequence[Sequence[Any]], limit: str
) -> tuple[str, list[Any]]:
    """OFFSET keeps the planner to one probe a row, whatever its statistics say of a young table."""
    kinds = ["text" if type(each) is str else "bigint" for each in rows[0]]
    arrays = ", ".join(f"?::{kind}[]" for kind in kinds)
    names = ", ".join(f"column{n + 1}" for n in range(len(kinds)))
    sql = f"""SELECT found.* FROM unnest({arrays}) AS wanted ({names}),
        LATERAL (SELECT {columns} FROM {source} WHERE {condition} OFFSET 0) AS found {limit}"""
    return sql, [_array(column) for column in zip(*rows, strict=True)]


def _array(column: Sequence[Any]) -> str | list[str]:
    if type(column[0]) is str:
        return [_text(each) for each in column]
    return f"{{{msgspec.json.encode(column)[1:-1].decode()}}}"  # far faster than psycopg's lists


def _text(text: str) -> str:
    """PostgreSQL holds no NUL. Nothing stored has one, but a search may."""
    return text.replace("\0", "\ufffd")


@lru_cache(maxsize=512)
def _numbered(sql: str) -> tuple[str, tuple[str, ...]]:
    names: dict[str, int] = {}
    highest = 0

    def rewrite(match: re.Match[str]) -> str:
        nonlocal highest
        first, rest = match[0][0], match[0][1:]
        if first == ":":
            return f"${names.setdefault(rest, len(names) + 1)}"
        if first == "?":
            number = int(rest or highest + 1)
            highest = max(highest, number)
            return f"${number}"
        return match[0] if first == "'" else ""

    return _SQLITE_ONLY.sub(rewrite, sql), tuple(names)
