"""Reading a write-ahead log as SQLite does not: past a break, and noticing that there is one.

SQLite takes a damaged log for a short one, and would drop acknowledged commits without a word.
"""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Final, NamedTuple

from msgspec import Struct, field

from waystation.store.database import PAGE_SIZE, read_at

_HEADER: Final = 32
_FRAME_HEADER: Final = struct.Struct(">II8sII")  # page, size after a commit, salt, checksum
_FRAME: Final = _FRAME_HEADER.size + PAGE_SIZE
_MAGIC: Final = b"\x37\x7f\x06"
# Of the shared index, which has it twice: the frames committed, and their salt.
_INDEX_HEADER: Final = struct.Struct("=16xI12x8s8x")

_Sum = tuple[int, int]


class Log(Struct):
    pages: dict[int, int] = field(default_factory=dict)  # where each one's latest version is
    fault: str | None = None


class _Frame(NamedTuple):
    page: int  # 0 if it is not of this log
    commits: bool
    follows: bool  # by its checksum, from the frame before


def read(store: Path) -> Log:
    """No connection of this process may be open, as closing a file drops its locks."""
    path = Path(f"{store}-wal")
    committed, noted_salt = _witness(Path(f"{store}-shm"))
    size = path.stat().st_size if path.exists() else 0
    if size <= _HEADER:
        return Log(fault="its log is gone" if committed else None)
    with path.open("rb") as file:
        header = read_at(file, 0, _HEADER)
        order = ">" if header[3] & 1 else "<"
        seed = struct.unpack(">II", header[24:])
        has_header = header.startswith(_MAGIC) and _sum(order, (0, 0), header[:24]) == seed
        salt = header[16:24] if has_header else noted_salt or read_at(file, _HEADER + 8, 8)
        frames = [*_frames(file, order, salt, seed if has_header else None)]
    committed = committed if salt == noted_salt else 0
    sound = next((n for n, each in enumerate(frames) if not each.follows), len(frames))
    # A power cut can tear the last commit, even so that a frame looks like its end.
    beyond = zip(frames[sound:], frames[sound + 1 :], strict=False)
    fault = None
    if not has_header or any(a.commits and a.follows and b.follows for a, b in beyond):
        fault, sound = "its log is damaged", committed or len(frames)
    elif committed > sound:
        fault, sound = "the end of its log is damaged", committed
    end = max((n for n, each in enumerate(frames[:sound], 1) if each.commits), default=0)
    # The checksum of a frame cannot be tested if the one before it is gone.
    is_testable = [has_header, *(each.page > 0 for each in frames)]
    usable = (n for n in range(end) if frames[n].page and (frames[n].follows or not is_testable[n]))
    return Log({frames[n].page: _HEADER + (n + 1) * _FRAME - PAGE_SIZE for n in usable}, fault)


def _frames(file: BinaryIO, order: str, salt: bytes, seed: _Sum | None) -> Iterator[_Frame]:
    for at in range(_HEADER, os.fstat(file.fileno()).st_size - _FRAME + 1, _FRAME):
        frame = read_at(file, at, _FRAME)
        page, size, own_salt, first, second = _FRAME_HEADER.unpack_from(frame)
        if own_salt != salt or not page:
            seed = None
            yield _Frame(0, False, False)
            continue
        content = frame[:8] + frame[_FRAME_HEADER.size :]
        follows = seed is not None and _sum(order, seed, content) == (first, second)
        seed = first, second
        yield _Frame(page, size > 0, follows)


def _sum(order: str, seed: _Sum, data: bytes) -> _Sum:
    first, second = seed
    for one, other in struct.iter_unpack(f"{order}II", data):
        first = (first + one + second) & 0xFFFFFFFF
        second = (second + other + first) & 0xFFFFFFFF
    return first, second


def _witness(index: Path) -> tuple[int, bytes | None]:
    """How many frames the log had after its last known commit, unless all were checkpointed."""
    size = _INDEX_HEADER.size
    try:
        with index.open("rb") as file:
            data = read_at(file, 0, 2 * size + 4)
    except FileNotFoundError:
        return 0, None
    if data[:size] != data[size : 2 * size] or not any(data):
        return 0, None
    committed, salt = _INDEX_HEADER.unpack_from(data)
    (checkpointed,) = struct.unpack_from("=I", data, 2 * size)
    return committed if committed > checkpointed else 0, salt
