"""The keys that every upstream has: what it gets, when, and at what cost."""

from collections.abc import Collection, Mapping
from typing import Final

from msgspec import Struct

from waystation.config.policies import read_selection
from waystation.config.table import Table, suggest
from waystation.derive.plan import WINDOWS, read_windows
from waystation.identity import Selection
from waystation.model import DATA_TYPES, INVALID, RESULT_KINDS, Device, Record, RecordType
from waystation.times import DAY, MINUTE, SECOND
from waystation.upstreams.budget import Limit
from waystation.upstreams.hours import Hours, read_hours
from waystation.upstreams.interface import Traits

_DEFAULT_CLOCK_WAIT: Final = 10 * MINUTE
_DEFAULT_STANDBY_AFTER: Final = 30 * MINUTE
_SMALLEST_BUDGET: Final = 20_000  # one TLS handshake takes a third of this
_PARTNERS: Final = (
    ("after", "standby_for", '"hq"'),
    ("timezone", "windows", '["06:00-07:00"]'),
    ("events_any_time", "windows", '["06:00-07:00"]'),
    ("month_starts_on", "monthly_budget", '"20MB"'),
)


class Rules(Struct, frozen=True):
    traits: Traits
    types: frozenset[RecordType] = frozenset(DATA_TYPES)
    devices: Selection | None = None
    projects: frozenset[str] | None = None
    limits: tuple[Limit, ...] = ()
    hours: Hours | None = None
    events_any_time: bool = False
    heartbeat: int | None = None
    clock_wait: int = 0
    standby_for: str | None = None
    standby_after: int = _DEFAULT_STANDBY_AFTER
    rollups: tuple[int, ...] = tuple(WINDOWS.values())
    in_order: bool = False  # nothing overtakes

    @property
    def takes_all(self) -> bool:
        """Of readings."""
        return self.traits.mirrors and self.devices is None and self.projects is None

    def wants(self, record: Record, device: Device) -> bool:
        """Of the records of its types."""
        # A result has a place of its own everywhere, in which it can be overwritten.
        can_retract = self.traits.revises or record.type in RESULT_KINDS
        is_retraction = can_retract and record.revised is not None
        if record.flags & INVALID and not (self.traits.mirrors or is_retraction):
            return False
        if record.type == "rollup" and (
            record.values["open"] or record.fingerprint not in self.rollups
        ):
            return False
        is_ours = self.projects is None or record.project in self.projects
        return is_ours and (self.devices is None or device in self.devices)


def read_rules(
    table: Table, traits: Traits, others: Mapping[str, Table], projects: Collection[str]
) -> Rules:
    """`others` are the other upstreams, and `projects` those that any device is assigned to."""
    for key, partner, example in _PARTNERS:
        if key in table and partner not in table:
            raise table.missing(partner, f"{example}, without which {key} means nothing")
    for key, is_used in ("heartbeat", traits.heartbeat), ("clock_wait", not traits.revises):
        if key in table and not is_used:
            raise table.fault(key, "is not used by this type of upstream", "Remove it.")
    heartbeat = table.duration("heartbeat", SECOND, DAY) or traits.heartbeat
    clock_wait = 0 if traits.revises else table.duration("clock_wait", 0, 7 * DAY)
    standby_for, after = table.choice("standby_for", others), table.duration("after", 0, 30 * DAY)
    if standby_for is not None and "standby_for" in others[standby_for]:
        raise table.fault("standby_for", "names a standby", "Name the upstream that is used first.")
    hours = read_hours(table)
    types = _read_names(table, "types", traits.types) or traits.types
    return Rules(
        traits,
        frozenset(kind for kind in traits.types if kind in types),
        read_selection(table),
        _read_names(table, "projects", projects),
        _read_limits(table),
        hours,
        table.flag("events_any_time"),
        heartbeat,
        _DEFAULT_CLOCK_WAIT if clock_wait is None else clock_wait,
        standby_for,
        _DEFAULT_STANDBY_AFTER if after is None else after,
        tuple(WINDOWS.values()) if (rollups := read_windows(table)) is None else rollups,
    )


def _read_names(table: Table, key: str, known: Collection[str]) -> frozenset[str] | None:
    names = table.array(key, str, f'["{next(iter(known), "north")}"]')
    if names == []:
        raise table.fault(key, "is empty, so nothing would be sent", "Name one, or remove it.")
    for name in names or ():
        if name not in known:
            raise table.fault(key, f"{name!r} is not known", suggest(name, known))
    return None if names is None else frozenset(names)


def _read_limits(table: Table) -> tuple[Limit, ...]:
    daily, monthly = (
        table.size(f"{each}_budget", _SMALLEST_BUDGET) for each in ("daily", "monthly")
    )
    limits = [] if daily is None else [Limit(daily)]
    if monthly is not None:
        limits.append(Limit(monthly, table.integer("month_starts_on", 1, 28) or 1))
    return tuple(limits)
