"""Wire bytes as an OpenCollar Edge tracker makes them. Times are Unix seconds."""

import struct
from base64 import b64encode

LOG_FRAME_BYTES = 246


def message(message_id, data):
    return bytes([message_id, len(data)]) + data


def _degrees(lat, lon):
    return struct.pack("<ii", round(lat * 1e7), round(lon * 1e7))


def full_fix(time, lat, lon, alt=300.0, accuracy=5, success=True, course=None, speed=0):
    """Port 2: a 3D fix from 8 satellites after 12 s. A course switches active tracking on."""
    attempt = struct.pack("<BBBH", success, 0, 0, 12)
    quality = struct.pack("<iBBHBI", round(alt * 1000), 3, 8, accuracy, 2, time)
    tracking = course is not None
    motion = struct.pack("<BHB", tracking, round(course * 100) + 18000 if tracking else 0, speed)
    return message(0xF2, attempt + _degrees(lat, lon) + quality + motion)


def short_fix(time, lat, lon, accuracy=5):
    """Port 13."""
    data = struct.pack("<I", time) + _degrees(lat, lon) + struct.pack("<H", accuracy)
    return message(0x93, data)


def status(battery_mv=3600, temperature=20.0):
    """Port 4, from a CollarEdge on firmware 7.3. The wire has steps of 10 mV and 0.78 degrees."""
    battery = round((battery_mv - 2500) / 10)
    warmth = round((temperature + 100) * 255 / 200)
    data = [0, 0, battery, 0, warmth, 3, 128, 128, 140, 0x14, 0x73, 0x88, 0, 0]
    return message(0xF4, bytes(data))


def stored(port, message, store_time):
    return bytes([port]) + message + struct.pack("<I", store_time)


def log_frame(*stored_records):
    return b"\x1d" + b"".join(stored_records)


def log_lines(stored_records):
    """The lines of a raw log file. A frame's port byte comes on top of its 246 bytes."""
    streams = []
    for record in stored_records:
        if streams and len(streams[-1]) + len(record) <= LOG_FRAME_BYTES:
            streams[-1] += record
        else:
            streams.append(record)
    return [b64encode(log_frame(stream)).decode() for stream in streams]
