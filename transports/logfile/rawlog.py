"""A raw log file: frames as a serial port would carry them, or one JSON document."""

import json
from collections.abc import Iterator
from typing import BinaryIO, Final

from waystation.config.table import Table
from waystation.errors import UserError
from waystation.firmware_profiles.json.profile import JsonProfile
from waystation.profile import Profile
from waystation.transport import MAX_PAYLOAD, Arrival
from waystation.transports.framing import Piece, read_framing
from waystation.transports.framing.lines import LineFramer
from waystation.transports.logfile.places import identify

_CHUNK: Final = 64 * 1024
# Room for the indentation of the largest document that can be one frame.
_HEAD: Final = 8 * MAX_PAYLOAD
_LINES_SAMPLED: Final = 200
_NOT_TEXT: Final = {
    (b"\xff\xfe", b"\xfe\xff"): "is UTF-16 text. Save it with the UTF-8 encoding",
    (b"PK\x03\x04", b"\x1f\x8b"): "is an archive or a workbook. Unpack the log first",
}


def read(file: BinaryIO, sender: str, profile: Profile) -> Iterator[tuple[int, Arrival]]:
    """Each frame with its line number."""
    return identify((each.line, each.arrival("file", sender)) for each in _pieces(file, profile))


def _pieces(file: BinaryIO, profile: Profile) -> Iterator[Piece]:
    data = file.read(MAX_PAYLOAD + _CHUNK)  # past the end of the longest first line
    for starts, fault in _NOT_TEXT.items():
        if data.startswith(starts):
            raise UserError(f"{file.name} {fault}, and import it again.")
    if isinstance(profile, JsonProfile) and _starts_a_document(_lines(data)):
        yield _document(file.name, data + file.read(_HEAD))
        return
    is_spelt = profile.binary and profile.framing == "line"
    options = Table({"spelling": _spelling(data)} if is_spelt else {})
    framer = read_framing(options, profile.framing, binary=profile.binary, live=False)()
    while data:
        yield from framer.feed(data)
        data = file.read(_CHUNK)
    yield from framer.flush()


def _spelling(head: bytes) -> str:
    """That of most lines, as one alone can be both: AAAA is two bytes in hex, three in base64."""
    as_hex, as_base64 = (
        {line.line for line in _lines(head, spelling)[:_LINES_SAMPLED] if line.is_frame}
        for spelling in ("hex", "base64")
    )
    return "base64" if len(as_base64 - as_hex) > len(as_hex) else "hex"


def _lines(data: bytes, spelling: str | None = None) -> list[Piece]:
    framer = LineFramer(spelling, live=False)
    return framer.feed(data) + framer.flush()


def _json_fault(text: bytes) -> json.JSONDecodeError | None:
    try:
        json.loads(text.decode(errors="replace"), parse_int=str)
    except json.JSONDecodeError as error:
        return error
    except RecursionError:
        return json.JSONDecodeError("Nested too deep", "", 0)
    return None


def _starts_a_document(lines: list[Piece]) -> bool:
    """As opposed to a message to a line, even if the first of those was cut short."""
    if len(lines) < 2 or not (first := lines[0].payload).startswith((b"[", b"{")):
        return False
    fault = _json_fault(first)
    if fault is None or fault.pos < len(fault.doc):
        return False
    if first in (b"[", b"{") or (first.startswith(b"[") and first.endswith(b",")):
        return True
    rest = [line.payload for line in lines[1:_LINES_SAMPLED]]
    if _json_fault(b"".join([first, *rest])) is None:
        return True
    messages = sum(line.startswith((b"[", b"{")) and not _json_fault(line) for line in rest)
    return 2 * messages <= len(rest)


def _document(name: str, data: bytes) -> Piece:
    lines = _lines(data)
    payload = b"".join(line.payload for line in lines)
    if len(data) > _HEAD or len(payload) > MAX_PAYLOAD or any(line.problem for line in lines):
        raise UserError(
            f"{name} is one JSON document of over {MAX_PAYLOAD // 1024} KiB, so nothing was "
            "imported. Put each message on a line of its own, as jq -c '.[]' does for an array."
        )
    if fault := _json_fault(b"\n".join(line.payload for line in lines)):
        raise UserError(
            f"{name} starts a JSON document that runs over several lines, but line "
            f"{lines[fault.lineno - 1].line} breaks it ({fault.msg}), so nothing was imported. "
            "Mend it, or put each message on a line of its own."
        )
    return Piece(payload, line=lines[0].line)
