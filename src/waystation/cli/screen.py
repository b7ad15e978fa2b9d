"""A screen that is redrawn. The terminal wraps its lines, so that a command is copied whole."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Final

from waystation.cli.output import show_progress

_ENTER, _LEAVE, _CLEAR = "\033[?1049h", "\033[?1049l", "\033[H\033[J"
_MORE: Final = "More follows at the end."


@contextmanager
def live_screen(*, is_wanted: bool) -> Iterator[Callable[[list[str]], None]]:
    """Gives the function that draws printable lines. Unless wanted, the first is progress."""
    shown = ""

    def draw(lines: list[str]) -> None:
        nonlocal shown
        if not is_wanted:
            show_progress(lines[0])
        elif (text := "\n".join(_fitting(lines))) != shown:
            _write(("" if shown else _ENTER) + _CLEAR + text)
            shown = text

    try:
        yield draw
    finally:
        with suppress(OSError):  # the terminal may be gone
            _write(_LEAVE if shown else "")
            show_progress("")


def _fitting(lines: list[str]) -> Iterator[str]:
    width, rows = shutil.get_terminal_size()
    for line in lines:
        rows -= max(-(-len(line) // width), 1)
        if rows < 1:
            yield _MORE
            return
        yield line


def _write(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()
