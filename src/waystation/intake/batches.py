"""What a source hands to the store's thread, and what it hears back."""

from typing import Any, Final

from msgspec import Struct, field
from msgspec.structs import replace

from waystation.clock import Stamp
from waystation.model import Path
from waystation.transport import Arrival

_MAX_TALLIED_PROBLEMS: Final = 10


class Batch(Struct):
    source: str
    stamp: Stamp
    arrivals: list[Arrival]
    forget_packet_ids: bool = False
    remember: dict[str, Any] = field(default_factory=dict)


class Problem(Struct):
    place: int  # of the arrival in its batch
    sender: str | None
    text: str


class Tally(Struct):
    """What became of a batch. A reading is either new or known; it is frames that are damaged."""

    new: int = 0
    known: int = 0
    damaged: int = 0
    invalid: int = 0  # of the new ones, conflicts included
    invalid_because: str | None = None  # for the first of them
    problems: list[Problem] = field(default_factory=list)  # the first few
    # For liveness and the clock, from live arrivals only.
    ages: dict[str, int] = field(default_factory=dict)  # of each sender's oldest new reading
    heartbeats: list[tuple[Path, str, int | None]] = field(default_factory=list)
    fix_time: int | None = None

    def add(self, other: "Tally", place: int) -> None:
        """Count in a later tally, whose first arrival has this place."""
        self.new += other.new
        self.known += other.known
        self.damaged += other.damaged
        self.invalid += other.invalid
        self.ages |= other.ages
        self.heartbeats += other.heartbeats
        self.invalid_because = self.invalid_because or other.invalid_because
        self.problems += [replace(each, place=place + each.place) for each in other.problems]
        del self.problems[_MAX_TALLIED_PROBLEMS:]
