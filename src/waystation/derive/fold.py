"""What gaps, tracks and alarms have in common: each is a fold over one device's records in time.

A fold's state is saved now and then. After late data it runs again from the checkpoint before, and
stops at the first later one whose state it reproduces. So a state must be small, must follow from
the records alone, and should hold nothing that it does not need.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec import Struct, field

from waystation.derive.forms import Result
from waystation.model import Device, RecordType
from waystation.times import LATEST

if TYPE_CHECKING:
    from waystation.store.base import Store
    from waystation.store.timeline import Timeline

S = TypeVar("S", bound=Struct)


class Subject(Struct):
    """The device whose results are being worked out, within a transaction."""

    store: "Store"
    device: Device
    timeline: "Timeline"
    now: int


class Ending(Struct):
    results: list[Result] = field(default_factory=list)
    changes_at: int | None = None  # when these change even if no record comes


class Fold(ABC, Generic[S]):
    state_type: type[S]  # made without arguments at the start
    reads: tuple[RecordType, ...]  # types of readings, or only "liveness"
    kinds: tuple[RecordType, ...]  # that it makes
    fingerprint = 0  # sets its results apart from those of other folds of its kinds
    signature: int  # changes with any setting that could change a result

    def read(
        self, timeline: "Timeline", after: int, through: int, limit: int
    ) -> tuple[list[int], Sequence[Any]]:
        """Times, and what `feed` takes for them. By default those are valid records."""
        records = timeline.records(self.reads, after, through, limit)
        return [record.time or 0 for record in records], records

    def reach(self, subject: Subject) -> int:
        """Later records are left until their time has come."""
        return LATEST

    @abstractmethod
    def feed(self, state: S, items: Sequence[Any]) -> list[Result]:
        """Change the state, and return the results that are now final.

        Neither may depend on how the items are cut into calls.
        """

    @abstractmethod
    def settled(self, state: S) -> int | None:
        """Results that start before this are final and returned. All others are yet to come."""

    @abstractmethod
    def finish(self, state: S, now: int) -> Ending:
        """What is still to come, if no further record is. It may spoil the state."""

    def review(
        self, subject: Subject, stored: list[Result], fresh: list[Result], *, is_latest: bool
    ) -> None:
        """Add to results what does not follow from the items, before they replace the stored.

        `is_latest` says that they reach to the device's last record.
        """
