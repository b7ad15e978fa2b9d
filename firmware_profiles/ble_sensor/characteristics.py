"""The standard GATT characteristics of the Battery and Environmental Sensing services."""

from typing import Final

from waystation.firmware_profiles.advertised import wrong_length
from waystation.firmware_profiles.quantities import Quantity
from waystation.profile import BLE_CHARACTERISTIC, Decoded, Reading

_BY_UUID: Final = {
    0x2A19: Quantity("battery_level", "u8"),
    0x2A6C: Quantity("alt", "s24", "0.01"),
    0x2A6D: Quantity("pressure", "u32", "0.1"),
    0x2A6E: Quantity("temperature", "s16", "0.01", unavailable=-0x8000),
    0x2A6F: Quantity("humidity", "u16", "0.01", unavailable=0xFFFF),
    0x2A70: Quantity("wind_speed", "u16", "0.01"),
    0x2A71: Quantity("wind_direction", "u16", "0.01"),
    0x2A72: Quantity("apparent_wind_speed", "u16", "0.01"),
    0x2A73: Quantity("apparent_wind_direction", "u16", "0.01"),
    0x2A74: Quantity("gust_factor", "u8", "0.1"),
    0x2A76: Quantity("uv_index", "u8"),
    0x2A77: Quantity("irradiance", "u16", "0.1"),
    0x2A78: Quantity("precipitation", "u16"),
    0x2A79: Quantity("wind_chill", "s8"),
    0x2A7A: Quantity("heat_index", "s8"),
    0x2A7B: Quantity("dew_point", "s8"),
}
BY_PORT: Final = {BLE_CHARACTERISTIC + uuid: quantity for uuid, quantity in _BY_UUID.items()}


def read_characteristic(quantity: Quantity, payload: bytes) -> Decoded:
    if len(payload) != quantity.size:
        return wrong_length(f"the {quantity.name} characteristic", payload, quantity.size)
    value = quantity.read(payload, "little")
    if value is None or (quantity.name == "battery_level" and value > 100):
        return Decoded(notes=[f"the device does not know its {quantity.name}"])
    return Decoded([Reading("measurement", {quantity.name: value})])
