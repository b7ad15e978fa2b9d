"""A logger's CSV file. Each row is stored with its header, so that it can be decoded again."""

import codecs
import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import BinaryIO, Final

from waystation.errors import UserError
from waystation.firmware_profiles.csv.header import SEPARATORS, Header
from waystation.firmware_profiles.csv.profile import NO_HEADER, CsvProfile
from waystation.transport import Arrival
from waystation.transports.framing.lines import LineSplitter
from waystation.transports.logfile.places import identify

MAX_TITLE_ROWS: Final = 200
MAX_LINES_IN_A_ROW: Final = 20

_CHUNK: Final = 64 * 1024
_BLANK: Final = re.compile(rf'[\s\0\x1a"{SEPARATORS}]*')
_NOT_DECODED: Final = re.compile("[\udc80-\udcff]")
_QUOTED_CELL: Final = rf'(?<![^{SEPARATORS}]) *+"(?:[^"]|"")*+" *+(?![^{SEPARATORS}])'
_WHOLE_ROW: Final = re.compile(rf'(?:{_QUOTED_CELL}|[^"\n])*+')
_ENCODING_FIX: Final = 'set encoding, such as "cp1252" or "utf-16", and import it again'


def read(file: BinaryIO, sender: str, profile: CsvProfile) -> Iterator[tuple[int, Arrival]]:
    """Each row with its line number."""
    return identify(_frames(file, sender, profile))


def _frames(file: BinaryIO, sender: str, profile: CsvProfile) -> Iterator[tuple[int, Arrival]]:
    not_text = f"is not {profile.encoding} text"
    rows = _rows(_lines(file, profile.encoding))
    titles = []
    for number, row in islice(rows, MAX_TITLE_ROWS + 1):
        if header := profile.header(header_line := row.replace("\n", " ")):
            break
        titles.append((number, row))
    else:
        if any(_NOT_DECODED.search(row) or "\0" in row for _, row in titles):
            raise UserError(f"{file.name} {not_text}. Save it as CSV, or {_ENCODING_FIX}.")
        if titles:
            raise UserError(f"{file.name} has no header, or its header {NO_HEADER}.")
        return
    if _NOT_DECODED.search(header_line):
        raise UserError(f"{file.name} {not_text} in line {number}; {_ENCODING_FIX}.")
    for number, row in titles:
        yield number, Arrival("file", sender, _bytes(row), note="it stands above the header")

    rows_under = 0
    for number, row in rows:
        if _NOT_DECODED.search(row):
            problem = f"it {not_text}; unless it is damaged, {_ENCODING_FIX}"
            yield number, Arrival("file", sender, _bytes(row), problem)
            continue
        # Loggers write their header again when they restart, perhaps with other columns.
        later = profile.header(line := row.replace("\n", " "))
        if later and (rows_under or not _gives_units(later, header)):
            header, header_line, rows_under = later, line, 0
        else:
            rows_under += 1
            yield number, Arrival("file", sender, _bytes(f"{header_line}\n{row}"))


def _gives_units(row: Header, above: Header) -> bool:
    """A row of units can pass for a header, as "TS" does under "TIMESTAMP"."""
    named, named_above = (sum(map(bool, each.headings)) for each in (row, above))
    return row.time_names != above.time_names and named <= named_above


def _rows(lines: Iterator[str]) -> Iterator[tuple[int, str]]:
    """Joins the lines of a quoted cell, while a stray quote costs only its own line."""
    numbered = enumerate(lines, 1)
    ahead: deque[tuple[int, str]] = deque()
    while first := ahead.popleft() if ahead else next(numbered, None):
        number, row = first
        if row.count('"') % 2:
            ahead.extend(islice(numbered, MAX_LINES_IN_A_ROW - 1 - len(ahead)))
            joined = row
            for count, (_, line) in enumerate(ahead, 1):
                joined += f"\n{line}"
                if line.count('"') % 2:
                    if _WHOLE_ROW.fullmatch(joined):
                        row, ahead = joined, deque(islice(ahead, count, None))
                    break
        if not _BLANK.fullmatch(row):
            yield number, row


def _lines(file: BinaryIO, encoding: str) -> Iterator[str]:
    splitter = LineSplitter()
    chunks = iter(partial(file.read, _CHUNK), b"")
    try:
        for text in codecs.iterdecode(chunks, encoding, "surrogateescape"):
            yield from map(_text, splitter.feed(_bytes(text)))
    except UnicodeError:
        raise UserError(f"{file.name} is not {encoding} text; {_ENCODING_FIX}.") from None
    yield _text(splitter.take_partial())


def _text(line: bytes) -> str:
    return line.decode(errors="surrogateescape").removeprefix("\ufeff")


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
