"""What the profiles for BLE advertisements share: which frames are theirs."""

from abc import abstractmethod
from typing import Final

from waystation.model import Path
from waystation.profile import BLE_CHARACTERISTIC, BLE_SERVICE_DATA, Decoded, Frame, Profile

# No element of an advertisement is longer, even of an extended one.
MAX_BYTES: Final = 255
_LAST_FPORT: Final = 255


def ble_port(frame: Frame) -> int | None:
    """None for a bare frame. The FPort of a bridge to LoRaWAN says nothing about the format."""
    is_fport = frame.path == "lorawan" and (frame.port or 0) <= _LAST_FPORT
    return None if is_fport else frame.port


def describe_port(port: int) -> str:
    if port >= BLE_CHARACTERISTIC:
        return f"characteristic {port - BLE_CHARACTERISTIC:04X}"
    if port >= BLE_SERVICE_DATA:
        return f"the data of service {port - BLE_SERVICE_DATA:04X}"
    return f"the data of company {port:04X}"


def turned_away(frame: Frame, title: str, own_port: int | None) -> Decoded | None:
    """The result for a frame that is empty or another format's, and otherwise None."""
    port = ble_port(frame)
    if port is not None and port != own_port:
        return Decoded(notes=[f"{describe_port(port)} is not {title}"])
    if frame.port == 0:
        return Decoded(notes=["port 0 carries no readings"])
    return None if frame.payload else Decoded(notes=["it is empty"])


def wrong_length(what: str, payload: bytes, expected: object) -> Decoded:
    return Decoded(problems=[f"{what} has a length of {len(payload)}, not {expected}"])


class Advertised(Profile):
    """A format that is one element of an advertisement, less its company id or service UUID."""

    title: str
    port: int

    @abstractmethod
    def resembles(self, payload: bytes) -> bool:
        """Whether a bare frame looks like this format, and like none of the others."""

    @abstractmethod
    def read(self, payload: bytes) -> Decoded:
        """The payload is not empty."""

    @abstractmethod
    def make(self, time: int) -> bytes:
        """A sample that differs from those of all other seconds, lest it count as a repeat."""

    def decode(self, frame: Frame) -> Decoded:
        if refusal := turned_away(frame, self.title, self.port):
            return refusal
        if len(frame.payload) > MAX_BYTES:
            return wrong_length("the frame", frame.payload, f"at most {MAX_BYTES}")
        return self.read(frame.payload)

    def sample(self, path: Path, time: int) -> Frame:
        return Frame(self.make(time), path, {"ble": self.port, "lorawan": 1}.get(path), time)
