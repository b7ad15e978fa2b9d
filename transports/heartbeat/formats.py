"""Recognising a heartbeat, and the clock in it."""

from typing import Final

from waystation.profile import Frame, Heartbeat, Profile
from waystation.times import LATEST
from waystation.transport import Arrival, DeviceInfo

MARK: Final = b"HB"
BLE_COMPANY_ID: Final = 0xFFFF  # set aside for anyone's use
_CLOCK_BYTES: Final = 8


def read_clock(payload: bytes) -> int | None:
    """Milliseconds as eight big-endian bytes, or as digits."""
    if len(payload) == _CLOCK_BYTES and payload[0] == 0:
        time = int.from_bytes(payload)
    elif (digits := payload.strip()).isdigit() and len(digits) < 16:
        time = int(digits)
    else:
        return None
    return time if time <= LATEST else None


def read_marked(payload: bytes) -> Heartbeat | None:
    """The mark alone, or with a clock. Anything else that begins with it is data."""
    if not payload.startswith(MARK):
        return None
    time = read_clock(payload[len(MARK) :])
    return Heartbeat(time) if time is not None or payload == MARK else None


def read_any(payload: bytes, profile: Profile) -> Heartbeat:
    """On a channel of its own, every message is a heartbeat, with or without a readable clock."""
    named = read_marked(payload) or profile.heartbeat(Frame(payload, "mqtt"))
    return named or Heartbeat(read_clock(payload))


def among_data(arrival: Arrival, device: DeviceInfo | None, profile: Profile) -> Heartbeat | None:
    """The heartbeat that an arrival on a data path is."""
    if arrival.path == "lorawan" and device and arrival.port == device.heartbeat_port:
        return read_any(arrival.payload, profile)
    marked = read_marked(arrival.payload) if arrival.port is None else None
    return marked or profile.heartbeat(Frame(arrival.payload, arrival.path, arrival.port))
