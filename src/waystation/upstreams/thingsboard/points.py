"""A record as ThingsBoard's data points, written so that the server stores what was read."""

import re
from collections import OrderedDict
from typing import Any, Final

from msgspec import Raw, Struct

from waystation.model import FLAG_NAMES, Record, Values
from waystation.upstreams.points import overwriting_facts

REMEMBERED_READINGS: Final = 10_000

_MAX_DECIMALS: Final = 16
# What the server would turn into a number, and what already looks like our guard against that.
_NUMERIC_TEXT: Final = re.compile(r"'*-?(?:\d+(?:\.\d+)?|\.\d+)")
_OUR_KEYS: Final = frozenset({"ingested_at", "read_at", "time_flags"})
_DERIVED: Final = "derived."


def protect(value: Any) -> Any:
    """The value in a form whose type the server leaves alone."""
    kind = type(value)
    if kind is float:
        if abs(value) < 1:
            return round(value, _MAX_DECIMALS)
        # With an exponent it would become an integer, or text.
        return value if abs(value) < 1e15 else Raw(f"{value:.1f}".encode())
    if (kind is str and _NUMERIC_TEXT.fullmatch(value)) or (kind is int and value >= 1 << 63):
        return f"'{value}"
    return value


def points(record: Record, ts: int) -> Values:
    values: Values = {"ingested_at": record.ingested_at}
    if ts != record.time:
        values["read_at"] = record.time
    if record.flags:
        flags = [name for bit, name in FLAG_NAMES.items() if record.flags & bit]
        values["time_flags"] = ",".join(flags)
    for name, value in record.values.items():
        if value is not None:
            is_taken = name.rstrip("_") in _OUR_KEYS or name.startswith(_DERIVED)
            values[f"{name}_" if is_taken else name] = protect(value)
    return values


def result_points(result: Record, now: int) -> Values:
    """No key ends with "_", as every key of a reading's does that starts like these."""
    facts = overwriting_facts(result, now)
    group = ".".join([result.type, *(facts.pop(n) for n in ("rule", "window") if n in facts)])
    for metric, statistics in facts.pop("metrics", {}).items():
        facts |= {f"{metric}.{name}": value for name, value in statistics.items()}
    return {
        f"{_DERIVED}{group}.{n}": protect(each) for n, each in facts.items() if each is not None
    }


class _Slot(Struct, gc=False):
    ingested_at: int
    names: tuple[str, ...]
    try_next: int


class Timeline:
    """The server keeps one value for each device, key and millisecond.

    So a reading that would overwrite another moves to the next free millisecond.
    """

    def __init__(self) -> None:
        self._slots: dict[tuple[int, int], _Slot] = {}  # by device and ts
        self._placed = OrderedDict[tuple[int, int], tuple[int, int]]()  # by record id and time

    def place(self, record: Record) -> int:
        assert record.time is not None
        if known := self._placed.get((record.id, record.time)):
            return known[1]
        if len(self._placed) == REMEMBERED_READINGS:
            # Both together, or a replayed record would make way for itself.
            self._slots.pop(self._placed.popitem(last=False)[1], None)
        ts, names = record.time, tuple(record.values)
        slot = self._slots.get((record.device, ts))
        if slot and slot.ingested_at == record.ingested_at and set(names).isdisjoint(slot.names):
            slot.names += names
        else:
            passed = []
            while slot is not None:
                passed.append(slot)
                ts = slot.try_next
                slot = self._slots.get((record.device, ts))
            for each in passed:
                each.try_next = ts + 1
            self._slots[record.device, ts] = _Slot(record.ingested_at, names, ts + 1)
        self._placed[record.id, record.time] = record.device, ts
        return ts
