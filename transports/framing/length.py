"""Frames of sync bytes, a length, the payload and a CRC."""

from typing import Final

from msgspec import Struct

from waystation.transports.framing.crc import ByteOrder, Crc
from waystation.transports.framing.framer import ENDED_EARLY, Framer, Piece

_NOISE_PIECE: Final = 1024
_NOISE: Final = "these bytes make no frame: the sync bytes, length or CRC are wrong"
# Noise can look like the start of a long frame, which would hold up the sound ones behind it.
_PATIENCE: Final = 1.0


class Header(Struct, frozen=True):
    sync: bytes
    width: int
    order: ByteOrder
    extra: int  # how many bytes the length counts besides the payload
    crc_from: int  # the first byte of the frame that the CRC covers


class LengthFramer(Framer):
    """After a fault it looks for a frame from the very next byte, so noise costs only itself."""

    def __init__(self, header: Header, crc: Crc, max_frame: int) -> None:
        self.checked = crc.size > 0
        self._header = header
        self._header_size = len(header.sync) + header.width
        self._crc = crc
        self._max_frame = min(max_frame, 256**header.width - 1 - header.extra)
        self._held = b""
        self._noise = b""

    def feed(self, data: bytes) -> list[Piece]:
        return self._scan(self._held + data, more_may_come=True)

    def flush(self, cut: str | None = None) -> list[Piece]:
        unfinished = bool(self._held)
        pieces = self._scan(self._held, more_may_come=False)
        return pieces + self._take_noise((cut or ENDED_EARLY) if unfinished else _NOISE)

    def encode(self, payload: bytes) -> bytes:
        if len(payload) > self._max_frame:
            raise ValueError("a frame is longer than max_frame or length_bytes allows")
        header = self._header
        length = (len(payload) + header.extra).to_bytes(header.width, header.order)
        body = header.sync + length + payload
        return body + self._crc.of(body[header.crc_from :])

    @property
    def patience(self) -> float | None:
        return _PATIENCE if self._held or self._noise else None

    def idle(self) -> list[Piece]:
        return self.flush("the line went quiet in the middle of this frame")

    def _scan(self, data: bytes, more_may_come: bool) -> list[Piece]:
        pieces, at = [], 0
        while at < len(data):
            end = self._end_of_frame(data, at)
            if end is not None and end <= len(data):
                pieces += self._take_noise(_NOISE)
                if payload := data[at + self._header_size : end - self._crc.size]:
                    pieces.append(Piece(payload))
                at = end
            elif end is not None and more_may_come:
                break
            elif end is not None and not (self._header.sync or self.checked):
                self._noise += data[at:]  # nothing could tell a frame in it from its payload
                at = len(data)
            else:
                self._noise += data[at : at + 1]
                at += 1
                if len(self._noise) >= _NOISE_PIECE:
                    pieces += self._take_noise(_NOISE)
        self._held = data[at:]
        return pieces

    def _end_of_frame(self, data: bytes, at: int) -> int | None:
        """None if no frame starts here. Past the data's end if it is too soon to tell."""
        header, start = self._header, at + self._header_size
        if not header.sync.startswith(data[at : at + len(header.sync)]):
            return None
        if start > len(data):
            return start
        length = int.from_bytes(data[start - header.width : start], header.order) - header.extra
        if not 0 <= length <= self._max_frame:
            return None
        stop = start + length
        end = stop + self._crc.size
        if end <= len(data) and data[stop:end] != self._crc.of(data[at + header.crc_from : stop]):
            return None
        return end

    def _take_noise(self, problem: str) -> list[Piece]:
        noise, self._noise = self._noise, b""
        return [Piece(noise, problem)] if noise else []
