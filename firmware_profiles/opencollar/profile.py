"""The profile's entry point: how each path wraps the device's messages."""

from waystation.config.table import Table
from waystation.firmware_profiles.opencollar.frame import FrameReader, Windows
from waystation.firmware_profiles.opencollar.ports import STREAM_PORT, read_message
from waystation.firmware_profiles.opencollar.samples import sample
from waystation.firmware_profiles.opencollar.status import COMPANY_ID, advertisement
from waystation.firmware_profiles.opencollar.stream import read_stream
from waystation.model import Path
from waystation.profile import Decoded, Frame, Heartbeat, Profile
from waystation.times import HOUR, SECOND

_STATUS_PORT = 4
_CLOCK_PORT = 18


class OpenCollar(Profile):
    def __init__(self, report_interval: int) -> None:
        self._windows = Windows().under_half(report_interval)
        self.stale_after = {"default": max(3 * report_interval, 6 * HOUR)}

    def heartbeat(self, frame: Frame) -> Heartbeat | None:
        """A live status says that it is here, and port 18 what its clock reads."""
        port, message = frame.port, frame.payload
        if port is None and message and frame.path != "satellite":
            port, message = message[0], message[1:]
        if port == _CLOCK_PORT and len(message) == 6 and message.startswith(b"\x97\x04"):
            return Heartbeat(int.from_bytes(message[2:], "little") * SECOND)
        return Heartbeat(is_data_too=True) if port == _STATUS_PORT else None

    def sample(self, path: Path, time: int) -> Frame:
        return sample(path, time)

    def decode(self, frame: Frame) -> Decoded:
        return self._decode(frame.payload, frame.path, frame.port)

    def _decode(self, payload: bytes, path: Path, port: int | None) -> Decoded:
        frame = FrameReader(path, self._windows)
        if path == "satellite":
            read_stream(frame, payload)
        elif path == "lorawan":
            _read_uplink(frame, port, payload)
        elif path == "ble" and port == COMPANY_ID:
            advertisement(frame, payload)
        elif path == "ble" and port is not None:
            frame.decoded.notes.append(f"company id {port:04X} is not that of an OpenCollar")
        elif payload:
            _read_port(frame, payload[0], payload[1:])
        else:
            frame.decoded.problems.append("the frame is empty")
        return frame.decoded


def _read_uplink(frame: FrameReader, port: int | None, payload: bytes) -> None:
    if port is not None:
        _read_port(frame, port, payload)
    elif payload:
        frame.decoded.problems.append("the uplink has a payload but no FPort")
    else:
        frame.decoded.notes.append("the uplink has no payload")


def _read_port(frame: FrameReader, port: int, payload: bytes) -> None:
    if port == STREAM_PORT:
        read_stream(frame, payload)
    else:
        read_message(frame, port, payload)


def build(options: Table) -> Profile:
    return OpenCollar(options.duration("report_interval", low=SECOND) or HOUR)
