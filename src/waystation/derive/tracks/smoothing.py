"""Averaging fixes that come so often that their jitter outweighs the movement between them."""

from collections.abc import Iterable
from itertools import pairwise, starmap
from typing import Final

from msgspec import Struct

from waystation import geo
from waystation.derive.tracks.fixes import Fix, apart
from waystation.times import SECOND

# Slots are fixed in time, so a late fix changes no other than its own.
_SLOT: Final = 10 * SECOND
_MOST_HELD: Final = 50
_PURPOSEFUL: Final = 0.6  # the direct way as a share of the path


class Smoother(Struct, array_like=True):
    held: list[Fix] = []

    def feed(self, fixes: Iterable[Fix], radius: float) -> list[Fix]:
        smoothed = []
        for fix in fixes:
            if (held := self.held) and (
                fix.time // _SLOT != held[0].time // _SLOT
                or fix.owner != held[0].owner
                or fix.after_gap
                or len(held) == _MOST_HELD
            ):
                smoothed += self.flush(radius)
            self.held.append(fix)
        return smoothed

    def flush(self, radius: float) -> list[Fix]:
        """A slot's fixes if they get somewhere, or else its first and last moved to their mean."""
        held, self.held = self.held, []
        if len(held) < 2:
            return held
        first, last = held[0], held[-1]
        direct = apart(first, last)
        if direct > radius and direct > _PURPOSEFUL * sum(starmap(apart, pairwise(held))):
            return held
        lat, lon = geo.mean([(fix.lat, fix.lon, fix.weight(radius)) for fix in held])
        accuracy = min(fix.accuracy for fix in held)
        return [Fix(f.time, lat, lon, accuracy, None, f.owner, f.after_gap) for f in (first, last)]
