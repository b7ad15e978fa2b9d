"""Records as CSV (RFC 4180), in which no device's text becomes a formula."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import Any, Final

import msgspec

from waystation.logs import printable
from waystation.model import INVALID, RETRACTED
from waystation.store import queries
from waystation.store.base import Store
from waystation.store.records import LIVENESS
from waystation.views.records import listing

MOST_VALUE_COLUMNS: Final = 1000
_FACTS: Final = (
    *("time", "ingested_at", "device", "type", "project", "entity", "time_source", "device_time"),
    *("valid", "flags", "reason", "paths", "key", "revision"),
)
_RECEIVERS_FACTS: Final = ("site", "collected_at", "loaded_at")
_REST: Final = "other_values"
_PREFIX: Final = "values."
# Where commas are decimal marks, a spreadsheet starts cells at semicolons, tabs and line breaks
# even within quotes. The last four signs are the first four at full width.
_FORMULA: Final = re.compile(
    r'^(?=[\t\r\n])|(?:^|(?<=[;\t\r\n]))(?=(?:"|[^\S\t\r\n])*[-=+@\uff0d\uff1d\uff0b\uff20])'
)
_CONTROLS: Final = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


class _Echo:
    def write(self, line: str) -> str:
        return line


def render(store: Store, devices: Sequence[int] | None, invalid_too: bool) -> Iterator[str]:
    facts = _FACTS + (_RECEIVERS_FACTS if store.is_receivers else ())
    names, line = _value_names(store, devices, invalid_too), csv.writer(_Echo()).writerow
    columns = {name: number for number, name in enumerate(names)}
    yield line([*facts, *map(_heading, names), _REST])
    for view in listing(store, devices, invalid_too):
        view["flags"] = " ".join(view["flags"])
        view["paths"] = " ".join(dict.fromkeys(each["path"] for each in view["deliveries"]))
        cells, rest = [""] * len(names), {}
        for name, value in view["values"].items():
            if name in columns:
                cells[columns[name]] = _cell(value)
            else:
                rest[name] = value
        yield line([*(_cell(view.get(name)) for name in facts), *cells, _cell(rest or None)])


def _value_names(store: Store, devices: Sequence[int] | None, invalid_too: bool) -> list[str]:
    chosen = "" if devices is None else f"AND device IN ({','.join(map(str, [0, *devices]))})"
    sql = f"""SELECT DISTINCT shape FROM records WHERE type < {LIVENESS}
        AND flags & {RETRACTED if invalid_too else INVALID} = 0 {chosen} ORDER BY shape"""
    names: dict[str, None] = {}
    for page in queries.in_pages(store.connection, sql, MOST_VALUE_COLUMNS):
        for (shape,) in page:
            if len(names) < MOST_VALUE_COLUMNS:
                names |= dict.fromkeys(store.records.shapes.get(shape).names)
    return sorted(list(names)[:MOST_VALUE_COLUMNS])


def _heading(name: str) -> str:
    is_taken = name in (*_FACTS, *_RECEIVERS_FACTS, _REST) or name.startswith(_PREFIX)
    return _cell(_PREFIX + name if is_taken or _FORMULA.match(name) else name)


def _cell(value: Any) -> str:
    if value is None:
        return ""
    text = value if type(value) is str else msgspec.json.encode(value).decode()
    if isinstance(value, int | float):
        return text
    return _FORMULA.sub("'", _CONTROLS.sub(lambda match: printable(match[0]), text))
