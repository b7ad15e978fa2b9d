"""Gaps between a device's readings, each explained by its liveness."""

from collections import Counter
from collections.abc import Sequence
from typing import Final

from msgspec import Struct

from waystation.derive import rhythm
from waystation.derive.fold import Ending, Fold, Subject
from waystation.derive.forms import Explanation, Gap, Result
from waystation.model import Record, digest
from waystation.store.timeline import PERIODIC, Timeline

# A gateway's verdict holds until its next, or until this many others have come.
VERDICTS_REMEMBERED: Final = 64
# From the weakest: one gateway that hears a device overrules another that does not.
_EXPLANATIONS: Final[tuple[Explanation, ...]] = ("unknown", "dark", "quiet")


class _State(Struct, array_like=True):
    times: list[int] = []
    judged: int = 0  # the index of the first whose following silence is still to be judged


class Gaps(Fold[_State]):
    state_type, reads, kinds = _State, PERIODIC, ("gap",)

    def __init__(self, interval: int | None) -> None:
        self.signature = digest("gaps", interval)
        self._interval = interval

    def read(
        self, timeline: Timeline, after: int, through: int, limit: int
    ) -> tuple[list[int], list[int]]:
        times = timeline.times(self.reads, after, through, limit)
        return times, times

    def feed(self, state: _State, items: Sequence[int]) -> list[Result]:
        state.times += dict.fromkeys(items)
        return self._judge(state, len(state.times) - 1 - rhythm.NEIGHBOURS)

    def settled(self, state: _State) -> int | None:
        return state.times[state.judged] if state.times else None

    def finish(self, state: _State, now: int) -> Ending:
        return Ending(self._judge(state, len(state.times) - 1))

    def review(
        self, subject: Subject, stored: list[Result], fresh: list[Result], *, is_latest: bool
    ) -> None:
        for result in fresh:
            annotate(subject.timeline, result)

    def _judge(self, state: _State, count: int) -> list[Result]:
        times, gaps = state.times, []
        for index in range(state.judged, count):
            if (expected := rhythm.missed_interval(times, index, self._interval)) is not None:
                gaps.append(Result("gap", times[index], Gap(times[index + 1], expected)))
        judged = max(state.judged, count)
        forgotten = max(judged - rhythm.NEIGHBOURS, 0)
        state.times, state.judged = times[forgotten:], judged - forgotten
        return gaps


def annotate(timeline: Timeline, result: Result) -> None:
    """With its explanation, and whose device it was as the gap began."""
    gap, start = result.form, result.start
    assert isinstance(gap, Gap)
    earlier = timeline.latest(("liveness",), start, VERDICTS_REMEMBERED)
    spent = explain(start, gap.end, earlier + timeline.records(("liveness",), start, gap.end))
    gap.quiet, gap.dark, gap.unknown = spent["quiet"], spent["dark"], spent["unknown"]
    gap.explanation = max(_EXPLANATIONS, key=spent.__getitem__)
    for reading in timeline.latest(PERIODIC, start, 1):
        result.project, result.entity = reading.project, reading.entity


def explain(start: int, end: int, changes: Sequence[Record]) -> Counter[Explanation]:
    """How long the device was in each state, given the changes of its liveness in order."""
    spent, verdicts, since = Counter[Explanation](), dict[str | None, int](), start
    for change in changes:
        at, state = min(max(change.time or 0, start), end), change.values["liveness"]
        spent[_EXPLANATIONS[max(verdicts.values(), default=0)]] += at - since
        rank = _EXPLANATIONS.index(state if state in _EXPLANATIONS else "quiet")
        verdicts[change.deliveries[0].gateway], since = rank, at
    spent[_EXPLANATIONS[max(verdicts.values(), default=0)]] += end - since
    return spent
