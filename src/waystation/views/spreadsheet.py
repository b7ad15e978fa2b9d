"""Records as CSV (RFC 4180), in which no device's text becomes a formula."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, Final

import msgspec

from waystation.logs import printable
from waystation.store.base import Store
from waystation.store.feed import Wanted
from waystation.store.listing import Listing
from waystation.views.records import show_all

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


def render(store: Store, wanted: Wanted, limit: int | None = None) -> Iterator[str]:
    records = Listing(store, wanted)
    facts = _FACTS + (_RECEIVERS_FACTS if store.is_receivers else ())
    names, line = _value_names(records), csv.writer(_Echo()).writerow
    columns = {name: number for number, name in enumerate(names)}
    yield line([*facts, *map(_heading, names), _REST])
    for view in islice(show_all(store, records), limit):
        view["flags"] = " ".join(view["flags"])
        view["paths"] = " ".join(dict.fromkeys(each["path"] for each in view["deliveries"]))
        cells, rest = [""] * len(names), {}
        for name, value in view["values"].items():
            if name in columns:
                cells[columns[name]] = _cell(value)
            else:
                rest[name] = value
        yield line([*(_cell(view.get(name)) for name in facts), *cells, _cell(rest or None)])


def _value_names(records: Listing) -> list[str]:
    names = dict.fromkeys(name for shape in records.shapes() for name in shape.names)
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
