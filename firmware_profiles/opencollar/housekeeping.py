"""Answers to commands, and what the device records about itself."""

from struct import Struct
from typing import Final

from waystation.firmware_profiles.opencollar.frame import FrameReader
from waystation.firmware_profiles.opencollar.status import RESET_CAUSES
from waystation.times import SECOND

LOG_STATUS: Final = Struct("<BI")

_BOOT_MARKER: Final = 0  # in place of a command


def log_status(frame: FrameReader, port: int, data: bytes) -> None:
    used, records = LOG_STATUS.unpack(data)
    values = {"log_used": used, "log_records": records}
    if frame.store_time is None and frame.path != "lorawan":
        frame.decoded.facts.append({"port": port, **values})
    else:
        frame.add_untimed("state", values, port, data)


def clock(frame: FrameReader, port: int, data: bytes) -> None:
    time = int.from_bytes(data, "little") * SECOND
    frame.decoded.facts.append({"port": port, "device_time": time})


def diagnostics(frame: FrameReader, port: int, data: bytes) -> None:
    frame.add_untimed("event", {"event": "diagnostics", "hex": data.hex()}, port, data)


def command_result(frame: FrameReader, port: int, data: bytes) -> None:
    command, result = data
    if command == _BOOT_MARKER and frame.store_time is not None:
        values = {"event": "boot", "reset_cause": RESET_CAUSES[result]}
        frame.add_untimed("event", values, port, data)
    else:
        frame.decoded.facts.append({"port": port, "command": command, "ok": result == 1})


def ble_address(frame: FrameReader, port: int, data: bytes) -> None:
    frame.decoded.facts.append({"port": port, "ble_address": data[::-1].hex(":")})
