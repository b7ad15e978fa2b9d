"""Stored records back to back, each `port id len data store_time`, as in a log or over Iridium."""

from struct import Struct
from typing import Final

from waystation.firmware_profiles.opencollar.frame import FrameReader
from waystation.firmware_profiles.opencollar.ports import (
    COUNTS_HEADER,
    HEADER_BYTES,
    SETTINGS_PORT,
    STREAM_PORT,
    read_message,
)
from waystation.times import SECOND

_STORE_TIME: Final = Struct("<I")
_OVERHEAD: Final = 1 + HEADER_BYTES + _STORE_TIME.size
_HIGHEST_PORT: Final = 32  # a 32-bit mask chooses the ports to store


def read_stream(frame: FrameReader, stream: bytes) -> None:
    decoded = frame.decoded
    ports: list[int] = []
    store_times: list[int] = []
    start, size = 0, len(stream)
    damage = None
    while start < size:
        port = stream[start]
        if port > _HIGHEST_PORT:
            damage = "does not start with a port number"
            break
        if port == SETTINGS_PORT:
            decoded.secret = True  # even if it is cut short
        length = stream[start + 2] if size - start > HEADER_BYTES else 0
        if port in COUNTS_HEADER and COUNTS_HEADER[port](length):
            length -= HEADER_BYTES
        end = start + length + _OVERHEAD
        if end > size:
            damage = "is cut short"
            break
        time_at = end - _STORE_TIME.size
        frame.store_time = store_time = _STORE_TIME.unpack_from(stream, time_at)[0] * SECOND
        read_message(frame, port, stream[start + 1 : time_at])
        ports.append(port)
        store_times.append(store_time)
        start = end
    frame.separate_repeats()
    frame.take_off_lead()

    if damage:
        unread = f"{size - start} of {size} bytes are unread"
        decoded.problems.append(f"record {len(ports) + 1} {damage}: {unread}")
    if not stream:
        decoded.notes.append("the record stream is empty")
    fact = {"port": STREAM_PORT, "records": len(ports)}
    # A stored list of settings can derail the stream, so that parts of a key pass for times.
    listing = {} if decoded.secret else {"ports": ports, "store_times": store_times}
    decoded.facts.append({**fact, **listing})
