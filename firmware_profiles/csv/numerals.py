"""Numbers as they are written in different countries."""

import re
from collections.abc import Iterable
from typing import Final

MARKS: Final = (".", ",")

_LOOKALIKES: Final = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u00a0": " ", "\u202f": " ", "\u2019": "'"}
    | {chr(0xFEE0 + ord(char)): char for char in "+,-.0123456789"}  # full width
)
_TO_PYTHON: Final = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}
_NOT_A_READING: Final = re.compile(
    r"\(\d[\d.,]*\)|\d[\d.,]*-|[-+]?inf(inity)?|#[a-z/0]+[!?]|#{3,}", re.IGNORECASE
)


def _spelling(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"\d{{1,40}}|[1-9]\d{{0,2}}(?:[{grouping} ']\d{{3}}){{1,6}}"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d{{1,3}})?")


_SPELLINGS: Final = {".": _spelling(".", ","), ",": _spelling(",", ".")}


class Numeral:
    """A cell that may be a number."""

    def __init__(self, cell: str) -> None:
        self._text = cell if cell.isascii() else cell.translate(_LOOKALIKES)
        # The decimal marks with which it is a number. 1.234 has both.
        self.marks = [mark for mark in MARKS if _SPELLINGS[mark].fullmatch(self._text)]

    @property
    def shown_mark(self) -> str | None:
        """A mark in it that can only be the decimal one."""
        return self.marks[0] if len(self.marks) == 1 and self.marks[0] in self._text else None

    def read(self, stated: str | None, likely: str | None) -> float | None:
        """None if it is text. A ValueError's text goes on from the quoted cell."""
        text = self._text
        if not self.marks:
            if _NOT_A_READING.fullmatch(text):
                raise ValueError("is no plain number; mend it, or list it in missing")
            return None
        if stated is not None and stated not in self.marks:
            raise ValueError(f'is no number with decimal = "{stated}"')
        mark = stated or self.shown_mark
        if mark is None and ("." in text or "," in text):
            # Other cells may show that a mark is decimal, but never multiply this one by 1,000.
            if likely is None or likely not in self.marks or likely not in text:
                raise ValueError('is ambiguous; set decimal = "." or ","')
            mark = likely
        text = text.translate(_TO_PYTHON[mark or "."])
        return int(text) if text.lstrip("+-").isdigit() else float(text)


def likely_mark(row: Iterable[Numeral], separator: str) -> str | None:
    """The decimal mark that a row leaves no doubt about."""
    shown = {numeral.shown_mark for numeral in row} - {None}
    if not shown and separator == ",":
        return "."
    return shown.pop() if len(shown) == 1 else None
