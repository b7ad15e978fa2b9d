"""What adding, assigning and retiring do to a device's table. Each returns a new table."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from waystation import identity
from waystation.config.spelling import toml_moment
from waystation.config.table import Table
from waystation.errors import UserError
from waystation.naming.editing import Settings
from waystation.times import EARLIEST, LATEST, format_time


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
    """Like `assign`, for a list that may be out of date: it never undoes a retirement or a move.

    A first assignment with no start covers all that the device has read.
    """
    items, retired = _assignments(table), _moment(table, "retired")
    if known := _known(items, posting):
        later = [_start(each) for each in items if _start(each) > _start(known)]
        if posting.end is not None and posting.end > _start(known):
            end = min(filter(None, [posting.end, retired, *later]))
            if _start(known) < end != _end(known):
                known["until"] = toml_moment(end)
        return _with_assignments(table, items)
    start = posting.start if posting.start is not None else now if items else EARLIEST
    if retired is not None and start >= retired:
        fix = "To bring it back, use: waystation devices assign"
        raise UserError(f"It was retired at {format_time(retired)}. {fix}")
    table = assign(table, replace(posting, start=start), now)
    return table if retired is None else retire(table, retired)


def shortfall(table: Settings, posting: Posting, now: int) -> str | None:
    """What of the posting the table does not say, once that has been enrolled or assigned."""
    items, subject = _assignments(table), posting.entity or posting.project
    if (known := _known(items, posting)) is None:
        return f"keeps the earlier start of its time with {subject}. Change that in the config"
    if _end(known) < (posting.end or (now if posting.start is None else 0)):
        left = f"left {subject} at {format_time(_end(known))}, which stands"
        return f"{left}. To change that, use: waystation devices assign"
    return None


def retire(table: Settings, at: int) -> Settings:
    items, before = _assignments(table), _moment(table, "retired")
    for each in items:
        if _start(each) < at != _end(each) and (at < _end(each) or _end(each) == before):
            each["until"] = toml_moment(at)
    return _with_assignments(table, items) | {"retired": toml_moment(at)}


def _with_assignments(table: Settings, items: list[Settings]) -> Settings:
    return table if items == _assignments(table) else table | {"assignments": items}


def _known(items: list[Settings], posting: Posting) -> Settings | None:
    """The latest assignment that the posting is about."""
    alike = (
        each
        for each in items
        if each.get("entity") == posting.entity
        and posting.project in (None, each.get("project"))
        and posting.start in (None, _start(each))
    )
    return max(alike, key=_start, default=None)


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
