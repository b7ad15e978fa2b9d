"""Sets of places in the change sequence, held as runs."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from msgspec import Struct


class Spans(Struct, frozen=True, array_like=True, gc=False):
    """Each pair of edges is a run of the places after the first, up to and including the second."""

    edges: tuple[int, ...] = ()

    @staticmethod
    def run(after: int, through: int) -> "Spans":
        return Spans((after, through) if after < through else ())

    @staticmethod
    def of(places: Iterable[int]) -> "Spans":
        return Spans() | ((place - 1, place) for place in sorted(places))

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self.edges[::2], self.edges[1::2], strict=True)

    def __len__(self) -> int:
        """Of runs."""
        return len(self.edges) // 2

    def __contains__(self, place: int) -> bool:
        return bisect_left(self.edges, place) % 2 == 1

    def __or__(self, runs: Iterable[tuple[int, int]]) -> "Spans":
        return self._paint(runs, inside=True)

    def __sub__(self, runs: Iterable[tuple[int, int]]) -> "Spans":
        return self._paint(runs, inside=False)

    @property
    def size(self) -> int:
        return sum(self.edges[1::2]) - sum(self.edges[::2])

    @property
    def unbroken(self) -> int:
        """The place up to which none is missing."""
        return self.edges[1] if self.edges and self.edges[0] == 0 else 0

    def last(self, runs: int) -> "Spans":
        return Spans(self.edges[max(len(self.edges) - 2 * runs, 0) :])

    def within(self, after: int, through: int) -> "Spans":
        return self._clip(after, through, inside=True)

    def gaps(self, after: int, through: int) -> "Spans":
        return self._clip(after, through, inside=False)

    def _clip(self, after: int, through: int, *, inside: bool) -> "Spans":
        if after >= through:
            return Spans()
        start, end = bisect_right(self.edges, after), bisect_left(self.edges, through)
        first, last = (after,) * (start % 2 == inside), (through,) * (end % 2 == inside)
        return Spans(first + self.edges[start:end] + last)

    def _paint(self, runs: Iterable[tuple[int, int]], *, inside: bool) -> "Spans":
        edges = list(self.edges)
        for after, through in runs:
            if after < through:
                start, end = bisect_left(edges, after), bisect_right(edges, through)
                edges[start:end] = [after] * (start % 2 != inside) + [through] * (end % 2 != inside)
        return Spans(tuple(edges))
