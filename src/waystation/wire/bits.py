"""Numbers and columns of numbers in as few bits as they need, the most significant bit first."""

import math
from collections.abc import Sequence
from typing import Final

_LENGTH_BITS: Final = 6
_KIND_BITS: Final = 2
_ZEROS, _CONSTANT, _RANGE, _TABLE = range(4)
COUNT_BITS: Final = 8

# Bits are written as text of 0 and 1, so that `len` chooses between two spellings.


def fixed(value: int, width: int) -> str:
    return f"{value:0{width}b}" if width else ""


def natural(value: int) -> str:
    """Its length, and then its bits after the leading 1."""
    return fixed(value.bit_length(), _LENGTH_BITS) + f"{value:b}"[1:]


def signed(value: int) -> str:
    return natural(2 * value if value >= 0 else -2 * value - 1)


def column(values: Sequence[int]) -> str:
    """The reader must know how many there are."""
    plain, distinct = _plain_column(values), sorted(set(values))
    if not 1 < len(distinct) < len(values):
        return plain
    width = (len(distinct) - 1).bit_length()
    places = {value: fixed(place, width) for place, value in enumerate(distinct)}
    head = fixed(_TABLE, _KIND_BITS) + fixed(len(distinct), COUNT_BITS) + _plain_column(distinct)
    return min(plain, head + "".join(places[value] for value in values), key=len)


def to_bytes(bits: str) -> bytes:
    size = math.ceil(len(bits) / 8)
    return int(bits.ljust(size * 8, "0"), 2).to_bytes(size)


def _plain_column(values: Sequence[int]) -> str:
    if not any(values):
        return fixed(_ZEROS, _KIND_BITS)
    least = min(values)
    if least == max(values):
        return fixed(_CONSTANT, _KIND_BITS) + signed(least)
    return min((_range(values, base) for base in (least, min(least, 0))), key=len)


def _range(values: Sequence[int], base: int) -> str:
    step = math.gcd(*(value - base for value in values))
    width = ((max(values) - base) // step).bit_length()
    head = fixed(_RANGE, _KIND_BITS) + signed(base) + natural(step) + fixed(width, _LENGTH_BITS)
    return head + "".join(fixed((value - base) // step, width) for value in values)


class BitReader:
    """Raises `ValueError` or `IndexError` on bits that were not written so."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._number = int.from_bytes(data)
        self._unread = len(data) * 8

    def fixed(self, width: int) -> int:
        if width > self._unread:
            raise ValueError("it ends too soon")
        self._unread -= width
        return self._number >> self._unread & (1 << width) - 1

    def natural(self) -> int:
        length = self.fixed(_LENGTH_BITS)
        return length and 1 << length - 1 | self.fixed(length - 1)

    def signed(self) -> int:
        half, is_negative = divmod(self.natural(), 2)
        return -half - 1 if is_negative else half

    def column(self, count: int) -> list[int]:
        kind = self.fixed(_KIND_BITS)
        if kind != _TABLE:
            return self._plain_column(kind, count)
        size = self.fixed(COUNT_BITS)
        distinct = self._plain_column(self.fixed(_KIND_BITS), size)
        return [distinct[self.fixed((size - 1).bit_length())] for _ in range(count)]

    def rest(self) -> bytes:
        """The whole bytes that are left."""
        return self._data[len(self._data) - self._unread // 8 :]

    def _plain_column(self, kind: int, count: int) -> list[int]:
        if kind == _TABLE:
            raise ValueError("a table holds a table")
        if kind != _RANGE:
            return [self.signed() if kind == _CONSTANT else 0] * count
        base, step, width = self.signed(), self.natural(), self.fixed(_LENGTH_BITS)
        return [base + step * self.fixed(width) for _ in range(count)]
