"""How many acknowledgements to send, when they name no frame and a late one misleads."""

from typing import Final

from msgspec.structs import replace

from waystation.transports.framing import Piece

_MAX_UNANSWERED: Final = 4096
_REPEAT: Final = "it was sent again, as its acknowledgement was late"


class Debts:
    """A device that is kept waiting sends its frame again.

    If each copy got an acknowledgement, the spare ones would pass for those of later frames.
    """

    def __init__(self) -> None:
        self._owed = 0
        self._latest: list[int] = []  # hashes of frames
        self._unanswered: set[int] = set()
        self._is_late = self._has_repeated = False

    def take(self, pieces: list[Piece]) -> list[Piece]:
        """The same, with a note on each repeat."""
        self._latest = []
        return [self._take_frame(piece) if piece.is_frame else piece for piece in pieces]

    def settle(self, *, is_late: bool) -> int:
        """Once those are on disk. It `is_late` while bytes that came meanwhile are unread."""
        was_late, self._is_late = self._is_late, is_late and len(self._unanswered) < _MAX_UNANSWERED
        if self._is_late:
            self._unanswered.update(self._latest)
            return 0
        owed, has_repeated, self._owed, self._has_repeated = (
            self._owed,
            self._has_repeated,
            0,
            False,
        )
        if has_repeated:  # it may have given up by now, and if not, its next try is answered
            return 0
        if was_late:
            self._unanswered.clear()
        return owed

    def _take_frame(self, frame: Piece) -> Piece:
        self._latest.append(mark := hash(frame.payload))
        is_repeat = mark in self._unanswered
        self._owed += 1
        if self._is_late:
            self._unanswered.add(mark)
            self._has_repeated |= is_repeat
        elif is_repeat:
            self._unanswered.remove(mark)
        else:
            self._unanswered.clear()
        return replace(frame, note=_REPEAT) if is_repeat else frame
