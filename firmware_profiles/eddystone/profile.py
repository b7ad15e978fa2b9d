"""The `eddystone` profile: telemetry (TLM) and identity (UID) frames."""

import struct
from typing import Final

from waystation.config.table import Table
from waystation.firmware_profiles.advertised import Advertised, wrong_length
from waystation.firmware_profiles.quantities import Quantity, available, sample_temperature
from waystation.profile import BLE_SERVICE_DATA, COUNTER_WINDOW, Decoded, Reading
from waystation.times import SECOND

_UID: Final = b"\x00"
_UID_LAYOUT: Final = struct.Struct(">xb10s6s")
_UID_LENGTHS: Final = (18, 20)  # two reserved bytes may follow
_PLAIN_TLM: Final = b"\x20\x00"
_TLM_LAYOUT: Final = struct.Struct(">2sHhII")
_TLM_QUANTITIES: Final = (
    Quantity("battery", "u16", "0.001", unavailable=0),
    Quantity("temperature", "s16", "1/256", unavailable=-0x8000),
    Quantity("uptime", "u32", "0.1"),
)
_UNREAD: Final = {0x10: "URL", 0x20: "encrypted TLM", 0x30: "EID"}


class Eddystone(Advertised):
    title = "Eddystone"
    port = BLE_SERVICE_DATA + 0xFEAA

    def resembles(self, payload: bytes) -> bool:
        if payload.startswith(_UID):
            return len(payload) in _UID_LENGTHS
        return payload.startswith(_PLAIN_TLM) and len(payload) == _TLM_LAYOUT.size

    def read(self, payload: bytes) -> Decoded:
        if payload.startswith(_UID):
            return _read_identity(payload)
        if _PLAIN_TLM.startswith(payload[:2]):
            return _read_telemetry(payload)
        kind = _UNREAD.get(payload[0], f"type {payload[0]:02X}")
        return Decoded(notes=[f"Eddystone's {kind} frames are not read"])

    def make(self, time: int) -> bytes:
        seconds = time // SECOND
        temperature = round(256 * sample_temperature(time))
        return _TLM_LAYOUT.pack(
            _PLAIN_TLM, 3000, temperature, seconds % 2**32, seconds % 10**8 * 10
        )


def _read_identity(payload: bytes) -> Decoded:
    if len(payload) not in _UID_LENGTHS:
        return wrong_length("the UID frame", payload, "18 or 20")
    signal, namespace, instance = _UID_LAYOUT.unpack_from(payload)
    values = {"namespace": namespace.hex(), "instance": instance.hex(), "rssi_at_0m": signal}
    return Decoded([Reading("state", values)])


def _read_telemetry(payload: bytes) -> Decoded:
    if len(payload) != _TLM_LAYOUT.size:
        return wrong_length("the TLM frame", payload, _TLM_LAYOUT.size)
    _, battery, temperature, sent, uptime = _TLM_LAYOUT.unpack(payload)
    reading = Reading("measurement", available(_TLM_QUANTITIES, (battery, temperature, uptime)))
    if sent or uptime:  # a beacon that counts neither has nothing to know a repeat by
        reading.message_id, reading.id_window = f"frame {sent}", COUNTER_WINDOW
    return Decoded([reading])


def build(options: Table) -> Eddystone:
    return Eddystone()
