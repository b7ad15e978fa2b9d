"""SLIP and COBS: a delimiter ends each frame, and is kept out of the data."""

import re
from abc import abstractmethod
from typing import Final

from waystation.transports.framing.crc import Crc
from waystation.transports.framing.framer import ENDED_EARLY, Framer, Piece, oversized

_BAD_ESCAPE: Final = re.compile(rb"\xdb(?![\xdc\xdd])")
_COBS_BLOCK: Final = 254


class _Delimited(Framer):
    delimiter: bytes

    def __init__(self, crc: Crc, max_frame: int) -> None:
        self.checked = crc.size > 0
        self._crc = crc
        self._max_frame = max_frame
        self._max_stuffed = 2 * (max_frame + crc.size)
        self._partial = bytearray()

    @abstractmethod
    def _stuff(self, data: bytes) -> bytes: ...

    @abstractmethod
    def _unstuff(self, stuffed: bytes) -> bytes:
        """Raises ValueError with the fault."""

    def feed(self, data: bytes) -> list[Piece]:
        *ends, rest = data.split(self.delimiter)
        pieces = []
        for end in ends:
            self._extend(end)
            if (stuffed := self._take()) and (piece := self._piece(stuffed)):
                pieces.append(piece)
        self._extend(rest)
        return pieces

    def flush(self, cut: str | None = None) -> list[Piece]:
        return [Piece(self._take(), cut or ENDED_EARLY)] if self._partial else []

    def encode(self, payload: bytes) -> bytes:
        if len(payload) > self._max_frame:
            raise ValueError("a frame is longer than max_frame")
        # The first delimiter ends any noise that came before.
        return self.delimiter + self._stuff(payload + self._crc.of(payload)) + self.delimiter

    def _extend(self, data: bytes) -> None:
        self._partial += data[: self._max_stuffed + 1 - len(self._partial)]

    def _take(self) -> bytes:
        stuffed = bytes(self._partial)
        self._partial.clear()
        return stuffed

    def _piece(self, stuffed: bytes) -> Piece | None:
        if len(stuffed) > self._max_stuffed:
            return oversized(stuffed, self._max_frame)
        try:
            data = self._unstuff(stuffed)
        except ValueError as error:
            return Piece(stuffed, str(error))
        payload = data[: max(len(data) - self._crc.size, 0)]
        if len(payload) > self._max_frame:
            return oversized(stuffed, self._max_frame)
        if data and data[len(payload) :] != self._crc.of(payload):
            return Piece(stuffed, "its CRC is wrong")
        return Piece(payload) if payload else None


class SlipFramer(_Delimited):
    delimiter = b"\xc0"

    def _stuff(self, data: bytes) -> bytes:
        return data.replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc")

    def _unstuff(self, stuffed: bytes) -> bytes:
        if _BAD_ESCAPE.search(stuffed):
            raise ValueError("it has an escape that SLIP does not know")
        return stuffed.replace(b"\xdb\xdc", b"\xc0").replace(b"\xdb\xdd", b"\xdb")


class CobsFramer(_Delimited):
    delimiter = b"\0"

    def _stuff(self, data: bytes) -> bytes:
        stuffed = bytearray()
        for run in data.split(b"\0"):
            for start in range(0, len(run) + 1, _COBS_BLOCK):
                block = run[start : start + _COBS_BLOCK]
                stuffed += bytes([len(block) + 1]) + block
        return bytes(stuffed)

    def _unstuff(self, stuffed: bytes) -> bytes:
        data, at = bytearray(), 0
        while at < len(stuffed):
            code = stuffed[at]
            data += stuffed[at + 1 : at + code]
            at += code
            if code <= _COBS_BLOCK and at < len(stuffed):
                data.append(0)
        if at > len(stuffed):
            raise ValueError("a COBS block runs past the end of the frame")
        return bytes(data)
