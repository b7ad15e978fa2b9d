"""What every framing implements."""

from abc import ABC, abstractmethod
from typing import Final

from msgspec import Struct

from waystation.model import Path
from waystation.transport import Arrival

KEPT_OF_OVERSIZED: Final = 4096
ENDED_EARLY: Final = "the data ends in the middle of this frame"


class Piece(Struct, gc=False):
    """A frame or, with a problem or a note, bytes that make none."""

    payload: bytes
    problem: str | None = None
    note: str | None = None
    line: int = 0  # where it starts, in a framing that has lines

    @property
    def is_frame(self) -> bool:
        return self.problem is None and self.note is None

    def arrival(self, path: Path, sender: str | None) -> Arrival:
        return Arrival(path, sender, self.payload, self.problem, note=self.note)


class Framer(ABC):
    """Serves one stream, and gives the same pieces however its bytes are cut up."""

    # Whether a checksum vouches for its frames, so that noise cannot pass for one.
    checked = False

    @abstractmethod
    def feed(self, data: bytes) -> list[Piece]:
        """What these bytes complete."""

    @abstractmethod
    def flush(self, cut: str | None = None) -> list[Piece]:
        """All that is held when the stream ends. `cut` says why, if it was broken off."""

    @abstractmethod
    def encode(self, payload: bytes) -> bytes:
        """What a device sends for this frame. Raises ValueError if it does not fit."""

    @property
    def patience(self) -> float | None:
        """After how many seconds without a byte `idle` is due. None if nothing waits for that."""
        return None

    def idle(self) -> list[Piece]:
        """What the stream's going quiet completes."""
        return []


def oversized(start: bytes, limit: int, line: int = 0) -> Piece:
    size = f"{limit} bytes" if limit % 1024 else f"{limit // 1024} KiB"
    problem = f"it is over {size}, and only its start is kept"
    return Piece(start[:KEPT_OF_OVERSIZED], problem, line=line)
