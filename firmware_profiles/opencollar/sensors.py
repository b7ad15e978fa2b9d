"""The fence monitor, the cardiac tag, the external switch and the air sensors."""

from math import isfinite, sqrt
from struct import Struct
from typing import Final

from waystation.firmware_profiles.opencollar.frame import FrameReader, MalformedError
from waystation.model import Values, digest
from waystation.profile import Reading
from waystation.times import SECOND

FENCE: Final = Struct("<BBHH")
SWITCH: Final = Struct("<BI")

_FENCE_RESULTS: Final = dict(enumerate(("ok", "power_fault", "no_quiet_gap", "adc_fault", "other")))
_FENCE_NAMES: Final = ("fence_pulses", "fence_voltage", "fence_energy")
_IMPULSE_COUNTER: Final = 2

_OLD_CARDIAC_BYTES: Final = 13
_CARDIAC_BYTES: Final = 15
_TAG_REPORT: Final = Struct(">4x5BHH")  # the tag is big-endian, the collar's time is not

_PARTICLES: Final = Struct("<6f?")
_PARTICLE_NAMES: Final = (
    "pm2_5_mass", "pm1_mass", "pm10_mass", "pm2_5_count", "pm1_count", "pm10_count",
    "air_inlet_obstructed",
)  # fmt: skip
_GAS: Final = Struct("<5f")
_GAS_NAMES: Final = (
    "air_quality_index", "air_temperature", "air_pressure", "air_humidity", "gas_resistance",
)  # fmt: skip
_AIR_BYTES: Final = (0, _GAS.size, _PARTICLES.size, _PARTICLES.size + _GAS.size)


def fence(frame: FrameReader, port: int, data: bytes) -> None:
    result, *numbers = FENCE.unpack(data)
    values: Values = {"fence_result": _FENCE_RESULTS.get(result) or f"code {result}"}
    for name, number in zip(_FENCE_NAMES, numbers, strict=True):
        # The zeros of a failed measurement would pass for a dead fence.
        if number or result == 0:
            values[name] = number
    frame.add_untimed("measurement", values, port, data)


def switch_change(frame: FrameReader, port: int, data: bytes) -> None:
    state, milliseconds = SWITCH.unpack(data)
    values = {"event": "switch", "active": _active(state), "previous_duration": milliseconds / 1000}
    frame.add_untimed("event", values, port, data)


def switch_status(frame: FrameReader, port: int, data: bytes) -> None:
    state, count = SWITCH.unpack(data)
    if state == _IMPULSE_COUNTER:
        values = {"switch_impulses": count}
    else:
        values = {"switch_active": _active(state), "switch_activations": count}
    frame.add_untimed("measurement", values, port, data)


def _active(state: int) -> bool:
    if state > 1:
        raise MalformedError(f"switch state {state} is not known")
    return state == 1


def cardiac_counts_header(length: int) -> bool:
    """Whether only firmware 6.1, which counts the header, can have written this length."""
    return (
        length % _OLD_CARDIAC_BYTES == 2
        and length % _CARDIAC_BYTES != 0  # 15 is one new entry, or a header and an old one
    )


def cardiac(frame: FrameReader, port: int, data: bytes) -> None:
    splits = [
        [data[start : start + size] for start in range(0, len(data), size)]
        for size in (_CARDIAC_BYTES, _OLD_CARDIAC_BYTES)
        if len(data) % size == 0
    ]
    if not splits:
        raise MalformedError(f"{len(data)} bytes are no whole number of cardiac entries")
    # 195 bytes divide both ways, and the wrong way scatters the times over decades.
    entries = min(splits, key=_time_span)
    frame.decoded.facts.append({"port": port, "entries": len(entries)})
    frame.decoded.readings += (
        Reading("measurement", _vitals(entry), _time(entry), fingerprint=digest(port, entry))
        for entry in entries
    )


def _time(entry: bytes) -> int:
    return int.from_bytes(entry[:4], "little") * SECOND


def _time_span(entries: list[bytes]) -> int:
    times = [_time(entry) for entry in entries]
    return max(times) - min(times) if times else 0


def _vitals(entry: bytes) -> Values:
    median, mode_sum, average, peak, minutes, warmth, impedance = _TAG_REPORT.unpack_from(entry)
    values = {
        "rr_median": median * 10,
        "rr_median_mode_sum": mode_sum,
        "activity_average": average,
        "activity_max": peak,
        "active_minutes": minutes,
        "impedance": impedance,
    }
    if warmth:
        values["body_temperature"] = (warmth * 248 - 180_900) / 10_000
    if len(entry) == _CARDIAC_BYTES:
        values["hrv"] = sqrt(int.from_bytes(entry[_OLD_CARDIAC_BYTES:], "big"))
    return values


def air_counts_header(length: int) -> bool:
    return length - 2 in _AIR_BYTES


def air(frame: FrameReader, port: int, data: bytes) -> None:
    if len(data) not in _AIR_BYTES:
        raise MalformedError(f"{len(data)} bytes fit neither air sensor")
    values: Values = {}
    if len(data) >= _PARTICLES.size:
        values.update(zip(_PARTICLE_NAMES, _PARTICLES.unpack_from(data), strict=True))
    if len(data) not in (0, _PARTICLES.size):
        values.update(zip(_GAS_NAMES, _GAS.unpack(data[-_GAS.size :]), strict=True))
    for name in [name for name, value in values.items() if not isfinite(value)]:
        frame.decoded.problems.append(f"port {port}: {name} is not a finite number")
        del values[name]
    if values:
        frame.add_untimed("measurement", values, port, data)
    elif not data:
        frame.decoded.notes.append(f"port {port}: the air sensors had nothing to report")
