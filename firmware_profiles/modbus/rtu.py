"""The Modbus RTU frames that read registers and bits."""

import struct
from typing import Final

from msgspec import Struct

from waystation.transports.framing.crc import crc16

FUNCTIONS: Final = {"coil": 1, "discrete": 2, "holding": 3, "input": 4}
BIT_FUNCTIONS: Final = (1, 2)
REQUEST_SIZE: Final = 8
MAX_COUNT: Final = 125
FAILED: Final = 0x80  # in an answer's function
BAD_ADDRESS: Final = 2

_REQUEST: Final = struct.Struct(">BBHH")
_EXCEPTIONS: Final = {
    1: "it does not have this kind of register",
    BAD_ADDRESS: "no such register; a manual's 40001 or 30001 is register 0",
    3: "a bad count",
    4: "the device has failed",
    5: "it needs more time",
    6: "it is busy",
    10: "its gateway has no path",
    11: "its gateway got no answer",
}


def seal(body: bytes) -> bytes:
    return body + crc16(body).to_bytes(2, "little")


class Request(Struct, frozen=True):
    unit: int
    function: int
    start: int
    count: int

    @property
    def data_size(self) -> int:
        return (self.count + 7) // 8 if self.function in BIT_FUNCTIONS else 2 * self.count

    def encode(self) -> bytes:
        return seal(_REQUEST.pack(self.unit, self.function, self.start, self.count))

    def answer(self, data: bytes) -> bytes:
        return seal(bytes([self.unit, self.function, len(data)]) + data)

    def refusal(self, code: int) -> bytes:
        return seal(bytes([self.unit, self.function | FAILED, code]))

    def answer_at(self, received: bytes, at: int) -> bytes | None:
        """The whole, sound answer to this request that starts there."""
        head = tuple(received[at : at + 3])
        if head[:2] == (self.unit, self.function | FAILED):
            size = 5
        elif head == (self.unit, self.function, self.data_size):
            size = 5 + self.data_size
        else:
            return None
        answer = received[at : at + size]
        return answer if len(answer) == size and crc16(answer) == 0 else None

    def find_answer(self, received: bytes) -> bytes | None:
        """Passes over an adapter's echo, noise, and another unit's late answer."""
        starts = (at for at, byte in enumerate(received) if byte == self.unit)
        return next(filter(None, (self.answer_at(received, at) for at in starts)), None)

    def words(self, answer: bytes) -> bytes:
        """Two bytes for each register, and also for each bit."""
        data = answer[3:-2]
        if self.function not in BIT_FUNCTIONS:
            return data
        return b"".join((data[n // 8] >> n % 8 & 1).to_bytes(2) for n in range(self.count))

    def fault_in(self, answer: bytes) -> str | None:
        if not answer[1] & FAILED:
            return None
        meaning = _EXCEPTIONS.get(answer[2], "not a standard one")
        asked = f"reading {self.count} from register {self.start}"
        return f"{asked} gave exception {answer[2]} ({meaning})"


def request_at(data: bytes, at: int) -> Request | None:
    frame = data[at : at + REQUEST_SIZE]
    if len(frame) < REQUEST_SIZE or frame[1] not in FUNCTIONS.values() or crc16(frame):
        return None
    return Request(*_REQUEST.unpack_from(frame))


def exchanges(frame: bytes) -> list[tuple[Request, bytes]]:
    """An answer does not name its registers, so a frame holds each request before its answer."""
    found, at = [], 0
    while at < len(frame):
        request = request_at(frame, at)
        answer = request and request.answer_at(frame, at + REQUEST_SIZE)
        if not request or not answer:
            raise ValueError("it is not Modbus requests and their answers, or a CRC is wrong")
        found.append((request, answer))
        at += REQUEST_SIZE + len(answer)
    return found
