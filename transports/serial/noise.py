"""Bounds what noise may cost on the card, and counts the rest."""

import math
from typing import Final

from waystation.config.table import Table
from waystation.transports.bucket import Bucket
from waystation.transports.framing import Piece

_DEFAULT_KIB_PER_HOUR: Final = 64
_HOURS_SAVED_UP: Final = 8
_COST_OF_A_ROW: Final = 200
_REPORT_AFTER: Final = 600.0


class NoiseAllowance:
    """It outlives the port, so that reopening does not refill it."""

    def __init__(self, bytes_per_hour: int) -> None:
        self.report_at = math.inf
        self._bytes = Bucket(bytes_per_hour * _HOURS_SAVED_UP, 3600 / bytes_per_hour)
        self._dropped_bytes = self._dropped_pieces = 0

    @property
    def is_dropping(self) -> bool:
        return self._dropped_pieces > 0

    def admits(self, piece: Piece, now: float) -> bool:
        if self._bytes.spend(now, len(piece.payload) + _COST_OF_A_ROW):
            return True
        self._dropped_bytes += len(piece.payload)
        self._dropped_pieces += 1
        self.report_at = min(self.report_at, now + _REPORT_AFTER)
        return False

    def report(self, now: float = math.inf) -> list[Piece]:
        """The count of what was dropped, if it is due."""
        if not self.is_dropping or now < self.report_at:
            return []
        problem = (
            f"{self._dropped_bytes} bytes in {self._dropped_pieces} unreadable pieces "
            "were beyond noise_allowance, and were not kept"
        )
        self._dropped_bytes = self._dropped_pieces = 0
        self.report_at = math.inf
        return [Piece(b"", problem)]


def read_allowance(table: Table) -> NoiseAllowance:
    kib = table.integer("noise_allowance", 1, 1024 * 1024) or _DEFAULT_KIB_PER_HOUR
    return NoiseAllowance(kib * 1024)
