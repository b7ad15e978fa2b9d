"""What a gateway's store remembers for the sake of a salvage, and about one."""

from typing import Any, Final

import msgspec
from msgspec import Struct, field

from waystation.store.memory import SourceMemory
from waystation.store.progress import Progress

_SUSPECT: Final = "suspect frames"


class Owner(Struct):
    """For a salvage that has no config, or has lost the store's id."""

    gateway: str
    site: str
    store: str


class Report(Struct):
    cause: str
    saved: int = 0  # records
    lost: int = 0
    lost_is_estimate: bool = False
    frames: int = 0
    left_behind: int = 0  # records that wait for room
    left_out: int = 0  # of those, the ones that no upstream needed
    damaged_tables: list[str] = field(default_factory=list)


class Salvage(Struct):
    """How far one has come."""

    wreck: str  # the damaged store, relative to the data folder
    report: Report
    last_place: int
    last_event: int
    last_ids: dict[str, int]  # of the dictionaries and devices. Higher ones are not the old ones.
    has_own_id: bool
    pages_done: dict[str, int] = field(default_factory=dict)
    # The frames around lost records, as ranges of ids, and the frame of the latest record read.
    suspect: list[tuple[int, int]] = field(default_factory=list)
    frame_above: int = 0
    is_in_gap: bool = False
    gaps: int = 0
    records_read: int = 0
    progress: dict[str, Progress] = field(default_factory=dict)  # once the rest is postponed


FORMS: Final[dict[str, Any]] = {  # of what it keeps, by key
    "owner": Owner,
    "salvages": list[Salvage],
    "postponed": list[Salvage],
    "salvaged": Report,
    _SUSPECT: list[tuple[int, int]],
}


class Salvaging:
    def __init__(self, memory: SourceMemory) -> None:
        self._memory = memory
        # Up to this place, records may be missing that are yet to come back.
        self.through = max((each.last_place for each in self.pending), default=0)

    @property
    def owner(self) -> Owner | None:
        owner: Owner | None = msgspec.convert(self._memory.get("owner"), Owner | None)
        return owner

    def note_owner(self, owner: Owner) -> None:
        if owner != self.owner:
            self._memory.set("owner", owner)

    @property
    def pending(self) -> list[Salvage]:
        """There are several if a store was damaged while it was being filled."""
        return msgspec.convert(self._memory.get("salvages") or [], list[Salvage])

    def save_pending(self, salvages: list[Salvage]) -> None:
        self._memory.set("salvages", salvages or None)
        self.through = max((each.last_place for each in salvages), default=0)

    @property
    def postponed(self) -> list[Salvage]:
        return msgspec.convert(self._memory.get("postponed") or [], list[Salvage])

    def save_postponed(self, salvages: list[Salvage]) -> None:
        self._memory.set("postponed", salvages or None)

    @property
    def report(self) -> Report | None:
        """Of the latest that has ended."""
        report: Report | None = msgspec.convert(self._memory.get("salvaged"), Report | None)
        return report

    def save_report(self, report: Report) -> None:
        self._memory.set("salvaged", report)

    @property
    def suspect_frames(self) -> list[tuple[int, int]]:
        """Ranges of ids. Decoding them again may bring lost records back."""
        return msgspec.convert(self._memory.get(_SUSPECT) or [], list[tuple[int, int]])

    def save_suspect_frames(self, ranges: list[tuple[int, int]]) -> None:
        self._memory.set(_SUSPECT, ranges or None)
