"""How far an upstream has come.

Valuable records go out of turn, so progress is a set of places for each lane. Events, alarms and
changes of liveness are one lane, all other records are another, and each replay is one more.
"""

from collections.abc import Sequence
from typing import Final, TypeAlias

from msgspec import Struct, field
from msgspec.structs import replace

from waystation.errors import UserError
from waystation.model import Record
from waystation.spans import Spans

URGENT: Final = 0
ORDINARY: Final = 1
MAX_RUNS: Final = 4096
MAX_REPLAYS: Final = 16
_MAX_FORKS: Final = 16
_MAX_OPEN_ALARMS: Final = 10_000
MAX_TESTS: Final = 4  # of test records, only the latest are sent


Stretches: TypeAlias = list[tuple[int, Spans]]  # each of one lane


class Replay(Struct, frozen=True):
    """An operator's wish to have records sent again: a range of times, or those set aside."""

    times: tuple[int, int] | None  # the first moment, and the first that is left out
    last: int = 0  # the end of the change sequence when it was asked for


class Spent(Struct, frozen=True):
    period: int  # when it began
    count: int
    at: int  # the latest time that the budget knew


class Confirmation(Struct, frozen=True):
    """The far side's answer to a test record."""

    test: str
    after: int  # milliseconds since it was ingested
    refusal: str | None
    clock_lag: int | None  # of ours behind the far side's


class Progress(Struct, frozen=True):
    mirrors: bool = True  # whether a change of deliveries alone moves a record's place
    done: dict[int, Spans] = field(default_factory=lambda: {URGENT: Spans(), ORDINARY: Spans()})
    replays: dict[int, Replay] = {}  # by lane
    last_lane: int = ORDINARY
    pages: int = 0  # answered by the far side
    # Each time that it had more pages than we knew of: that many, and how far we then were. Our
    # store may have been restored, so up to then its places may not be ours.
    forks: list[tuple[int, int]] = []
    delivered_at: int | None = None
    open_alarms: list[int] = []  # the ids of those that it has heard of
    spent: dict[str, Spent] = {}  # bytes, by budget
    # The rank and stretches of each page that, if it is sent again, must be the same.
    kept: list[tuple[int, Stretches]] = []
    confirmations: list[Confirmation] = []

    @property
    def through(self) -> int:
        """Every change up to this one is acknowledged, filtered or set aside."""
        return min(self.done[URGENT].unbroken, self.done[ORDINARY].unbroken)

    def covering(self, stretches: Stretches) -> "Progress":
        done = dict(self.done)
        for lane, spans in stretches:
            if lane in done:
                done[lane] |= spans
        replays = {n: each for n, each in self.replays.items() if done[n].unbroken < each.last}
        done = {lane: done[lane] for lane in (URGENT, ORDINARY, *replays)}
        return replace(self, done=done, replays=replays)

    def bounded(self) -> "Progress":
        """Past the bound, the smallest runs are forgotten, and so will be sent once more."""
        done = dict(self.done)
        for lane, spans in done.items():
            if len(spans) > MAX_RUNS:
                runs = sorted(list(spans)[1:-1], key=lambda run: run[1] - run[0])
                done[lane] = spans - runs[: len(runs) - MAX_RUNS * 3 // 4]
        return replace(self, done=done)

    def hearing_of(self, records: Sequence[Record]) -> "Progress":
        if self.mirrors or not (alarms := {r.id: r for r in records if r.type == "alarm"}):
            return self
        still_open = [
            n for n, each in alarms.items() if each.values["end"] is None and not each.flags
        ]
        known = [number for number in self.open_alarms if number not in alarms] + still_open
        return replace(self, open_alarms=known[-_MAX_OPEN_ALARMS:])

    def confirming(self, answer: Confirmation) -> "Progress":
        return replace(self, confirmations=[*self.confirmations, answer][-MAX_TESTS:])

    def rewound(self, through: int) -> "Progress":
        lanes = {lane: self.done[lane].within(0, through) for lane in (URGENT, ORDINARY)}
        return replace(self, done=self.done | lanes)

    def in_step_with(self, pages: int, through: int) -> "Progress":
        """With a far side that says what it holds."""
        if pages < self.pages:
            through = min([through, *(ours for count, ours in self.forks if count >= pages)])
            forks = [(min(count, pages), ours) for count, ours in self.forks]
            return replace(self.rewound(through), pages=pages, forks=forks)
        forks = [*self.forks, (pages, self.through)]
        if len(forks) > _MAX_FORKS:
            forks[:2] = [(forks[1][0], min(forks[0][1], forks[1][1]))]
        return replace(self, pages=pages, forks=forks)

    def replaying(self, replay: Replay) -> "Progress":
        if len(self.replays) >= MAX_REPLAYS:
            raise UserError(f"{MAX_REPLAYS} replays are under way. Wait until one has ended.")
        lane = self.last_lane + 1
        done, replays = self.done | {lane: Spans()}, self.replays | {lane: replay}
        return replace(self, done=done, replays=replays, last_lane=lane).covering([])
