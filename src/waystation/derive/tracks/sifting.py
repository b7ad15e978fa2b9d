"""Leaving wild fixes out and marking gaps, for segments and drawn lines alike."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from msgspec import Struct

from waystation.derive import rhythm
from waystation.derive.tracks.fixes import Fix, apart, fix_of
from waystation.model import Record
from waystation.times import SECOND

_DETOUR: Final = 2  # times the direct way between its neighbours
_SURGE: Final = 2.5  # times their pace
_VAGUER: Final = 3  # times their accuracy
# In metres a second: what is wild at the end of a line, and what no pace excuses.
_LEAP: Final = 50
_IMPOSSIBLE: Final = 400


class Window(Struct, array_like=True):
    waiting: list[Fix] = []  # for enough later ones to be judged by
    times: list[int] = []  # of the last that were judged
    kept: list[Fix] = []  # the last two
    in_gap: bool = False  # there has been one since


class Sieve(Struct):
    interval: int | None
    jitter: float  # metres, within which nothing is wild
    wild_speed: float

    def feed(self, window: Window, records: Iterable[Record]) -> list[Fix]:
        """The fixes that are now known to be sound."""
        waiting = window.waiting
        for fix in filter(None, map(fix_of, records)):
            if not waiting or fix.time > waiting[-1].time:
                waiting.append(fix)
            elif fix.time == waiting[-1].time:
                waiting[-1] = min(waiting[-1], fix, key=Fix.rank)
        return self._judge(window, len(waiting) - 1 - rhythm.NEIGHBOURS)

    def finish(self, window: Window) -> list[Fix]:
        return self._judge(window, len(window.waiting))

    def sift(self, pages: Iterable[Iterable[Record]]) -> Iterator[Fix]:
        """All of one device's."""
        window = Window()
        for page in pages:
            yield from self.feed(window, page)
        yield from self.finish(window)

    def _judge(self, window: Window, count: int) -> list[Fix]:
        if count <= 0:
            return []
        waiting, kept, past = window.waiting, window.kept, len(window.times)
        times, known = window.times + [fix.time for fix in waiting], len(kept)
        for index, fix in enumerate(waiting[:count]):
            before_gap = index + 1 < len(waiting) and bool(
                rhythm.missed_interval(times, past + index, self.interval)
            )
            fix.after_gap = window.in_gap
            if self._is_wild(fix, kept[:-3:-1], waiting[index + 1 : index + 3], before_gap):
                window.in_gap |= before_gap
            else:
                kept.append(fix)
                window.in_gap = before_gap
        window.waiting, window.kept = waiting[count:], kept[-2:]
        window.times = times[: past + count][-rhythm.NEIGHBOURS :]
        return kept[known:]

    def _is_wild(
        self, fix: Fix, earlier: Sequence[Fix], later: Sequence[Fix], before_gap: bool
    ) -> bool:
        """On either side, the nearest neighbour comes first."""
        sides = []
        for side, has_gap in ((earlier, fix.after_gap), (later, before_gap)):
            if side and side[0].owner == fix.owner:
                sides.append((side, has_gap))
                if not has_gap and apart(fix, side[0]) <= self.jitter:
                    return False
        # The time spent in a gap would excuse any leap, so only the other side can tell.
        near = [side for side, has_gap in sides if not has_gap]
        if len(sides) == 2 and self._is_spike(fix, earlier, later, near or [earlier, later]):
            return True
        if len(near) != 1 or len(near[0]) < 2:
            return False
        return _speed(fix, near[0][0]) > max(_LEAP, self.wild_speed, _SURGE * _speed(*near[0]))

    def _is_spike(
        self, fix: Fix, earlier: Sequence[Fix], later: Sequence[Fix], near: list[Sequence[Fix]]
    ) -> bool:
        before, after = earlier[0], later[0]
        out, back = apart(before, fix), apart(fix, after)
        if min(out, back) <= self.jitter or out + back <= _DETOUR * apart(before, after):
            return False
        if fix.accuracy > max(_VAGUER * max(before.accuracy, after.accuracy), min(out, back) / 2):
            return True
        pace = max(_speed(*pair) for pair in (earlier, (before, after), later) if len(pair) == 2)
        limit = min(max(self.wild_speed, _SURGE * pace), _IMPOSSIBLE)
        return all(_speed(fix, side[0]) > limit for side in near)


def _speed(one: Fix, other: Fix) -> float:
    return apart(one, other) * SECOND / abs(other.time - one.time)
