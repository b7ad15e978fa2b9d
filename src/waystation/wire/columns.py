"""A column of values as small integers wherever that loses nothing."""

import math
from collections.abc import Sequence
from itertools import accumulate
from operator import sub
from typing import Any, Final, TypeAlias

import msgspec

Column: TypeAlias = int | list[Any] | None

_MAX_PLACES: Final = 9
_MAX_EXACT: Final = 2**53


def encode(values: Sequence[Any]) -> Column:
    kinds = set(map(type, values))
    first = values[0]
    if kinds <= {int} or kinds <= {type(None)}:
        if values.count(first) == len(values):
            return first  # type: ignore[no-any-return]
        if max(values) < _MAX_EXACT and min(values) > -_MAX_EXACT:
            return _differences(0, values)
    elif kinds <= {int, float} and (column := _encode_decimals(values, int in kinds)):
        return column
    return [None, *values]


def decode(column: Column, count: int) -> list[Any]:
    """Raises ValueError if the column is malformed."""
    if not isinstance(column, list):
        return [column] * count
    if len(column) != count + 1:
        raise ValueError("a column has the wrong length")
    if column[0] is None:
        return column[1:]
    mode, *differences = msgspec.convert(column, list[int])
    if abs(mode) > _MAX_PLACES + 1:
        raise ValueError("a column has an unknown mode")
    if mode == 0:
        return list(accumulate(differences))
    scale = 10 ** (abs(mode) - 1)
    if mode > 0:
        return [number / scale for number in accumulate(differences)]
    return [n / scale if n % scale else n // scale for n in accumulate(differences)]


def _encode_decimals(values: Sequence[float], has_integers: bool) -> list[int] | None:
    # Some devices write 21.0 as 21. That survives, if none in the column is written as 21.0.
    if has_integers and any(type(value) is float and value.is_integer() for value in values):
        return None
    if 0 in values and any(value == 0 and math.copysign(1, value) < 0 for value in values):
        return None
    largest = max(max(values), -min(values))
    for places in range(_MAX_PLACES + 1):
        scale = 10**places
        if largest * scale >= _MAX_EXACT:
            break
        if all(round(value * scale) / scale == value for value in values[:8]):
            scaled = [round(value * scale) for value in values]
            if [number / scale for number in scaled] == list(values):
                return _differences(-places - 1 if has_integers else places + 1, scaled)
    return None


def _differences(mode: int, numbers: Sequence[int]) -> list[int]:
    return [mode, numbers[0], *map(sub, numbers[1:], numbers)]
