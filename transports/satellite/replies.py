"""Cutting what an Iridium modem says into replies."""

import re
from typing import Final

from msgspec import Struct, field

_MAX_LINE: Final = 256
_MAX_LINES: Final = 32
_LINE_END: Final = re.compile(rb"[\r\n]")
_FINAL_LINES: Final = ("OK", "ERROR", "READY")
# A message is at most 1,890 bytes, so its length starts with a byte that starts no line of text.
_HIGHEST_LENGTH_BYTE: Final = 7


class Request(Struct, frozen=True):
    data: bytes  # empty to go on listening
    timeout: float = 5.0  # seconds
    binary: bool = False  # the reply starts with a counted message


class Reply(Struct):
    final: str | None = None  # OK, ERROR or READY; None if the modem did not finish in time
    lines: list[str] = field(default_factory=list)
    echoed: bool = False
    block: bytes | None = None  # a counted message with its checksum


class ReplyReader:
    """It holds at most one counted message, or the last lines of a reply."""

    def __init__(self) -> None:
        self.rang = False  # a ring alert came; the caller resets it
        self._buffer = bytearray()
        self._request: Request | None = None
        self._reply = Reply()

    def expect(self, request: Request) -> Reply:
        """Call it before sending. `feed` fills in the reply, which is whole once it has `final`."""
        if request.data:
            self.feed(b"")  # what came before a command is no reply to it
        self._request, self._reply = request, Reply()
        return self._reply

    def give_up(self) -> None:
        self._request = None
        self._buffer.clear()

    def feed(self, data: bytes) -> None:
        """It stops at the end of a reply. With no request open, only ring alerts are noticed."""
        self._buffer += data
        while self._buffer:
            if self._is_at_block():
                end = 2 + int.from_bytes(self._buffer[:2]) + 2
                if len(self._buffer) < end:
                    break
                self._reply.block = self._take(end)[2:]
            elif line_end := _LINE_END.search(self._buffer):
                line = self._take(line_end.end())[-_MAX_LINE - 1 :]
                if self._read_line(line.decode("latin-1").strip()):
                    break
            else:
                del self._buffer[1:-_MAX_LINE]  # its first byte shows that it is a line
                break

    def _is_at_block(self) -> bool:
        is_due = self._request is not None and self._request.binary and self._reply.block is None
        return is_due and self._buffer[0] <= _HIGHEST_LENGTH_BYTE

    def _take(self, count: int) -> bytes:
        taken = bytes(self._buffer[:count])
        del self._buffer[:count]
        return taken

    def _read_line(self, line: str) -> bool:
        """Whether it ends the reply."""
        if line.endswith("SBDRING"):
            self.rang = True
        elif line and self._request is not None:
            if line in _FINAL_LINES:
                self._request, self._reply.final = None, line
                return True
            if line.encode("latin-1") == self._request.data.strip():
                self._reply.echoed = True
            else:
                self._reply.lines = [*self._reply.lines[1 - _MAX_LINES :], line]
        return False
