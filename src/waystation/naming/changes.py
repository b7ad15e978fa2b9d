"""What adding, assigning and retiring do to a device's table. Each returns a new table."""

from typing import Any

from msgspec import Struct

from waystation import identity
from waystation.config.spelling import toml_moment
from waystation.config.table import Table
from waystation.errors import UserError
from waystation.naming.editing import Settings
from waystation.times import EARLIEST, LATEST


class Posting(Struct):
    """An assignment as it is asked for."""

    project: str | None
    entity: str | None
    start: int | None = None
    end: int | None = None


def describe(table: Settings, settings: Settings) -> Settings:
    """An id that is only spelt another way is left alone."""
    news = {key: value for key, value in settings.items() if not _is_same(key, value, table)}
    return table | news


def assign(table: Settings, posting: Posting, now: int) -> Settings:
    """With no start it begins now. With no project it keeps that of the one before it."""
    start = now if posting.start is None else posting.start
    if posting.end is not None and posting.end <= start:
        raise UserError("The assignment would end before it begins. Correct from or until.")
    if (retired := _moment(table, "retired")) is not None and start >= retired:
        table = retire(table, retired)  # so that what it ended or cancelled stays so
        table = _with_assignments(table, [a for a in _assignments(table) if _start(a) < retired])
        del table["retired"]
    items = _assignments(table)
    latest = max((each for each in items if _start(each) <= start), key=_start, default={})
    current = latest if start < _end(latest) else None
    project = posting.project or latest.get("project")
    who = {key: name for key, name in (("project", project), ("entity", posting.entity)) if name}
    if current and who == {key: current[key] for key in ("project", "entity") if key in current}:
        new = current
    elif current and _start(current) == start:  # a correction
        current.pop("entity", None)
        current |= who
        new = current
    else:
        if current:
            current["until"] = toml_moment(start)
        items.append(new := who | ({"from": toml_moment(start)} if start > EARLIEST else {}))
        if later := [_start(each) for each in items if _start(each) > start]:
            new["until"] = toml_moment(min(later))
    if posting.end not in (None, _end(new)):
        new["until"] = toml_moment(posting.end or 0)
    return _with_assignments(table, items)


def enrol(table: Settings, posting: Posting, now: int) -> Settings:
    """Like `assign`, but a first assignment with no start covers all that the device has read."""
    if posting.start is None and not table.get("assignments"):
        posting = Posting(posting.project, posting.entity, EARLIEST, posting.end)
    elif posting.start is None and _is_known(table, posting):
        return table
    return assign(table, posting, now)


def retire(table: Settings, at: int) -> Settings:
    items, before = _assignments(table), _moment(table, "retired")
    for each in items:
        if _start(each) < at != _end(each) and (at < _end(each) or _end(each) == before):
            each["until"] = toml_moment(at)
    return _with_assignments(table, items) | {"retired": toml_moment(at)}


def _with_assignments(table: Settings, items: list[Settings]) -> Settings:
    return table if items == _assignments(table) else table | {"assignments": items}


def _is_known(table: Settings, posting: Posting) -> bool:
    """So that a list can be imported again after a device has moved on or been retired."""
    return any(
        each.get("entity") == posting.entity
        and posting.project in (None, each.get("project"))
        and posting.end in (None, _end(each))
        for each in _assignments(table)
    )


def _is_same(key: str, value: Any, table: Settings) -> bool:
    if key in identity.HARDWARE and isinstance(value, str) and key in table:
        return identity.hardware_id(key, value) == identity.hardware_id(key, str(table[key]))
    return bool(value == table.get(key))


def _assignments(table: Settings) -> list[Settings]:
    return [dict(each) for each in Table(table).array("assignments", dict, "[{ ... }]") or ()]


def _moment(table: Settings, key: str) -> int | None:
    return Table(table).moment(key)


def _start(item: Settings) -> int:
    start = _moment(item, "from")
    return EARLIEST if start is None else start


def _end(item: Settings) -> int:
    return _moment(item, "until") or LATEST + 1
