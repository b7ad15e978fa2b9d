"""Integers on the wire that stand for a quantity in its common unit."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Final, Literal

from waystation.model import Values
from waystation.times import DAY

MILLI_G: Final = "0.00980665"  # in m/s²


class Scaling:
    """In whole numbers until the one division, so that 217 tenths are 21.7 and not 21.700...03."""

    def __init__(self, scale: Fraction, offset: Fraction, decimals: int | None) -> None:
        self.scale = scale
        self.is_identity = scale == 1 and offset == 0
        self._offset = offset
        self._decimals = decimals
        self._under = math.lcm(scale.denominator, offset.denominator)
        self._times = int(scale * self._under)
        self._plus = int(offset * self._under)

    def apply(self, raw: int | float) -> int | float:
        value = raw
        if isinstance(raw, int):
            value = raw * self._times + self._plus
            if self._under != 1:
                value /= self._under
        elif not self.is_identity:
            value = float(exact(raw) * self.scale + self._offset)
        return value if self._decimals is None else round(value, self._decimals)

    def undo(self, value: float | str) -> Fraction:
        return (Fraction(value) - self._offset) / self.scale


def exact(number: float) -> Fraction:
    """The number as it was written, and not its binary neighbour."""
    return Fraction(repr(number))


class Quantity:
    """`layout` is u or s, for signed, and the width in bits. The value is (raw + offset) * factor.

    `places` rounds off the digits that come from a change of unit and not from the sensor.
    """

    def __init__(
        self,
        name: str,
        layout: str,
        factor: str = "1",
        *,
        offset: int = 0,
        places: int | None = None,
        unavailable: int | None = None,
    ) -> None:
        self.name = name
        self.size = int(layout[1:]) // 8
        self._signed = layout[0] == "s"
        self._scaling = Scaling(Fraction(factor), offset * Fraction(factor), places)
        self._unavailable = unavailable

    def read(self, data: bytes, order: Literal["big", "little"]) -> float | None:
        return self.scale(int.from_bytes(data, order, signed=self._signed))

    def scale(self, raw: int) -> float | None:
        return None if raw == self._unavailable else self._scaling.apply(raw)


def available(quantities: Iterable[Quantity], fields: Iterable[int]) -> Values:
    """The value of each field, except those that say that they have none."""
    pairs = zip(quantities, fields, strict=True)
    return {each.name: value for each, raw in pairs if (value := each.scale(raw)) is not None}


class Occurrences(dict[str, int]):
    """How often each name has come up in one frame."""

    def number(self, name: str) -> int:
        self[name] = self.get(name, 0) + 1
        return self[name]

    def suffixed(self, name: str) -> str:
        number = self.number(name)
        return name if number == 1 else f"{name}_{number}"


def sample_temperature(time: int) -> float:
    """For simulators: a day's swing, in °C."""
    return 20 + 5 * math.sin(time / DAY * math.tau)
