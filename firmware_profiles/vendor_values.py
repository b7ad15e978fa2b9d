"""From the object that a vendor's codec returns to a record's values."""

import math
import re
from collections.abc import Iterator
from typing import Any, Final

from waystation.values import MAX_DEPTH, MAX_NAME_LENGTH

# Only under names like these is a pair the device's own place, and not a geofence's or a beacon's.
_COORDINATE: Final = re.compile(
    r"(?P<group>(?:gps|gnss|position|location|coordinates|fix|data|[0-9_ ])*)"
    r"(?:(?P<lat>lat|latitude)|(?P<lon>lon|lng|long|longitude)|(?P<alt>alt|altitude))"
    r"(?:_?deg)?",
    re.IGNORECASE,
)


def to_values(data: dict[str, Any]) -> dict[str, Any]:
    """Flat values, which hold both `lat` and `lon` only if they make a position.

    Nested names are joined with `_`, a `{value, unit}` object becomes its value, and lists stay
    lists. Null, NaN and infinity are left out, and so is 0, 0, which trackers send for no fix.
    """
    values: dict[str, Any] = {}
    for name, value in _leaves(data, "", MAX_DEPTH):
        while name in values and len(name) <= MAX_NAME_LENGTH:  # a longer one is refused later
            name += "_"
        values[name] = value
    _name_position(values)
    return values


def _leaves(data: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    # Sorted, as servers reorder keys, and one frame must always give the same names.
    for name in sorted(data):
        value = data[name]
        if type(value) is dict and "value" in value and "unit" in value:
            value = value["value"]
        # A name that is too long already would be copied for each value under it.
        if type(value) is dict and depth and len(prefix) + len(name) < MAX_NAME_LENGTH:
            yield from _leaves(value, f"{prefix}{name}_", depth - 1)
        elif (value := _plain(value, MAX_DEPTH)) is not None:
            yield prefix + name, value


def _plain(value: Any, depth: int) -> Any:
    """JavaScript has one kind of number, which servers write as 172 or as 172.0."""
    if type(value) is float:
        if value.is_integer() and abs(value) <= 2**53:
            return int(value)
        return value if math.isfinite(value) else None
    if type(value) is list and depth:
        return [_plain(item, depth - 1) for item in value]
    if type(value) is dict and depth:
        return {name: _plain(value[name], depth - 1) for name in sorted(value)}
    return value


def _name_position(values: dict[str, Any]) -> None:
    groups: dict[str, dict[str, str]] = {}
    for name in values:
        if match := _COORDINATE.fullmatch(name):
            groups.setdefault(match["group"], {})[match.lastgroup or ""] = name
    position: dict[str, float] = {}
    for group in sorted(groups, key=len):
        names = groups[group]
        if "lat" not in names or "lon" not in names:
            continue
        numbers = {axis: _number(values[name]) for axis, name in names.items()}
        if numbers["lat"] == numbers["lon"] == 0:
            for name in names.values():
                del values[name]
        elif not position and abs(numbers["lat"]) <= 90 and abs(numbers["lon"]) <= 180:
            position = {axis: number for axis, number in numbers.items() if math.isfinite(number)}
            for axis in position:
                del values[names[axis]]
    if "lat" in values and "lon" in values:
        values["invalid_lat"], values["invalid_lon"] = values.pop("lat"), values.pop("lon")
    if "alt" in position and "alt" in values:
        values["other_alt"] = values.pop("alt")
    values |= position


def _number(value: Any) -> float:
    """Codecs often round with `toFixed`, which makes text."""
    try:
        return math.nan if type(value) is bool else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
