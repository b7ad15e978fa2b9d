"""Which messages each port carries, and the checks that every message gets."""

from collections.abc import Callable, Mapping
from typing import Final, NamedTuple, TypeAlias

from waystation.firmware_profiles.opencollar import (
    housekeeping,
    items,
    positions,
    scans,
    sensors,
    status,
    texts,
)
from waystation.firmware_profiles.opencollar.frame import FrameReader, MalformedError

Reader: TypeAlias = Callable[[FrameReader, int, bytes], None]


class Kind(NamedTuple):
    read: Reader
    size: int | None = None  # of the data, where it is fixed


SETTINGS_PORT: Final = 3
STREAM_PORT: Final = 29
COMMAND_PORT: Final = 32
HEADER_BYTES: Final = 2

_CARDIAC_PORT: Final = 15
_SHORT_FIX: Final = Kind(positions.short_fix, positions.SHORT_FIX.size)
_SWITCH_CHANGE: Final = Kind(sensors.switch_change, sensors.SWITCH.size)

# By port, then by message id.
_MESSAGES: Final[Mapping[int, Mapping[int, Kind]]] = {
    1: {0xF1: Kind(scans.radio_gnss_scan)},
    2: {0xF2: Kind(positions.full_fix, positions.FULL_FIX.size)},
    4: {0xF4: Kind(status.status, status.STATUS_BYTES)},
    5: {0xF5: Kind(scans.radio_satellites)},
    6: {0xF7: Kind(scans.wifi_scan)},
    7: {0xF9: Kind(scans.ble_summary)},
    8: {0xFB: Kind(scans.rf_scan)},
    9: {0xF6: Kind(scans.gnss_satellites)},
    10: {0xF8: Kind(scans.wifi_scan)},
    11: {0xFA: Kind(scans.ble_scan)},
    12: {0x92: Kind(sensors.fence, sensors.FENCE.size)},
    13: {0x93: _SHORT_FIX},
    14: {0x94: Kind(housekeeping.log_status, housekeeping.LOG_STATUS.size)},
    15: {0xFC: Kind(sensors.cardiac)},
    16: {0x95: _SHORT_FIX},
    17: {0x96: Kind(scans.open_sky)},
    18: {0x97: Kind(housekeeping.clock, 4)},
    19: {0x98: _SWITCH_CHANGE, 0x99: _SWITCH_CHANGE},  # the firmware declares one, sends the other
    20: {0x99: Kind(sensors.switch_status, sensors.SWITCH.size)},
    21: {0x9A: Kind(sensors.air)},
    27: {0x91: Kind(housekeeping.diagnostics)},
    28: {0x90: Kind(texts.sent_text), 0xF0: Kind(texts.received_text)},
    31: {
        0xF3: Kind(housekeeping.command_result, 2),
        0xFD: Kind(housekeeping.ble_address, 6),
        0xFE: Kind(positions.last_position, positions.LAST_POSITION.size),
    },
}
# These have no header.
_LISTS: Final[Mapping[int, Reader]] = {SETTINGS_PORT: items.settings, 30: items.current_values}
# Ports whose length byte may count the header, with the test for it.
COUNTS_HEADER: Final[Mapping[int, Callable[[int], bool]]] = {
    _CARDIAC_PORT: sensors.cardiac_counts_header,
    21: sensors.air_counts_header,
}


def read_message(frame: FrameReader, port: int, message: bytes) -> None:
    try:
        if kinds := _MESSAGES.get(port):
            _read_with_header(frame, port, message, kinds)
        elif port in _LISTS:
            if not message:
                raise MalformedError("the message is empty")
            _LISTS[port](frame, port, message)
        else:
            frame.decoded.secret |= port == COMMAND_PORT  # one command carries the PIN
            frame.decoded.notes.append(f"port {port}: not decoded")
    except MalformedError as error:
        frame.decoded.problems.append(f"port {port}: {error}")


def _read_with_header(
    frame: FrameReader, port: int, message: bytes, kinds: Mapping[int, Kind]
) -> None:
    if len(message) < HEADER_BYTES:
        raise MalformedError("the message ends before its length byte")
    kind = kinds.get(message[0])
    if kind is None:
        raise MalformedError(f"message id {message[0]:02X} does not belong on this port")
    data = message[HEADER_BYTES:]
    if len(data) != message[1]:
        data = _fit_to_length(frame, port, data, message[1])
    if kind.size is not None and len(data) != kind.size:
        raise MalformedError(f"the message has {len(data)} data bytes, not {kind.size}")
    kind.read(frame, port, data)


def _fit_to_length(frame: FrameReader, port: int, data: bytes, length: int) -> bytes:
    if port in COUNTS_HEADER and len(data) == length - HEADER_BYTES:
        return data  # their readers refuse any size that is no whole report
    if len(data) < length:
        raise MalformedError(f"the message is cut short, at {len(data)} of {length} data bytes")
    frame.decoded.notes.append(f"port {port}: {len(data) - length} bytes follow the message")
    return data[:length]
