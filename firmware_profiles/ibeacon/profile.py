"""The `ibeacon` profile."""

import struct
from typing import Final
from uuid import UUID

from waystation.config.table import Table
from waystation.firmware_profiles.advertised import Advertised, wrong_length
from waystation.profile import Decoded, Reading
from waystation.times import SECOND

_PREFIX: Final = b"\x02\x15"
_LAYOUT: Final = struct.Struct(">2s16sHHb")
_SAMPLE_UUID: Final = b"waystation trial"


class IBeacon(Advertised):
    title = "iBeacon"
    port = 0x004C  # Apple's, so every iPhone uses it too

    def resembles(self, payload: bytes) -> bool:
        return payload.startswith(_PREFIX) and len(payload) >= _LAYOUT.size

    def read(self, payload: bytes) -> Decoded:
        if not payload.startswith(_PREFIX):
            return Decoded(notes=["it is not an iBeacon, which starts with 02 15"])
        if len(payload) < _LAYOUT.size:
            return wrong_length("the iBeacon", payload, _LAYOUT.size)
        _, uuid, major, minor, signal = _LAYOUT.unpack_from(payload)
        values = {
            "uuid": str(UUID(bytes=uuid)),
            "major": major,
            "minor": minor,
            "rssi_at_1m": signal,
        }
        return Decoded([Reading("state", values)])

    def make(self, time: int) -> bytes:
        return _LAYOUT.pack(_PREFIX, _SAMPLE_UUID, *divmod(time // SECOND % 2**32, 2**16), -59)


def build(options: Table) -> IBeacon:
    return IBeacon()
