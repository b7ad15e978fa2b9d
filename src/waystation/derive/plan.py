"""What is to be derived, as a gateway's or a receiver's config says it."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Final

from msgspec import Struct

from waystation.config.files import ConfigFile
from waystation.config.policies import Policy
from waystation.config.table import Table, suggest
from waystation.model import Device, RecordType, digest
from waystation.times import DAY, HOUR, MINUTE

if TYPE_CHECKING:
    from waystation.derive.alarms import Alarms
    from waystation.derive.fold import Fold
    from waystation.derive.tracks import TrackRules

DERIVE_TABLES: Final = ("derive", "alarms", "notify")
WINDOWS: Final = {"1m": MINUTE, "1h": HOUR, "1d": DAY}


class Lane(IntEnum):
    """Each follows the store's changes by itself, so that no alarm waits for history."""

    ALARMS = 0
    HISTORY = 1


class Plan(Struct):
    has_history: bool = False  # gaps, with which rollups and tracks come
    windows: tuple[int, ...] = ()
    tracks: "TrackRules | None" = None
    alarms: "Alarms | None" = None
    policy: Callable[[Device], Policy] = lambda _: Policy()
    intervals: int = 0  # a digest of all that the policies say of them

    @property
    def lanes(self) -> list[Lane]:
        return [lane for lane in Lane if (self.has_history if lane else self.alarms)]

    @property
    def kinds(self) -> set[RecordType]:
        wanted: dict[RecordType, object] = {"gap": self.has_history, "rollup": self.windows}
        wanted |= {"trip": self.tracks, "idle": self.tracks, "alarm": self.alarms}
        return {kind for kind, is_wanted in wanted.items() if is_wanted}

    def signature(self, lane: Lane) -> int:
        if lane == Lane.ALARMS:
            return self.alarms.signature if self.alarms else 0
        return digest(self.windows, self.tracks, self.intervals) if self.has_history else 0

    def folds(self, lane: Lane, device: Device) -> "Sequence[Fold[Any]]":
        if lane == Lane.ALARMS:
            return self.alarms.folds(device) if self.alarms else ()
        from waystation.derive.gaps import Gaps

        policy = self.policy(device)
        tracks = [self.tracks.fold(policy.fix_interval)] if self.tracks else []
        return [Gaps(policy.report_interval), *tracks]


def read_plan(
    file: ConfigFile, policies: dict[Any, Policy], policy: Callable[[Device], Policy], links: bool
) -> Plan:
    """What is not configured is not imported."""
    timed = [(n, p.report_interval, p.fix_interval) for n, p in policies.items()]
    plan = Plan(policy=policy, intervals=digest([each for each in timed if any(each[1:])]))
    with file.section():
        table = file.root.table("derive")
        plan.has_history, plan.windows = "derive" in file.root, read_windows(table) or ()
        if table.flag("tracks"):
            from waystation.derive import tracks

            plan.tracks = tracks.read_rules(table)
        table.finish(" It may need tracks = true.")
    if any([*file.tables("alarms"), *file.tables("notify")]):
        from waystation.derive import alarms

        plan.alarms = alarms.read(file, policy, links=links)
    return plan


def read_windows(table: Table) -> tuple[int, ...] | None:
    names = table.array("rollups", str, '["1m", "1h", "1d"]')
    for name in names or ():
        if name not in WINDOWS:
            raise table.fault("rollups", f"{name!r} is not known", suggest(name, WINDOWS))
    return None if names is None else tuple(sorted({WINDOWS[name] for name in names}))
