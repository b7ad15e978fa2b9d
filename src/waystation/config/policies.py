"""What gateway and receiver configs share: rules for time, and what is said of each device."""

from itertools import pairwise

from msgspec import Struct, field
from msgspec.structs import replace

from waystation.config.files import read_name
from waystation.config.table import Table
from waystation.identity import Selection
from waystation.times import DAY, EARLIEST, HOUR, LATEST, MINUTE, SECOND, format_time


class TimeRules(Struct):
    future_tolerance: int = HOUR
    oldest_accepted: int | None = None


class Assignment(Struct, frozen=True):
    project: str | None
    entity: str | None
    start: int
    end: int  # the first moment that it no longer covers


class Policy(Struct):
    assignments: list[Assignment] = field(default_factory=list)
    # By field, and under "default" for all others.
    stale_after: dict[str, int] = field(default_factory=dict)
    # Between any two readings, and two positions. Unset, each is learnt from its neighbours.
    report_interval: int | None = None
    fix_interval: int | None = None
    # Its assignments end here. Nothing watches it, whatever the gateway's clock says.
    retired: int | None = None


def read_time_rules(table: Table) -> TimeRules:
    return TimeRules(
        table.duration("future_tolerance", MINUTE, DAY) or HOUR, table.duration("oldest_accepted")
    )


def read_selection(table: Table) -> Selection | None:
    patterns = table.array("devices", str, '["weather", "collar-*", "dev_eui:0011223344556677"]')
    if patterns == []:
        raise table.fault("devices", "is empty, so it allows none", "Name one, or remove it.")
    return None if patterns is None else Selection(patterns)


def read_policy(table: Table) -> Policy:
    assignments = sorted(map(_read_assignment, table.table_array("assignments")), key=_start)
    for earlier, later in pairwise(assignments):
        if later.start < earlier.end:
            moment = format_time(later.start) if later.start > EARLIEST else "the start"
            fix = "Give the earlier one an until that is no later than the next one's from."
            raise table.fault("assignments", f"two of them overlap from {moment}", fix)
    intervals = (table.duration(key, 1, 366 * DAY) for key in ("report_interval", "fix_interval"))
    policy = Policy(assignments, _read_budgets(table), *intervals)
    if (retired := table.moment("retired")) is not None:
        begun = (each for each in assignments if each.start < retired)
        policy.assignments = [replace(each, end=min(each.end, retired)) for each in begun]
        policy.retired = retired
    return policy


def _start(assignment: Assignment) -> int:
    return assignment.start


def _read_assignment(table: Table) -> Assignment:
    project, entity = read_name(table, "project"), read_name(table, "entity")
    start, end = table.moment("from"), table.moment("until")
    table.finish()
    if project is None and entity is None:
        raise table.missing("entity", '"rhino-14"')
    if start is not None and end is not None and end <= start:
        raise table.fault("until", "is not after from", "Correct one of them.")
    return Assignment(project, entity, EARLIEST if start is None else start, end or LATEST + 1)


def _read_budgets(table: Table) -> dict[str, int]:
    if not table.is_table("stale_after"):
        budget = table.duration("stale_after", SECOND)
        return {} if budget is None else {"default": budget}
    budgets = table.table("stale_after")
    return {name: budgets.duration(name, SECOND) or 0 for name in budgets.unread()}
