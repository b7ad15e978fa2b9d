"""NMEA 0183: a frame is the RMC, GGA and ZDA sentences of one instant."""

import re
from typing import Final

from waystation.firmware_profiles.nmea import sentences
from waystation.firmware_profiles.nmea.sentences import LENT, Sentence
from waystation.times import DAY, MINUTE
from waystation.transports.framing.framer import Framer, Piece
from waystation.transports.framing.lines import BYTE_ORDER_MARK

_MAX_TOKEN: Final = 512
_TOKEN: Final = re.compile(rb"\n|[^\r\n][^$\r\n]{0,%d}" % (_MAX_TOKEN - 1))
_MAX_IN_INSTANT: Final = 16
_MAX_KINDS: Final = 64
_COUNT_EVERY: Final = 10_000
_MAX_UNDATED: Final = 60
# In seconds of silence: when an instant is complete, and when a date is too old to lend.
_END_OF_BURST: Final = 0.3
_END_OF_STREAM: Final = 600.0
# A longer step between fixes may hide whole days.
_MAX_STEP: Final = 10 * MINUTE
_NO_FIX: Final = "the receiver has no fix"


class NmeaFramer(Framer):
    """Of sentences that make no reading it keeps the first of each kind, and a count."""

    checked = True

    def __init__(self, live: bool) -> None:
        self._live = live
        self._out: list[Piece] = []
        self._partial = b""
        self._line = 1
        self._instant: list[Sentence] = []
        self._instant_line = 0
        self._lender: Sentence | None = None
        self._last_fix = 0
        self._undated: list[tuple[int, Piece]] = []  # in a file, fixes ahead of the first date
        self._noted: set[str] = set()
        self._skipped = 0

    def feed(self, data: bytes) -> list[Piece]:
        data, self._partial = self._partial + data, b""
        tokens = _TOKEN.findall(data)
        if tokens and not data.endswith((b"\r", b"\n")):
            self._partial = tokens.pop()
        for token in tokens:
            if token == b"\n":
                self._line += 1
            else:
                self._read(token)
        return self._take()

    def flush(self, cut: str | None = None) -> list[Piece]:
        partial, self._partial = self._partial, b""
        self._read(partial, cut)
        self._end_instant()
        self._release_undated()
        self._count_skipped()
        self._lender = None
        return self._take()

    def encode(self, payload: bytes) -> bytes:
        return payload + b"\r\n"

    @property
    def patience(self) -> float | None:
        if self._instant:
            return _END_OF_BURST
        return _END_OF_STREAM if self._lender else None

    def idle(self) -> list[Piece]:
        if not self._instant:
            self._lender = None
        self._end_instant()
        return self._take()

    def _take(self) -> list[Piece]:
        pieces, self._out = self._out, []
        return pieces

    def _read(self, token: bytes, cut: str | None = None) -> None:
        text = token.removeprefix(BYTE_ORDER_MARK).strip()
        if not text or (text.startswith(b"#") and not self._live):
            return
        try:
            sentence = sentences.parse(text)
        except ValueError as error:
            self._out.append(Piece(token, cut or str(error), line=self._line))
            return
        if sentence.kind not in sentences.KINDS:
            self._skip([sentence], f"{sentence.kind} sentences make no reading", self._line)
        else:
            held = self._instant
            if held and (held[0].clock != sentence.clock or len(held) == _MAX_IN_INSTANT):
                self._end_instant()
            if not self._instant:
                self._instant_line = self._line
            self._instant.append(sentence)
        if rest := text[len(sentence.text) :].strip():
            self._out.append(Piece(rest, sentences.NO_SENTENCE, line=self._line))

    def _end_instant(self) -> None:
        instant, self._instant = self._instant, []
        if not instant:
            return
        clock = instant[0].clock
        if clock is None or not any(each.fix for each in instant):
            self._skip(instant, _NO_FIX, self._instant_line)
            return
        self._noted.discard(_NO_FIX)
        piece = Piece(_joined(instant), line=self._instant_line)
        if dated := sentences.dated(instant):
            self._lender = dated
            self._release_undated(dated)
        elif self._lender and _may_borrow(self._lender, self._last_fix, clock):
            _lend(self._lender, piece)
        else:
            self._lender = None
        self._last_fix = clock
        if self._lender or self._live:
            self._out.append(piece)
        else:
            self._undated.append((clock, piece))
            if len(self._undated) > _MAX_UNDATED:
                self._out.append(self._undated.pop(0)[1])

    def _release_undated(self, lender: Sentence | None = None) -> None:
        for clock, piece in self._undated:
            if lender and ((lender.clock or 0) - clock) % DAY <= _MAX_STEP:
                _lend(lender, piece)
            self._out.append(piece)
        self._undated.clear()

    def _skip(self, skipped: list[Sentence], why: str, line: int) -> None:
        if why not in self._noted and len(self._noted) < _MAX_KINDS:
            self._noted.add(why)
            self._out.append(Piece(_joined(skipped), note=why, line=line))
            return
        self._skipped += len(skipped)
        if self._skipped >= _COUNT_EVERY:
            self._count_skipped()

    def _count_skipped(self) -> None:
        if self._skipped:
            note = f"{self._skipped} more sentences made no reading, and were not kept"
            self._out.append(Piece(b"", note=note, line=self._line))
            self._skipped = 0


def _joined(instant: list[Sentence]) -> bytes:
    return b"\r\n".join([each.text for each in instant])


def _may_borrow(lender: Sentence, last_fix: int, clock: int) -> bool:
    return (clock - last_fix) % DAY <= _MAX_STEP and (clock - (lender.clock or 0)) % DAY < DAY // 2


def _lend(lender: Sentence, piece: Piece) -> None:
    """The date goes into the frame, so that the frame alone can be decoded again."""
    piece.payload = LENT + lender.text + b"\r\n" + piece.payload
