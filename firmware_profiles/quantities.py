"""Integers on the wire that stand for a quantity in its common unit."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Final, Literal

from waystation.model import Values
from waystation.times import DAY

MILLI_G: Final = "0.00980665"  # in m/s²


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
        # One division of integers gives the float nearest to the decimal, as 0.01 * n does not.
        self._times, self._over = Fraction(factor).as_integer_ratio()
        self._offset = offset
        self._places = places
        self._unavailable = unavailable

    def read(self, data: bytes, order: Literal["big", "little"]) -> float | None:
        return self.scale(int.from_bytes(data, order, signed=self._signed))

    def scale(self, raw: int) -> float | None:
        if raw == self._unavailable:
            return None
        scaled = (raw + self._offset) * self._times
        if self._over == 1:
            return scaled
        value = scaled / self._over
        return value if self._places is None else round(value, self._places)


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
