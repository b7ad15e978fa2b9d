"""What each BTHome object id means."""

from typing import Final

from waystation.firmware_profiles.quantities import Quantity

PACKET_ID: Final = 0x00
BUTTON: Final = 0x3A
COMMAND: Final = 0x3B
DIMMER: Final = 0x3C
TEXT: Final = 0x53
RAW: Final = 0x54
FIRMWARE_SIZES: Final = {0xF1: 4, 0xF2: 3}

MEASUREMENTS: Final = {
    0x01: Quantity("battery_level", "u8"),
    0x02: Quantity("temperature", "s16", "0.01"),
    0x03: Quantity("humidity", "u16", "0.01"),
    0x04: Quantity("pressure", "u24"),
    0x05: Quantity("illuminance", "u24", "0.01"),
    0x06: Quantity("mass", "u16", "0.01"),
    0x07: Quantity("mass", "u16", "0.0045359237", places=3),  # hundredths of a pound
    0x08: Quantity("dew_point", "s16", "0.01"),
    0x09: Quantity("count", "u8"),
    0x0A: Quantity("energy", "u24", "0.001"),
    0x0B: Quantity("power", "u24", "0.01"),
    0x0C: Quantity("voltage", "u16", "0.001"),
    0x0D: Quantity("pm25", "u16"),
    0x0E: Quantity("pm10", "u16"),
    0x12: Quantity("co2", "u16"),
    0x13: Quantity("tvoc", "u16"),
    0x14: Quantity("moisture", "u16", "0.01"),
    0x2E: Quantity("humidity", "u8"),
    0x2F: Quantity("moisture", "u8"),
    0x3D: Quantity("count", "u16"),
    0x3E: Quantity("count", "u32"),
    0x3F: Quantity("rotation", "s16", "0.1"),
    0x40: Quantity("distance", "u16", "0.001"),
    0x41: Quantity("distance", "u16", "0.1"),
    0x42: Quantity("duration", "u24", "0.001"),
    0x43: Quantity("current", "u16", "0.001"),
    0x44: Quantity("speed", "u16", "0.01"),
    0x45: Quantity("temperature", "s16", "0.1"),
    0x46: Quantity("uv_index", "u8", "0.1"),
    0x47: Quantity("volume", "u16", "0.1"),
    0x48: Quantity("volume", "u16", "0.001"),
    0x49: Quantity("flow_rate", "u16", "0.001"),
    0x4A: Quantity("voltage", "u16", "0.1"),
    0x4B: Quantity("gas_volume", "u24"),  # thousandths of a cubic metre are litres
    0x4C: Quantity("gas_volume", "u32"),
    0x4D: Quantity("energy", "u32", "0.001"),
    0x4E: Quantity("volume", "u32", "0.001"),
    0x4F: Quantity("water_volume", "u32", "0.001"),
    # Its meaning is up to the device, so it is not taken for the time of the reading.
    0x50: Quantity("timestamp", "u32"),
    0x51: Quantity("acceleration", "u16", "0.001"),
    0x52: Quantity("angular_speed", "u16", "0.001"),
    0x55: Quantity("stored_volume", "u32", "0.001"),
    0x56: Quantity("conductivity", "u16"),
    0x57: Quantity("temperature", "s8"),
    0x58: Quantity("temperature", "s8", "0.35"),
    0x59: Quantity("count", "s8"),
    0x5A: Quantity("count", "s16"),
    0x5B: Quantity("count", "s32"),
    0x5C: Quantity("power", "s32", "0.01"),
    0x5D: Quantity("current", "s16", "0.001"),
    0x5E: Quantity("direction", "u16", "0.01"),
    0x5F: Quantity("precipitation", "u16", "0.1"),
    0x60: Quantity("channel", "u8"),
    0x61: Quantity("rotational_speed", "u16"),
    0x62: Quantity("speed", "s32", "0.000001"),
    0x63: Quantity("acceleration", "s32", "0.000001"),
    0x64: Quantity("light_level", "u8"),
}
STATES: Final = {0x65: Quantity("settings_revision", "u8"), 0xF0: Quantity("device_type", "u16")}

# Each is named for what true means.
FLAGS: Final = {
    0x0F: "active",
    0x10: "power_on",
    0x11: "open",
    0x15: "battery_low",
    0x16: "charging",
    0x17: "carbon_monoxide_detected",
    0x18: "cold",
    0x19: "connected",
    0x1A: "door_open",
    0x1B: "garage_door_open",
    0x1C: "gas_detected",
    0x1D: "hot",
    0x1E: "light_detected",
    0x1F: "unlocked",
    0x20: "wet",
    0x21: "motion_detected",
    0x22: "moving",
    0x23: "occupied",
    0x24: "plugged_in",
    0x25: "present",
    0x26: "problem_detected",
    0x27: "running",
    0x28: "safe",
    0x29: "smoke_detected",
    0x2A: "sound_detected",
    0x2B: "tampered",
    0x2C: "vibration_detected",
    0x2D: "window_open",
}

# An action of None only holds the place of a control that did nothing.
ACTIONS: Final[dict[str, dict[int, str | None]]] = {
    "button": {
        0x00: None,
        0x01: "press",
        0x02: "double_press",
        0x03: "triple_press",
        0x04: "long_press",
        0x05: "long_double_press",
        0x06: "long_triple_press",
        0x80: "hold_press",
        0x81: "hold_release",
    },
    "dimmer": {0: None, 1: "rotate_left", 2: "rotate_right"},
    "command": {0: "off", 1: "on", 2: "toggle", 3: "step_up", 4: "step_down"},
}

_FIXED_SIZES: Final = (
    {object_id: quantity.size for object_id, quantity in (MEASUREMENTS | STATES).items()}
    | dict.fromkeys(FLAGS, 1)
    | FIRMWARE_SIZES
    | {PACKET_ID: 1, BUTTON: 1, DIMMER: 2}
)


def size_of(object_id: int, first_byte: int) -> int | None:
    """How many bytes follow the id, or None if it is not known."""
    if object_id in (TEXT, RAW):
        return 1 + first_byte
    if object_id == COMMAND:
        return 2 + (first_byte & 0x1F)
    return _FIXED_SIZES.get(object_id)
