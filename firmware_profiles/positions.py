"""When a reading whose values its device named is a position."""

from contextlib import suppress
from typing import Final

from waystation.profile import Decoded, Reading

_LIMITS: Final = {"lat": 90, "lon": 180}


def make_position(reading: Reading, decoded: Decoded, label: str) -> None:
    """For one with `lat` and `lon`. If they are unusable it loses them, and keeps the rest."""
    values = reading.values
    for name in _LIMITS:
        if type(values[name]) is str:  # firmware often prints them, to fix their decimals
            with suppress(ValueError):
                values[name] = float(values[name])
    if values["lat"] == values["lon"] == 0:
        decoded.notes.append(f"{label} has no fix")
    elif all(
        type(values[name]) in (int, float) and abs(values[name]) <= limit
        for name, limit in _LIMITS.items()
    ):
        reading.type = "position"
        return
    else:
        decoded.problems.append(f"{label} has a lat or lon that is not a number in range")
    del values["lat"], values["lon"]
