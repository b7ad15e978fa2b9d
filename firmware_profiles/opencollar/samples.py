"""Made-up fixes for simulators: a slow walk round a circle, the same for the same time."""

import math
import struct
from typing import Final

from waystation.firmware_profiles.opencollar.ports import STREAM_PORT
from waystation.model import Path
from waystation.profile import Frame

_FIX_PORT: Final = 2
_FULL_FIX: Final = struct.Struct("<BBBBBHiiiBBHBIBHB")


def sample(path: Path, time: int) -> Frame:
    seconds = time // 1000
    lat = round((-23.98 + 0.02 * math.sin(seconds / 10_000)) * 1e7)
    lon = round((31.55 + 0.02 * math.cos(seconds / 10_000)) * 1e7)
    fix = _FULL_FIX.pack(0xF2, 30, 1, 0, 0, 12, lat, lon, 300_000, 3, 8, 5, 2, seconds, 0, 0, 0)
    if path == "lorawan":
        return Frame(fix, path, _FIX_PORT, time)
    record = bytes([_FIX_PORT]) + fix + seconds.to_bytes(4, "little")
    return Frame(record if path == "satellite" else bytes([STREAM_PORT]) + record, path, None, time)
