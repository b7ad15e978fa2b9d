"""The status message, which is also what the device advertises."""

from typing import Final

from waystation.firmware_profiles.opencollar.frame import FrameReader
from waystation.model import Values, digest
from waystation.profile import Reading

STATUS_BYTES: Final = 14
COMPANY_ID: Final = 0x0A61

_STATUS_PORT: Final = 4
_RESET_BITS: Final = ("pin", "watchdog", "software", "lockup", "bit4", "bit5", "bit6", "bit7")
_HARDWARE_TYPES: Final = {
    1: "RhinoEdge",
    2: "ElephantEdge",
    3: "WisentEdge",
    4: "CatTracker",
    5: "RangerEdge",
    6: "RhinoPuck",
    7: "RhinoPuck35",
    8: "CollarEdge",
    9: "FreeEdge",
}
_FIRMWARE_TYPES: Final = _HARDWARE_TYPES | {
    7: "ScannerEdge",
    10: "FenceEdge",
    11: "HorseEdge",
    12: "CollarEdge Pico",
    13: "CollarEdge Nano",
    14: "BaboonEdge",
    15: "PangolinEdge",
}
# Firmware versions, as the status byte holds them.
_UPTIME_IN_DAYS_SINCE: Final = 0x40
_RF_SCAN_GONE_SINCE: Final = 0x71

# By the value of a byte.
RESET_CAUSES: Final = tuple(
    "+".join(name for bit, name in enumerate(_RESET_BITS) if byte >> bit & 1) or "power_on"
    for byte in range(256)
)
_VERSIONS: Final = tuple(f"{byte >> 4}.{byte & 15}" for byte in range(256))
_PLUS_MINUS_100: Final = tuple(byte * 200 / 255 - 100 for byte in range(256))


def status(frame: FrameReader, port: int, data: bytes) -> None:
    frame.add_untimed("state", _values(data), port, data)


def advertisement(frame: FrameReader, payload: bytes) -> None:
    data = payload
    if len(data) == STATUS_BYTES + 2:
        data = data.removeprefix(COMPANY_ID.to_bytes(2, "little"))
    if len(data) != STATUS_BYTES:
        frame.decoded.problems.append(f"an advertisement has {len(data)} bytes, not {STATUS_BYTES}")
        return
    # It is never logged, so it has no twin.
    reading = Reading("state", _values(data), fingerprint=digest(_STATUS_PORT, data))
    frame.decoded.readings.append(reading)


def _values(data: bytes) -> Values:
    (
        reset, errors, battery, flags, temperature, uptime, x, y, z,
        hardware, firmware, types, charging, features,
    ) = data  # fmt: skip
    values = {
        "battery": (2500 + 10 * battery) / 1000,
        "charging_voltage": (50 + charging) / 10 if charging else 0.0,
        "temperature": _PLUS_MINUS_100[temperature],
        "acceleration_x": _PLUS_MINUS_100[x],
        "acceleration_y": _PLUS_MINUS_100[y],
        "acceleration_z": _PLUS_MINUS_100[z],
        "uptime_days": uptime if firmware >= _UPTIME_IN_DAYS_SINCE else uptime / 24,
        "reset_cause": RESET_CAUSES[reset],
        "radio_error": errors & 1 != 0,
        "ble_error": errors & 2 != 0,
        "gnss_error": errors & 4 != 0,
        "accelerometer_error": errors & 8 != 0,
        "battery_error": errors & 16 != 0,
        "last_fix_failed": errors & 32 != 0,
        "flash_error": errors & 64 != 0,
        "gnss_busy": errors & 128 != 0,
        "unread_text": flags & 1 != 0,
        "pin_set": flags & 2 != 0,
        "join_error": flags & 4 != 0,
        "radio_satellites": flags >> 4,
        "iridium_enabled": features & 1 != 0,
        "fence_enabled": features & 4 != 0,
        "iridium_attempts": features >> 4,
        "firmware": _VERSIONS[firmware],
        "hardware": _VERSIONS[hardware],
        "firmware_type": _FIRMWARE_TYPES.get(types >> 4) or f"type {types >> 4}",
        "hardware_type": _HARDWARE_TYPES.get(types & 15) or f"type {types & 15}",
    }
    if firmware < _RF_SCAN_GONE_SINCE:
        values["rf_scan_enabled"] = features & 2 != 0
    return values
