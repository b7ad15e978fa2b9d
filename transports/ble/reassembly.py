"""An OpenCollar's frames, from notifications that a small MTU has cut into unmarked pieces."""

from typing import Final

from waystation.firmware_profiles.opencollar.ports import (
    COUNTS_HEADER,
    HEADER_BYTES,
    SETTINGS_PORT,
    STREAM_PORT,
)

MAX_LOG_FRAME: Final = 247
_MAX_FRAME: Final = 258
_MESSAGE_OVERHEAD: Final = 3  # port, id and length
_RECORD_OVERHEAD: Final = 7
_HIGHEST_PORT: Final = 32
_HEADERLESS_PORTS: Final = (SETTINGS_PORT, 30)


def split_records(frame: bytes) -> tuple[list[bytes], bytes]:
    """A log frame's whole records, and what follows them."""
    records, start = [], 1
    while len(frame) - start >= _RECORD_OVERHEAD and (port := frame[start]) <= _HIGHEST_PORT:
        length = frame[start + 2]
        if port in COUNTS_HEADER and COUNTS_HEADER[port](length):
            length -= HEADER_BYTES
        end = start + length + _RECORD_OVERHEAD
        if end > len(frame):
            break
        records.append(frame[start:end])
        start = end
    return records, frame[start:]


class Reassembler:
    """Only a piece of the full size can have a sequel."""

    def __init__(self, piece_size: int) -> None:
        # BlueZ before 5.62 does not tell the MTU, so a longer piece corrects this.
        self._piece_size = piece_size
        self._frame = b""

    def feed(self, piece: bytes) -> list[bytes]:
        frames = []
        if self._frame and not self._is_sequel(piece):
            frames.append(self.take_partial())
        self._frame += piece
        self._piece_size = max(self._piece_size, len(piece))
        if self._frame and (len(piece) < self._piece_size or _is_message(self._frame)):
            frames.append(self.take_partial())
        return frames

    def take_partial(self) -> bytes:
        frame, self._frame = self._frame, b""
        return frame

    def _is_sequel(self, piece: bytes) -> bool:
        port = self._frame[0]
        room = (MAX_LOG_FRAME if port == STREAM_PORT else _MAX_FRAME) - len(self._frame)
        if not 0 < len(piece) <= min(room, self._piece_size):
            return False
        if port not in _HEADERLESS_PORTS and (port != STREAM_PORT or split_records(self._frame)[1]):
            return True
        # Between two records. A further one would have its store time, or fill the piece.
        is_short_message = len(piece) < self._piece_size and _is_message(piece)
        return piece[0] != STREAM_PORT and not is_short_message


def _is_message(frame: bytes) -> bool:
    """Whether it is exactly one message with a header."""
    has_header = len(frame) >= _MESSAGE_OVERHEAD and frame[0] not in (
        STREAM_PORT,
        *_HEADERLESS_PORTS,
    )
    return has_header and len(frame) == frame[2] + _MESSAGE_OVERHEAD
