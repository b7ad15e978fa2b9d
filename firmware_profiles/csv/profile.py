"""The `csv` profile. A frame is two lines of a logger's file: its header, and one row."""

import csv
import io
import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Final

from msgspec import Struct

from waystation import times, values
from waystation.config.table import Table
from waystation.firmware_profiles.csv.dates import ORDERS, SPREADSHEET, TimeReader
from waystation.firmware_profiles.csv.header import Header, read_header, split
from waystation.firmware_profiles.csv.numerals import MARKS, Numeral, likely_mark
from waystation.firmware_profiles.json.timestamps import NANOSECONDS_PER
from waystation.firmware_profiles.positions import make_position
from waystation.model import Path, Values
from waystation.profile import Decoded, Frame, Profile, Reading

NO_HEADER: Final = 'names no time column; set ts_column to its heading, such as "Logged at"'

_MISSING: Final = ("", "-", "--", "---", "na", "n/a", "#n/a", "nan", "null")
_COORDINATES: Final = {"latitude": "lat", "longitude": "lon"}
_MAY_BE_A_PLACE: Final = re.compile(r"lat|lon|lng|north|east|gps|pos|coord|^[xy]$", re.IGNORECASE)
# Also under another heading, as a row that lost a cell has its places in the wrong columns.
_LIKE_A_COORDINATE: Final = re.compile(r"(?<![\d:.])\d{1,3}[.,]\d{4,}")
_TIME_LIKE: Final = re.compile(r"\d|(?:\D*+\d){6}")
_FOR_EVER: Final = 36_500 * times.DAY


class _Column(Struct):
    index: int
    name: str
    is_text: bool


class _Layout(Struct):
    header: Header
    columns: list[_Column]
    problems: list[str]


class CsvProfile(Profile):
    binary = False
    framing = "csv"

    def __init__(self, options: Table) -> None:
        self.encoding = _read_encoding(options)
        self._time_headings = options.array("ts_column", str, '["Date", "Time"]') or []
        self._times = TimeReader(
            options.zone("ts_zone"),
            options.choice("ts_unit", (*NANOSECONDS_PER, SPREADSHEET)) or "ms",
            options.choice("date_order", ORDERS),
            _read_format(options),
        )
        self._names = _read_column_map(options)
        self._text_headings = options.array("text_columns", str, '["Tag"]') or []
        self._decimal = options.choice("decimal", MARKS)
        self._short_rows = options.flag("short_rows")
        markers = options.array("missing", str, '["-9999", "ERR"]') or []
        self._missing: set[str | float] = {*_MISSING, *(m.strip().casefold() for m in markers)}
        for marker in markers:
            with suppress(ValueError):
                self._missing.add(float(marker.replace(",", ".")))
        self._layout = lru_cache(maxsize=16)(self._lay_out)

    def header(self, line: str) -> Header | None:
        return read_header(line, self._time_headings)

    def sample(self, path: Path, time: int) -> Frame:
        when = self._time_headings or ["time"]
        headings = list(self._names) or ["temperature"]
        cells = [times.format_time(time), *[""] * (len(when) - 1)]
        cells += [str(15 + time // times.MINUTE % 10)] * len(headings)
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([when + headings, cells])
        return Frame(text.getvalue().rstrip("\n").encode(), path, None, time)

    def decode(self, frame: Frame) -> Decoded:
        try:
            header_line, _, row = frame.payload.decode().partition("\n")
        except UnicodeDecodeError:
            return Decoded(problems=["it is not UTF-8 text"])
        layout = self._layout(header_line)
        if layout is None:
            return Decoded(problems=[f"its header {NO_HEADER}"])
        try:
            return self._read_row(layout, split(row, layout.header.separator))
        except ValueError as error:
            return Decoded(problems=[str(error)])

    def _lay_out(self, line: str) -> _Layout | None:
        if (header := self.header(line)) is None:
            return None
        texts = {header.find(heading) for heading in self._text_headings}
        layout = _Layout(header, [], [])
        for heading, name in self._names.items():
            if (index := header.find(heading)) is None:
                layout.problems.append(f"no heading is {heading!r}; mend it in columns")
            else:
                layout.columns.append(_Column(index, name, index in texts))
        if not self._names:
            for index, name in enumerate(header.names):
                if index not in header.time_columns:
                    layout.columns.append(
                        _Column(index, _COORDINATES.get(name, name), index in texts)
                    )
        return layout

    def _read_row(self, layout: _Layout, cells: list[str]) -> Decoded:
        header, width = layout.header, len(layout.header.names)
        stated = " ".join(cells[i] for i in header.time_columns if i < len(cells)).strip()
        has_time = _TIME_LIKE.match(stated) is not None
        if not has_time and not any(Numeral(cell).marks for cell in cells):
            return Decoded(notes=["the row has neither a time nor a number, like a row of units"])
        if any(cells[width:]):
            raise ValueError(
                f"the row has more cells than its {width} headings; quote any that hold a separator"
            )
        decoded = Decoded(problems=layout.problems.copy())
        if len(cells) < width and not self._short_rows:
            decoded.problems.append(
                f"the row has {len(cells)} of {width} cells, and its last may be cut short; "
                "if this logger leaves out empty cells, set short_rows = true"
            )
            cells.pop()
            if max(header.time_columns) >= len(cells):
                return decoded

        reading = Reading("measurement", self._read_values(layout, cells, decoded.problems))
        if "lat" in reading.values and "lon" in reading.values:
            make_position(reading, decoded, "the row")
        if not reading.values:
            decoded.notes.append("the row has no values")
            return decoded
        if not stated:
            reading.bad_time = "the row has no time"
        else:
            reading.time, reading.bad_time = self._times.read(stated, header.zone)
        if reading.bad_time:
            reading.bad_time = _LIKE_A_COORDINATE.sub("#", reading.bad_time)
            decoded.problems.append(reading.bad_time)  # so that an import names the line
            if has_time:  # it is no date yet, but the same row in a later file still repeats it
                reading.message_id, reading.id_window = stated, _FOR_EVER
        decoded.readings.append(reading)
        return decoded

    def _read_values(self, layout: _Layout, cells: list[str], problems: list[str]) -> Values:
        present = [
            (column, cell)
            for column in layout.columns
            if column.index < len(cells)
            and (cell := cells[column.index]).casefold() not in self._missing
        ]
        numerals = {column.name: Numeral(cell) for column, cell in present if not column.is_text}
        likely = likely_mark(numerals.values(), layout.header.separator)
        found: Values = {}
        for column, cell in present:
            name = column.name
            try:
                number = None if column.is_text else numerals[name].read(self._decimal, likely)
            except ValueError as error:
                is_place = _MAY_BE_A_PLACE.search(name) or _LIKE_A_COORDINATE.search(cell)
                shown = "its cell" if is_place else repr(cell)
                problems.append(f"{name}: {shown} {error}")
                continue
            if number is None:
                found[name] = unicodedata.normalize("NFC", cell)
            elif number not in self._missing:
                found[name] = number
        return found


def _read_encoding(options: Table) -> str:
    encoding = options.text("encoding") or "utf-8"
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        fix = 'Use one such as "utf-8", "cp1252" or "utf-16".'
        raise options.fault("encoding", f"{encoding!r} is not a text encoding", fix) from None
    return encoding


def _read_format(options: Table) -> str | None:
    if (spelling := options.text("ts_format")) is None:
        return None
    spelling = " ".join(spelling.split())
    moment = datetime(2026, 7, 13, tzinfo=UTC)
    with suppress(ValueError, re.error):
        read_back = datetime.strptime(moment.strftime(spelling), spelling)  # noqa: DTZ007
        # strptime takes %Z and then drops the zone that it names.
        if read_back.date() == moment.date() and "%Z" not in spelling:
            return spelling
    fix = 'Give year, month and day in strptime codes other than %Z, such as "%Y%m%d %H%M".'
    raise options.fault("ts_format", f"{spelling!r} cannot spell a date", fix)


def _read_column_map(options: Table) -> dict[str, str]:
    table = options.table("columns")
    names: dict[str, str] = {}
    for heading in table.unread():
        name = table.required_text(heading, "temperature")
        if not values.is_name(name) or name in names.values():
            fix = f"Give each column its own name of up to {values.MAX_NAME_LENGTH} characters."
            raise table.fault(heading, f"{name!r} is taken or unusable", fix)
        names[heading] = name
    return names


def build(options: Table) -> CsvProfile:
    return CsvProfile(options)
