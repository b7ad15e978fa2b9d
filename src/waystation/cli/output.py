"""Printing: JSON for programs, tables for people. Devices' text never steers the terminal."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, Final

import msgspec

from waystation.logs import printable

_ROWS_AT_ONCE: Final = 200
# Terminals obey these, yet JSON lets them through unescaped.
_C1_CONTROLS: Final = re.compile(rb"\xc2([\x80-\x9f])")


def _encode(view: object) -> bytes:
    try:
        return msgspec.json.encode(view)
    except UnicodeEncodeError:  # a file's name can hold any bytes
        return json.dumps(msgspec.to_builtins(view)).encode()


def print_json(views: Iterable[object]) -> None:
    """One line each."""
    write = sys.stdout.buffer.write
    for view in views:
        line = _C1_CONTROLS.sub(lambda match: b"\\u00%02x" % match[1][0], _encode(view))
        write(line + b"\n")
    sys.stdout.buffer.flush()


def print_table(
    headings: Sequence[str] | None, rows: Iterable[Sequence[object]], title: str | None = None
) -> int:
    """Print in pieces, so that any number of rows takes little memory. Return their number.

    Only the last column wraps, so that a key or a time can be copied whole.
    """
    from rich.console import Console  # slow to import, and most output is piped
    from rich.padding import Padding
    from rich.table import Table

    console = Console(markup=False, emoji=False, highlight=False)
    rows, count = iter(rows), 0
    while piece := [[cell(item) for item in row] for row in islice(rows, _ROWS_AT_ONCE)]:
        if title and not count:
            console.print(f"\n{printable(title)}", style="bold")
        count += len(piece)
        widths = [
            max(map(len, column)) for column in zip(*piece, headings or piece[0], strict=True)
        ]
        if sum(widths[:-1]) + 2 * len(widths) + min(widths[-1], 30) > console.width:
            for *head, last in [headings, *piece] if headings else piece:
                console.print("  ".join(head), soft_wrap=True)
                console.print(Padding.indent(last, 4))
            continue
        table = Table(box=None, pad_edge=False, show_header=headings is not None)
        for number, heading in enumerate(headings or [""] * len(widths), 1):
            table.add_column(heading, no_wrap=number < len(widths), overflow="fold")
        for row in piece:
            table.add_row(*row)
        console.print(table)
    return count


def print_fields(fields: Mapping[str, object], title: str | None = None) -> None:
    print_table(None, [(name, value) for name, value in fields.items() if value is not None], title)


def show_progress(text: str) -> None:
    """On a terminal, in place of the last such text."""
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


class Progress:
    """Shows how much of a job is done, given how much is left."""

    def __init__(self, done: str) -> None:
        self._done = done
        self._total = 1

    def left(self, amount: int) -> None:
        self._total = max(self._total, amount)
        show_progress(f"{1 - amount / self._total:.0%} {self._done}")

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        show_progress("")


def cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, Mapping):
        return " ".join(f"{printable(name)}={cell(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(cell, value))
    return printable(str(value))
