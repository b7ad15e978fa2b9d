"""Frames that travel one to a line."""

import binascii
import re
from typing import Final

from waystation.transport import MAX_PAYLOAD
from waystation.transports.framing.framer import Framer, Piece, oversized

_LINE_END: Final = re.compile(rb"\r\n?|\n")
BYTE_ORDER_MARK: Final = b"\xef\xbb\xbf"
SPELLINGS: Final = ("hex", "base64")


class LineSplitter:
    """Gives the same lines however the bytes are cut up. LF, CRLF and CR all end a line."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._after_return = False

    def feed(self, data: bytes) -> list[bytes]:
        """The lines that these bytes complete. An overlong one is cut just past the limit."""
        start = 1 if self._after_return and data.startswith(b"\n") else 0
        self._after_return = data.endswith(b"\r") if data else self._after_return
        *ends, rest = _LINE_END.split(data[start:])
        lines = []
        for end in ends:
            self._extend(end)
            lines.append(self.take_partial())
        self._extend(rest)
        return lines

    def take_partial(self) -> bytes:
        line = bytes(self._partial)
        self._partial.clear()
        return line

    def _extend(self, data: bytes) -> None:
        self._partial += data[: MAX_PAYLOAD + 1 - len(self._partial)]


class LineFramer(Framer):
    """Binary frames have one spelling, as words and cut hex would pass for base64.

    Only a file has comments.
    """

    def __init__(self, spelling: str | None, live: bool) -> None:
        self._spelling = spelling
        self._live = live
        self._splitter = LineSplitter()
        self._number = 0

    def feed(self, data: bytes) -> list[Piece]:
        return [piece for line in self._splitter.feed(data) if (piece := self._piece(line))]

    def flush(self, cut: str | None = None) -> list[Piece]:
        line = self._splitter.take_partial()
        if cut and line.strip() and len(line) <= MAX_PAYLOAD:
            return [Piece(line, cut, line=self._number + 1)]
        piece = self._piece(line)
        return [piece] if piece else []

    def encode(self, payload: bytes) -> bytes:
        if self._spelling == "base64":
            return binascii.b2a_base64(payload)
        return (payload.hex().encode() if self._spelling else payload) + b"\n"

    def _piece(self, line: bytes) -> Piece | None:
        number = self._number = self._number + 1
        if len(line) > MAX_PAYLOAD:
            return oversized(line, MAX_PAYLOAD, number)
        text = line.removeprefix(BYTE_ORDER_MARK).strip()
        if not text:
            return None
        if text.startswith(b"#"):
            return Piece(text, note="the line is a comment", line=number) if self._live else None
        if self._spelling is None:
            return Piece(text, line=number)
        try:
            return Piece(self._unspell(text.strip(b'"')), line=number)
        except ValueError:
            fix = "; if it is a frame, change the key spelling" if self._live else ""
            return Piece(text, f"the line is not {self._spelling}{fix}", line=number)

    def _unspell(self, text: bytes) -> bytes:
        if self._spelling == "hex":
            return bytes.fromhex(text.decode())
        # A log's line that was cut short still holds whole records, so mend its padding.
        digits = text.rstrip(b"=")
        if len(digits) % 4 == 1 and len(digits) > 1 and not self._live:
            digits = digits[:-1]
        return binascii.a2b_base64(digits + b"=" * (-len(digits) % 4), strict_mode=True)
