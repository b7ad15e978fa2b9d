"""How often a device reports, and so which of its silences are gaps."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Final

from waystation.times import SECOND

NEIGHBOURS: Final = 8  # intervals on either side
_TOLERANCE: Final = 2.5  # so one lost reading makes no gap
_SLACK: Final = 10 * SECOND


def usual_interval(times: Sequence[int]) -> int | None:
    """The second longest, which neither one gap nor a few readings at each waking will sway."""
    intervals = sorted(later - earlier for earlier, later in pairwise(times))
    return intervals[-2] if len(intervals) > 1 else next(iter(intervals), None)


def missed_interval(times: Sequence[int], index: int, configured: int | None) -> int | None:
    """What was expected after `times[index]`, if the silence until the next is a gap.

    The times are distinct, and hold all the neighbours that there are. The slower side counts, so
    a device that changes its pace makes no gap.
    """
    silence, expected = times[index + 1] - times[index], configured
    if silence <= _SLACK:
        return None
    if expected is None:
        if index >= 2 and not _is_long(
            silence, min(times[index] - times[index - 1], times[index - 1] - times[index - 2])
        ):
            return None
        sides = (
            times[max(index - NEIGHBOURS, 0) : index + 1],
            times[index + 1 : index + NEIGHBOURS + 2],
        )
        # A lone interval may be a gap itself, so it is heard only if there is nothing better.
        usual = [usual_interval(each) or 0 for each in sides if len(each) > 2]
        expected = (
            max(usual) if usual else min(filter(None, map(usual_interval, sides)), default=None)
        )
    return expected if expected is not None and _is_long(silence, expected) else None


def _is_long(silence: int, expected: int) -> bool:
    return silence > max(expected * _TOLERANCE, expected + _SLACK)
