"""The `ruuvi` profile: data formats 3 and 5."""

import struct
from collections.abc import Iterable
from typing import Final

from waystation.config.table import Table
from waystation.firmware_profiles.advertised import Advertised, wrong_length
from waystation.firmware_profiles.quantities import MILLI_G, Quantity, available, sample_temperature
from waystation.profile import Decoded, Reading
from waystation.times import HOUR, SECOND

# The sequence number comes round in 23 hours at the default rate.
SEQUENCE_WINDOW: Final = HOUR
_NO_SEQUENCE: Final = 0xFFFF


def _acceleration(unavailable: int | None) -> list[Quantity]:
    return [
        Quantity(f"acceleration_{axis}", "s16", MILLI_G, places=3, unavailable=unavailable)
        for axis in "xyz"
    ]


_FORMAT_3: Final = struct.Struct(">xBBBHhhhH")
_QUANTITIES_3: Final = (
    Quantity("temperature", "s16", "0.01"),
    Quantity("humidity", "u8", "0.5"),
    Quantity("pressure", "u16", offset=50_000),
    *_acceleration(None),
    Quantity("battery", "u16", "0.001"),
)
_FORMAT_5: Final = struct.Struct(">xhHHhhhHBH")
_LENGTHS_5: Final = (_FORMAT_5.size, _FORMAT_5.size + 6)  # the address is left off on Nordic UART
_QUANTITIES_5: Final = (
    Quantity("temperature", "s16", "0.005", unavailable=-0x8000),
    Quantity("humidity", "u16", "0.0025", unavailable=0xFFFF),
    Quantity("pressure", "u16", offset=50_000, unavailable=0xFFFF),
    *_acceleration(-0x8000),
    Quantity("battery", "u16", "0.001", offset=1600, unavailable=2047),
    Quantity("tx_power", "u8", "2", offset=-20, unavailable=31),
    Quantity("movement_count", "u8", unavailable=255),
)


class Ruuvi(Advertised):
    title = "Ruuvi"
    port = 0x0499

    def resembles(self, payload: bytes) -> bool:
        if payload[0] == 5:
            return len(payload) in _LENGTHS_5
        return payload[0] == 3 and len(payload) in (_FORMAT_3.size, _FORMAT_3.size + 4)  # padded

    def read(self, payload: bytes) -> Decoded:
        if payload[0] == 5:
            return _read_format_5(payload)
        if payload[0] == 3:
            return _read_format_3(payload)
        return Decoded(notes=[f"Ruuvi format {payload[0]:X} is not supported, only 3 and 5"])

    def make(self, time: int) -> bytes:
        rounds, sequence = divmod(time // SECOND, _NO_SEQUENCE)
        air = round(200 * sample_temperature(time)), 20_000, 51_325
        power = 1400 << 5 | 22
        fields = _FORMAT_5.pack(*air, 0, 0, 1000, power, rounds % 255, sequence)
        return b"\x05" + fields[1:] + b"\xff" * 6


def _read_format_3(payload: bytes) -> Decoded:
    if len(payload) < _FORMAT_3.size:
        return wrong_length("Ruuvi format 3", payload, _FORMAT_3.size)
    humidity, degrees, hundredths, *others = _FORMAT_3.unpack_from(payload)
    magnitude = 100 * (degrees & 0x7F) + hundredths
    temperature = -magnitude if degrees & 0x80 else magnitude
    return _measure(_QUANTITIES_3, (temperature, humidity, *others), _NO_SEQUENCE)


def _read_format_5(payload: bytes) -> Decoded:
    if len(payload) not in _LENGTHS_5:
        return wrong_length("Ruuvi format 5", payload, "18 or 24")
    *first, power, movements, sequence = _FORMAT_5.unpack_from(payload)
    return _measure(_QUANTITIES_5, (*first, power >> 5, power & 0x1F, movements), sequence)


def _measure(quantities: Iterable[Quantity], fields: Iterable[int], sequence: int) -> Decoded:
    values = available(quantities, fields)
    if not values:
        return Decoded(notes=["none of its values is available"])
    reading = Reading("measurement", values)
    if sequence != _NO_SEQUENCE:
        reading.message_id, reading.id_window = f"sequence {sequence}", SEQUENCE_WINDOW
    return Decoded([reading])


def build(options: Table) -> Ruuvi:
    return Ruuvi()
