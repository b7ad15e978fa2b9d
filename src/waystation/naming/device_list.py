"""A list of devices in CSV, as spreadsheets save it. What is in doubt is refused by name."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import UTC, tzinfo
from difflib import get_close_matches
from functools import partial
from itertools import islice
from typing import Final

from msgspec import Struct

from waystation import identity, values
from waystation.config.table import Table
from waystation.errors import UserError
from waystation.firmware_profiles.csv.dates import DATE, SPREADSHEET, TimeReader
from waystation.firmware_profiles.csv.header import SEPARATORS, name_of
from waystation.naming.changes import Posting
from waystation.naming.editing import Settings

MAX_ROWS: Final = 50_000
MAX_BYTES: Final = 16 * 1024 * 1024
_MAX_TITLE_ROWS: Final = 200
_FAULTS_SHOWN: Final = 20

_SPELLINGS: Final = {
    "name": "device devicename deviceid collar collarname",
    "profile": "firmwareprofile",
    "dev_eui": "eui deviceeui lorawandeveui loradeveui",
    "imei": "iridiumimei",
    "ble_address": "ble blemac mac macaddress bluetooth bluetoothaddress",
    "ble_name": "bluetoothname",
    "topic_id": "",
    "heartbeat": "",
    "project": "projectname",
    "entity": "animal animalid subject",
    "from": "start startdate fromdate datefrom since deployed deploymentdate datedeployed",
    "until": "end enddate untildate to todate dateto removed removaldate dateremoved",
}
_KEYS: Final = {
    spelling: key
    for key, others in _SPELLINGS.items()
    for spelling in (key.replace("_", ""), *others.split())
}
_OF_A_POSTING: Final = ("project", "entity", "from", "until")
_SUMS: Final = ("total", "totals", "grand_total", "sum")
_ROUNDED: Final = re.compile(r"\d(?:[.,]\d+)?e\+\d+", re.IGNORECASE)
# A spreadsheet keeps 15 digits of a number.
_CUT_SHORT: Final = re.compile(r"[1-9]\d{14}0(?:[.,]00?)?")
_FORMULA_ERROR: Final = re.compile(r"#(?:N/A|NV|[A-Z/0]+[!?]|#+)|Err:\d{3}")
_KEPT_AS_TEXT: Final = re.compile(r"""(?:'|="|0x)?(.*?)(?:"|[.,]00?)?""", re.I | re.DOTALL)
_DAY_ALONE: Final = re.compile(rf"({DATE})(?:[t ]0?0:00(?::00)?)?", re.IGNORECASE)
_AS_TEXT: Final = "Format the column as text, enter the ids again, and save."
_DATE_OPTIONS: Final = (
    (re.compile("set date_order = "), "give --date-order "),
    (re.compile("date_order = "), "--date-order "),
    (re.compile("send an offset, or set ts_zone"), "add an offset, or give --zone"),
    (re.compile("if it is a time, set ts_format.*"), "write it like 2026-07-01"),
)


class Entry(Struct):
    settings: Settings
    postings: list[Posting]


class DeviceList(Struct):
    entries: dict[str, Entry]
    ignored: list[str]  # headings


def read_list(text: str, zone: tzinfo | None, date_order: str | None) -> DeviceList:
    """Several rows may be about one device, each with an assignment."""
    header, rows = _find_header(text)
    keys, ignored = _read_header(header)
    reader, faults = _RowReader(zone, date_order), []
    for count, (line, cells) in enumerate(rows):
        if count >= MAX_ROWS:
            raise UserError(f"It has over {MAX_ROWS} rows. Split it.")
        if [*map(_key_of, cells)] == keys:
            continue  # the header again
        row = {key: cell for key, cell in zip(keys, cells, strict=False) if key and cell}
        try:
            if any(cells[len(keys) :]):
                raise UserError("it has more cells than the header. Put a cell in quotes.")
            reader.take(row, can_be_bare=not {*keys} & {*identity.HARDWARE, "profile"})
        except UserError as error:
            faults.append(f"Line {line} ({row.get('name', 'no name')[:60]}): {error}")
    if faults:
        more = len(faults) - _FAULTS_SHOWN
        raise UserError("\n".join(faults[:_FAULTS_SHOWN] + [f"And {more} more."] * (more > 0)))
    if not reader.entries:
        raise UserError("It has no device under its header.")
    return DeviceList(reader.entries, ignored)


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    lines = [*io.StringIO(text, newline="")]
    read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    reader, line = read(lines), 1
    try:
        for row in reader:
            if reader.line_num > line:  # a stray quote would swallow the rows below it
                next(read(lines[line - 1 : reader.line_num], strict=True))
            if any(cells := [cell.strip().strip("\ufeff\x1a\u200b") for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise UserError(f"Line {line} has a quote that is never closed. Remove it.") from None


def _find_header(text: str) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    for separator in SEPARATORS:
        rows = _rows(text, separator)
        for _, cells in islice(rows, _MAX_TITLE_ROWS):
            if "name" in (keys := {*map(_key_of, cells)} - {None}) and len(keys) > 1:
                return cells, rows
    others = ", ".join([*_SPELLINGS][1:])
    raise UserError(f"It has no header. One column must be headed name, and another of: {others}.")


def _key_of(heading: str) -> str | None:
    return _KEYS.get(_letters(heading))


def _letters(heading: str) -> str:
    return name_of(heading[:80].partition("(")[0]).replace("_", "")


def _read_header(header: list[str]) -> tuple[list[str | None], list[str]]:
    keys = [*map(_key_of, header)]
    for heading, key in zip(header, keys, strict=True):
        if key and keys.count(key) > 1:
            alike = " and ".join(repr(each) for each in header if _key_of(each) == key)
            raise UserError(f"The columns {alike} both mean {key}. Rename or remove one.")
        close = [] if key else get_close_matches(_letters(heading), _KEYS, n=1, cutoff=0.8)
        if close and _KEYS[close[0]] not in keys:
            raise UserError(f"Is the column {heading!r} meant as {_KEYS[close[0]]}? Rename it.")
    return keys, [heading for heading, key in zip(header, keys, strict=True) if heading and not key]


class _RowReader:
    def __init__(self, zone: tzinfo | None, date_order: str | None) -> None:
        self.entries: dict[str, Entry] = {}
        self._postings: dict[tuple[str, int | None], Posting] = {}  # by device and start
        self._zone = zone
        self._times = TimeReader(None, SPREADSHEET, date_order, None)

    def take(self, row: dict[str, str], *, can_be_bare: bool) -> None:
        if not values.is_name(name := row.get("name", "")):
            raise UserError(f"its name is not 1 to {values.MAX_NAME_LENGTH} printable characters.")
        if name_of(name) in _SUMS:
            raise UserError("it looks like a row of totals. Remove it.")
        if len(row) == 1 and not can_be_bare:
            raise UserError("it has only a name. Give it an id or a profile, or remove the row.")
        entry = self.entries.setdefault(name, Entry({}, []))
        for key, cell in row.items():
            if _ROUNDED.fullmatch(cell):
                raise UserError(f"a spreadsheet has rounded its {key} to {cell}. {_AS_TEXT}")
            if _FORMULA_ERROR.fullmatch(cell):
                raise UserError(f"its {key} is {cell}, a formula's error. Mend or empty that cell.")
            if key != "name" and key not in _OF_A_POSTING:
                value = _read_setting(key, cell)
                if entry.settings.setdefault(key, value) != value:
                    raise UserError(f"an earlier row gives it another {key}. Keep one.")
        if "project" in row or "entity" in row:
            start, end = (self._read_moment(key, row.get(key)) for key in ("from", "until"))
            if start is not None and end is not None and end <= start:
                raise UserError("its until is not after its from. Correct one of them.")
            posting = Posting(row.get("project"), row.get("entity"), start, end)
            if self._postings.setdefault((name, start), posting) != posting:
                raise UserError("an earlier row assigns it from the same time. Give each a from.")
            entry.postings.append(posting)
        elif "from" in row or "until" in row:
            raise UserError("it has a date, but no project or entity. Add one, or remove the date.")

    def _read_moment(self, key: str, cell: str | None) -> int | None:
        if cell is None:
            return None
        zone = self._zone
        if day := _DAY_ALONE.fullmatch(cell):
            cell = f"{day[1]} 00:00"
        time, fault = self._times.read(cell, zone or (UTC if day or cell.isdecimal() else None))
        if time is not None and fault is None:
            return time
        fault = (fault or "").replace(" 00:00'", "'")
        for pattern, option in _DATE_OPTIONS:
            fault = pattern.sub(option, fault)
        raise UserError(f"its {key} {fault}.")


def _read_setting(key: str, cell: str) -> str:
    if key == "heartbeat":
        Table({key: cell}).duration(key)
    if key == "profile" and "." not in cell:
        return name_of(cell).replace("_", "-")
    if key not in identity.HARDWARE:
        return cell
    if _CUT_SHORT.fullmatch(cell):
        fix = "If the id is right, write it with dashes."
        raise UserError(f"its {key} {cell} ends in 0, as if a spreadsheet had rounded it. {fix}")
    match = _KEPT_AS_TEXT.fullmatch(cell)
    text, example = match[1] if match else cell, identity.HARDWARE[key][1]
    if sender := identity.hardware_id(key, text):
        digits = sender.partition(":")[2]
        return bytes.fromhex(digits).hex(":") if ":" in example else digits
    if text.isdecimal() and len(text) < (length := len(example.replace(":", ""))):
        fault = f"has {len(text)} of {length} digits, as if a spreadsheet dropped leading zeros"
        raise UserError(f"its {key} {text} {fault}. {_AS_TEXT}")
    raise UserError(f"its {key} {cell[:40]!r} is malformed. Write it like {example}.")
