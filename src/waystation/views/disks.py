"""Full and damaged disks, in the same words for `status`, `attention` and the page."""

from collections.abc import Iterator
from typing import Final, NamedTuple

from waystation.store.losses import Losses
from waystation.times import parse_moment
from waystation.views.losses import in_words, is_news
from waystation.views.records import View
from waystation.views.words import counted

_SALVAGING: Final = (
    "Its store is being salvaged, and it collects meanwhile. Until that ends, older records are "
    "missing, counts are too low, and what is lost is not known."
)
_HOLDING_BACK: Final = (
    "The disk is full. Senders that can wait are held back, and what radios hear may be lost."
)
_SHORT: Final = "The store is short of space, so delivered records may go early."


class Trouble(NamedTuple):
    kind: str
    text: str
    total: int = 1


def own_troubles(status: View, now: int) -> Iterator[Trouble]:
    """From a gateway's or a receiver's status."""
    if "retention" not in status:
        if status["disk_full"]:
            yield Trouble("disk_full", "The disk is full, so gateways must keep their records.")
        return
    if status["retention"]["disk_full"]:
        yield Trouble("disk_full", _HOLDING_BACK)
    elif status["retention"]["short_of_space"]:
        yield Trouble("short_of_space", _SHORT)
    if status["salvaging"]:
        yield Trouble("salvaging", _SALVAGING)
    lost = Losses(**status["losses"] | {"last_at": _moment(status["losses"]["last_at"])})
    if is_news(lost.last_at, now) and (text := in_words(lost)):
        yield Trouble("lost", text, lost.total)


def reported_troubles(name: str, gateway: View) -> Iterator[Trouble]:
    """From what a receiver's status says of a gateway that it has heard."""
    if gateway["disk_full"]:
        how = "has a full disk" if gateway["liveness"] == "live" else "last said its disk was full"
        yield Trouble("disk_full", f"Gateway {name} {how}.")
    if gateway["salvaging"]:
        yield Trouble("salvaging", f"Gateway {name} is salvaging its store, and its backlog waits.")
    said = ["has rebuilt its store"] * bool(gateway["rebuilds"])
    said += [f"has lost {counted(gateway['lost'], 'reading')}"] * bool(gateway["lost"])
    its_time = parse_moment(gateway["as_of"]) + gateway["clock_ahead_ms"]
    if said and is_news(_moment(gateway["lost_at"]), its_time):
        yield Trouble("lost", f"Gateway {name} {' and '.join(said)}.", gateway["lost"])


def _moment(time: str | None) -> int | None:
    return None if time is None else parse_moment(time)
