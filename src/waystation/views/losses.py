"""Losses in words, for as long as they are news."""

from collections.abc import Iterator
from typing import Final

from waystation.store.losses import Losses
from waystation.times import DAY
from waystation.views.words import counted

_NEWS_FOR: Final = 30 * DAY


def is_news(lost_at: int | None, now: int) -> bool:
    return lost_at is not None and now - lost_at < _NEWS_FOR


def in_words(lost: Losses) -> str:
    return " ".join(_sentences(lost))


def _sentences(lost: Losses) -> Iterator[str]:
    if lost.rebuilds:
        times = "once" if lost.rebuilds == 1 else f"{lost.rebuilds} times"
        cost = f", which lost {counted(lost.damaged, 'record')}" if lost.damaged else ""
        if lost.damaged_is_estimate:
            cost = f"{cost} or more" if cost else ", which may have lost records"
        yield f"Its store was rebuilt {times}{cost}."
        yield "If that was for damage, replace the card."
    if lost.frames or lost.records:
        counts = {"frame": lost.frames, "record": lost.records}
        what = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
        yield f"For want of room, it lost {what}."
    for name, count in lost.withheld.items():
        what = counted(count, "record")
        yield f"For want of room, {name} will not get {what} that another upstream has."
