"""Fixes in their full and short forms, and failed attempts."""

from struct import Struct
from typing import Final

from waystation.firmware_profiles.opencollar.frame import FrameReader, MalformedError
from waystation.model import Twin, Values, digest
from waystation.profile import RECEIVED, Reading
from waystation.times import SECOND, YEAR_2000

FULL_FIX: Final = Struct("<BBBHiiiBBHBIBHB")
SHORT_FIX: Final = Struct("<IiiH")
LAST_POSITION: Final = Struct("<iiiI")

_SHORT: Final = 0
_FULL: Final = 1
_WINDOW: Final = 20 * SECOND  # scheduled fixes are at least 30 s apart
# Added to the signature, so that a twin is compared only with times from the same clock.
_ON_DEVICE_CLOCK: Final = 1
_ON_ARRIVAL: Final = 2

_DEGREE: Final = 10_000_000
_NORTH: Final = 18_000  # on the wire, a course is in hundredths of a degree from here
_FOLLOWS_FULL_FIX: Final = 13  # the port; other short forms may come at any later time
_FAILED_FIX: Final = digest(2)


def full_fix(frame: FrameReader, port: int, data: bytes) -> None:
    (
        outcome, hot_retries, cold_retries, time_to_fix, lat, lon, alt, fix_type, satellites,
        accuracy, pdop, seconds, tracking, course, speed,
    ) = FULL_FIX.unpack(data)  # fmt: skip
    _check_range(lat, lon)
    time = seconds * SECOND
    values: Values = {
        "lat": lat / _DEGREE,
        "lon": lon / _DEGREE,
        "alt": alt / 1000,
        "accuracy": accuracy,
        "satellites": satellites,
        "fix_type": fix_type,
        "pdop": pdop,
        "time_to_fix": time_to_fix,
        "hot_retries": hot_retries,
        "cold_retries": cold_retries,
        "outdoors": outcome & 2 != 0,
        "active_tracking": tracking == 1,
    }
    if tracking == 1:
        values["speed"] = speed
        if _NORTH <= course <= _NORTH + 36_000:
            values["course"] = (course - _NORTH) / 100
        else:
            frame.decoded.problems.append(f"port {port}: the course is out of range")
    if not outcome & 1:
        _add_failure(frame, port, data, time, values)
    elif not (time and (lat or lon)):
        _add_no_fix(frame, port, time, values)
    else:
        place = digest(lat, lon)
        twins: tuple[Twin, ...] = (Twin(place, _FULL, time, _WINDOW),)
        if frame.store_time is not None:
            twins += (Twin(place + _ON_DEVICE_CLOCK, _FULL, frame.store_time, _WINDOW),)
            if time >= YEAR_2000:
                frame.leads.append((frame.store_time, frame.store_time - time))
        elif frame.path == "lorawan":
            twins += (Twin(place + _ON_ARRIVAL, _FULL, RECEIVED, _WINDOW),)
        true_time = time if time >= YEAR_2000 else None
        frame.decoded.readings.append(Reading("position", values, time, true_time, twins=twins))


def short_fix(frame: FrameReader, port: int, data: bytes) -> None:
    seconds, lat, lon, accuracy = SHORT_FIX.unpack(data)
    values = {"lat": lat / _DEGREE, "lon": lon / _DEGREE, "accuracy": accuracy}
    _add_short_form(frame, port, seconds * SECOND, lat, lon, values)


def last_position(frame: FrameReader, port: int, data: bytes) -> None:
    lon, lat, alt, seconds = LAST_POSITION.unpack(data)
    values = {"lat": lat / _DEGREE, "lon": lon / _DEGREE, "alt": alt / 1000}
    _add_short_form(frame, port, seconds * SECOND, lat, lon, values)


def _add_short_form(
    frame: FrameReader, port: int, time: int, lat: int, lon: int, values: Values
) -> None:
    _check_range(lat, lon)
    if not (time and (lat or lon)):
        _add_no_fix(frame, port, time, values)
        return
    place = digest(lat, lon)
    twins: tuple[Twin, ...] = (
        Twin(place, _SHORT, time, _WINDOW),
        Twin(place + _ON_DEVICE_CLOCK, _SHORT, time, _WINDOW),
    )
    if port == _FOLLOWS_FULL_FIX and frame.store_time is None and frame.path == "lorawan":
        twins += (Twin(place + _ON_ARRIVAL, _SHORT, RECEIVED, _WINDOW),)
    frame.decoded.readings.append(Reading("position", values, time, twins=twins))


def _add_failure(frame: FrameReader, port: int, data: bytes, time: int, values: Values) -> None:
    event = {"event": "failed_fix", **_disowned(values)}
    if time:
        frame.decoded.readings.append(Reading("event", event, time, fingerprint=_FAILED_FIX))
    else:
        frame.add_untimed("event", event, port, data)


def _add_no_fix(frame: FrameReader, port: int, time: int, values: Values) -> None:
    reason = "the coordinates are unset" if time else "no fix since the device started"
    frame.decoded.notes.append(f"port {port}: {reason}")
    frame.decoded.facts.append({"port": port, "time": time, **_disowned(values)})


def _disowned(values: Values) -> Values:
    """Renames the coordinates, so that nothing downstream takes them for a position."""
    for name in ("lat", "lon", "alt"):
        if name in values:
            values[f"rejected_{name}"] = values.pop(name)
    return values


def _check_range(lat: int, lon: int) -> None:
    if abs(lat) > 90 * _DEGREE or abs(lon) > 180 * _DEGREE:
        raise MalformedError("the coordinates are out of range")
