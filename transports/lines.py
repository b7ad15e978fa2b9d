"""Frames that travel one to a line, on a serial port or in a file."""

import binascii
import re
from typing import Final

from waystation.model import Path
from waystation.transport import MAX_PAYLOAD, Arrival

_LINE_END: Final = re.compile(rb"\r\n?|\n")
_BYTE_ORDER_MARK: Final = b"\xef\xbb\xbf"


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


def arrival_from(line: bytes, path: Path, sender: str, binary: bool) -> Arrival | None:
    """None for a blank line or a comment. Binary frames are spelt in hex or base64."""
    if len(line) > MAX_PAYLOAD:
        return Arrival(path, sender, line)  # the intake keeps its start, and says why
    text = line.removeprefix(_BYTE_ORDER_MARK).strip()
    if not text or text.startswith(b"#"):
        return None
    if not binary:
        return Arrival(path, sender, text)
    try:
        return Arrival(path, sender, _unspell(text.strip(b'"')))
    except ValueError:
        return Arrival(path, sender, text, problem="the line is neither base64 nor hex")


def _unspell(text: bytes) -> bytes:
    try:
        return bytes.fromhex(text.decode())
    except ValueError:
        # A line that was cut short still holds whole records, so mend its padding.
        digits = text.rstrip(b"=")
        if len(digits) % 4 == 1 and len(digits) > 1:
            digits = digits[:-1]
        return binascii.a2b_base64(digits + b"=" * (-len(digits) % 4), strict_mode=True)
