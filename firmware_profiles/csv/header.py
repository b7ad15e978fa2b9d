"""Telling a header from other lines, and what it says about the rows under it."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from datetime import tzinfo
from typing import Final

from msgspec import Struct

from waystation.firmware_profiles.csv.dates import DATE, OFFSET, fixed_zone
from waystation.values import MAX_VALUES

# The comma is last, as it is also common inside headings.
SEPARATORS: Final = "\t;|,"
MAX_LENGTH: Final = 32 * 1024  # each stored row repeats its header

_TIME_COLUMNS: Final = (["timestamp"], ["datetime"], ["ts"], ["date", "time"], ["time"], ["date"])
_HOLDS_A_TIME: Final = re.compile(
    rf'(?:^|[{SEPARATORS}])[ "]*+(?:{DATE}|\d\d?:\d\d|1\d{{9}}[\d.]*+(?! ?\w))', re.IGNORECASE
)
_PUNCTUATION: Final = re.compile(r"[\s!-/:-@\[-`{-~°]+")
_SERIAL_NUMBERS: Final = re.compile(r"\(LGR S/N.*", re.IGNORECASE)  # in HOBO files
_BRACKETS: Final = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_ZONE: Final = re.compile(rf"(?<![a-z])(?:utc|gmt) ?({OFFSET})?(?![a-z]|.*\d)", re.IGNORECASE)


class Header(Struct, frozen=True):
    separator: str
    headings: list[str]
    names: list[str]  # for values: short, distinct and never empty
    time_columns: list[int]
    zone: tzinfo | None  # as in "Date Time, GMT+02:00"

    def find(self, heading: str) -> int | None:
        """Its column, by the strictest comparison that finds one."""
        for simplify in (str.casefold, name_of, _letters_of):
            for candidates in (self.headings, self.names):
                simple = [simplify(each) for each in candidates]
                if (wanted := simplify(heading)) and wanted in simple:
                    return simple.index(wanted)
        return None

    @property
    def time_names(self) -> list[str]:
        return [self.names[column] for column in self.time_columns]


def name_of(heading: str) -> str:
    """The same for any letter case, spacing and punctuation."""
    return _PUNCTUATION.sub("_", unicodedata.normalize("NFKC", heading).casefold()).strip("_")


def _letters_of(heading: str) -> str:
    return name_of(heading).replace("_", "")


def split(line: str, separator: str) -> list[str]:
    """Raises ValueError if the line is not one whole row."""
    try:
        cells = next(csv.reader([line + "\n"], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        raise ValueError("it is not one row, or has a cell of over 128 KiB") from None
    if cells and cells[-1].endswith("\n") and line.count('"') % 2:
        raise ValueError("it has a quote that is never closed")
    return [cell.strip(" \t\n\0\u00a0") for cell in cells]


def read_header(line: str, time_headings: Sequence[str]) -> Header | None:
    """None unless the line names a time column and another, and states no time itself."""
    if len(line) > MAX_LENGTH or _HOLDS_A_TIME.search(line):
        return None
    for separator in SEPARATORS:
        try:
            cells = split(line, separator)
            while cells and not cells[-1]:
                cells.pop()
            if 1 < len(cells) <= MAX_VALUES and (columns := _find_time(cells, time_headings)):
                zone = _ZONE.search(" ".join(cells[column] for column in columns))
                stated = fixed_zone(zone[1] or "") if zone else None
                return Header(separator, cells, _names(cells), columns, stated)
        except ValueError:
            continue
    return None


def _find_time(cells: list[str], time_headings: Sequence[str]) -> list[int] | None:
    whole = [_letters_of(cell) for cell in cells]
    bare = [_letters_of(_ZONE.sub("", _BRACKETS.sub("", cell))) for cell in cells]
    for headings in [time_headings] if time_headings else _TIME_COLUMNS:
        wanted = [_letters_of(heading) for heading in headings]
        if all(name in whole or name in bare for name in wanted):
            return [(whole if name in whole else bare).index(name) for name in wanted]
    return None


def _names(cells: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, 1):
        name = stem = name_of(_SERIAL_NUMBERS.sub("", cell)) or f"column_{number}"
        count = 1
        while name in names:
            count += 1
            name = f"{stem}_{count}"
        names[name] = None
    return list(names)
