"""A raw log file: one frame to a line."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import BinaryIO, Final

from waystation import times
from waystation.errors import UserError
from waystation.profile import Profile
from waystation.transport import Arrival
from waystation.transports.lines import LineSplitter, arrival_from

_CHUNK: Final = 64 * 1024
_FOR_EVER: Final = 36_500 * times.DAY
_NOT_TEXT: Final = {
    (b"\xff\xfe", b"\xfe\xff"): "is UTF-16 text. Save it with the UTF-8 encoding",
    (b"PK\x03\x04", b"\x1f\x8b"): "is an archive or a workbook. Unpack the log first",
}


def read(file: BinaryIO, sender: str, profile: Profile) -> Iterator[tuple[int, Arrival]]:
    """Each frame with its line number."""
    uploaded_at = times.now()
    so_far = blake2b(digest_size=8)
    for number, line in enumerate(_lines(file), 1):
        if arrival := arrival_from(line, "file", sender, profile.binary):
            # A line with no time is known by all that precedes it. Equal lines thus stay two
            # readings, and importing the file again, even after it has grown, repeats neither.
            so_far.update(arrival.payload + b"\n")
            arrival.message_id, arrival.id_window = so_far.hexdigest(), _FOR_EVER
            arrival.path_time = uploaded_at
            arrival.link = {"line": number}
            yield number, arrival


def _lines(file: BinaryIO) -> Iterator[bytes]:
    splitter = LineSplitter()
    data = file.read(_CHUNK)
    for starts, fault in _NOT_TEXT.items():
        if data.startswith(starts):
            raise UserError(f"{file.name} {fault}, and import it again.")
    while data:
        yield from splitter.feed(data)
        data = file.read(_CHUNK)
    yield splitter.take_partial()
