"""Cutting sound fixes into trips and idle periods, and measuring them.

Each fix joins the stay that it is near, or begins a new one. A stay that lasts is an idle period,
and all between two of those is a trip.
"""

from collections.abc import Iterable
from math import ceil, hypot, log2
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from waystation import geo
from waystation.derive.forms import Result, Segment
from waystation.derive.tracks.fixes import Fix, apart
from waystation.times import MINUTE

# In idle radii. Leaving takes more than arriving, so that no jitter ends an idle period.
_LEAVING: Final = 1.5
_SETTLING: Final = 30 * MINUTE  # in which a receiver's slow wander averages out
_DOUBT: Final = 2  # how far off a fix may be, in its stated accuracies
_DECIMALS: Final = 7
_SURE_DECIMALS: Final = 5  # about a metre


class Tally(Struct, array_like=True, frozen=True, gc=False):
    """What a segment has come to."""

    mark: Fix  # up to which the distance is counted
    distance: float = 0.0
    inferred_distance: float = 0.0
    inferred: int = 0


class Stay(Struct, array_like=True, gc=False):
    centre: Fix  # with the time at which it began
    weight: float
    before: Tally  # of the trip that led to it
    is_idle: bool = False
    is_sure: bool = False  # of its centre


class Draft(Struct, array_like=True, gc=False):
    """The segment that the latest fix belongs to."""

    origin: Fix
    latest: Fix
    tally: Tally
    stay: Stay


class Progress(Struct, array_like=True):
    draft: Draft | None = None

    @property
    def start(self) -> int | None:
        return self.draft.origin.time if self.draft else None


class Segmenter(Struct):
    radius: float
    idle_after: int

    def feed(self, progress: Progress, fixes: Iterable[Fix]) -> list[Result]:
        results = []
        for fix in fixes:
            draft = progress.draft
            if draft is None or fix.owner != draft.origin.owner:
                results += self.finish(progress, ongoing=False)
                progress.draft = Draft(fix, fix, Tally(fix), self._new_stay(fix, Tally(fix)))
            elif draft.stay.is_idle:
                results += self._linger(draft, fix)
            else:
                results += self._travel(draft, fix)
        return results

    def finish(self, progress: Progress, *, ongoing: bool) -> list[Result]:
        if (draft := progress.draft) is None:
            return []
        if draft.stay.centre.time == draft.origin.time:  # it has been nowhere else
            return _idle(draft, ongoing=ongoing)
        return _trip(draft.origin, draft.tally, draft.latest, ongoing=ongoing)

    def _linger(self, draft: Draft, fix: Fix) -> list[Result]:
        stay = draft.stay
        if apart(stay.centre, fix) > _LEAVING * self._reach(stay, fix):
            ended = _idle(draft, ongoing=False)
            draft.origin = draft.latest = replace(stay.centre, time=draft.latest.time)
            draft.tally = self._count(Tally(draft.origin), draft.origin, fix)
            draft.latest, draft.stay = fix, self._new_stay(fix, draft.tally)
            return ended
        if not stay.is_sure:
            self._join(stay, fix)
            if (
                fix.time - stay.centre.time >= _SETTLING
                and _DOUBT * stay.weight**-0.5 <= self.radius
            ):
                _fix_in_place(draft)
        draft.tally, draft.latest = _wait(draft.tally, draft.latest, fix), fix
        return []

    def _travel(self, draft: Draft, fix: Fix) -> list[Result]:
        stay = draft.stay
        draft.tally, draft.latest = self._count(draft.tally, draft.latest, fix), fix
        if apart(stay.centre, fix) > self._reach(stay, fix):
            draft.stay = self._new_stay(fix, draft.tally)
            return []
        self._join(stay, fix)
        if fix.time - stay.centre.time < self.idle_after:
            return []
        ended = _trip(draft.origin, stay.before, stay.centre, ongoing=False)
        draft.tally = Tally(stay.centre, inferred=draft.tally.inferred - stay.before.inferred)
        draft.origin, stay.before, stay.is_idle = stay.centre, Tally(stay.centre), True
        return ended

    def _count(self, tally: Tally, previous: Fix, fix: Fix) -> Tally:
        """Distance grows by strides that are too long to be jitter."""
        tally, mark = _wait(tally, previous, fix), tally.mark
        stride, doubt = apart(mark, fix), _DOUBT * hypot(mark.accuracy, fix.accuracy)
        is_sharp = fix.accuracy > 0 and doubt < self.radius / 3
        if stride < (self.radius / 2 if is_sharp else max(self.radius, doubt)):
            return tally
        unseen = 0.0
        if fix.after_gap:
            unseen = apart(previous, fix)
            stride = apart(mark, previous) + unseen
        return Tally(fix, tally.distance + stride, tally.inferred_distance + unseen, tally.inferred)

    def _reach(self, stay: Stay, fix: Fix) -> float:
        return max(self.radius, _DOUBT * hypot(fix.accuracy, stay.weight**-0.5))

    def _new_stay(self, fix: Fix, before: Tally) -> Stay:
        return Stay(fix, fix.weight(self.radius), before)

    def _join(self, stay: Stay, fix: Fix) -> None:
        old, weight = stay.centre, fix.weight(self.radius)
        lat, lon = geo.mean([(old.lat, old.lon, stay.weight), (fix.lat, fix.lon, weight)])
        stay.centre, stay.weight = Fix(old.time, lat, lon, owner=old.owner), stay.weight + weight


def _fix_in_place(draft: Draft) -> None:
    """Coarsely, so that a late fix seldom changes the rest of a long idle period."""
    stay = draft.stay
    lat, lon = round(stay.centre.lat, _SURE_DECIMALS), round(stay.centre.lon, _SURE_DECIMALS)
    draft.origin = centre = replace(stay.centre, lat=lat, lon=lon)
    draft.tally = Tally(centre, inferred=draft.tally.inferred)
    draft.stay = Stay(centre, 2.0 ** ceil(log2(stay.weight)), Tally(centre), True, True)


def _wait(tally: Tally, previous: Fix, fix: Fix) -> Tally:
    if not fix.after_gap:
        return tally
    return replace(tally, inferred=tally.inferred + fix.time - previous.time)


def _idle(draft: Draft, *, ongoing: bool) -> list[Result]:
    origin, end, place = draft.origin, draft.latest.time, _place(draft.stay.centre)
    form = Segment(end, ongoing, draft.tally.inferred, *place, *place)
    return [Result("idle", origin.time, form, *origin.owner)] if end > origin.time else []


def _trip(origin: Fix, tally: Tally, end: Fix, *, ongoing: bool) -> list[Result]:
    form = Segment(end.time, ongoing, tally.inferred, *_place(origin), *_place(end))
    form.distance = round(tally.distance + apart(tally.mark, end), 1)
    # A trip of which nothing was seen has no observed last few metres either.
    is_unseen = tally.inferred == end.time - origin.time
    form.inferred_distance = form.distance if is_unseen else round(tally.inferred_distance, 1)
    return [Result("trip", origin.time, form, *origin.owner)] if end.time > origin.time else []


def _place(fix: Fix) -> tuple[float, float]:
    return round(fix.lat, _DECIMALS), round(fix.lon, _DECIMALS)
