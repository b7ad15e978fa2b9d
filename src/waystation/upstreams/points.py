"""For servers that know a reading only by its device and time, and keep numbers as doubles."""

from waystation.model import Record, Values
from waystation.views.results import facts_of


def fine_time(record: Record, per_millisecond: int) -> int:
    """Its time in a finer unit, whose extra digits keep the records of one millisecond apart.

    They come from its id, which no revision changes and which differs between neighbours, where a
    hash would sooner or later collide. A record that its time alone identifies needs none.
    """
    assert record.time is not None, "only valid records are sent"
    is_alone = not record.fingerprint and record.time == record.key_time
    return record.time * per_millisecond + (
        0 if is_alone else 1 + record.id % (per_millisecond - 1)
    )


def overwriting_facts(result: Record, now: int) -> Values:
    """Of a derived result, for a server that deletes nothing and keeps what it is not given.

    So 0 stands for no time, and a retraction empties whatever a chart might add up.
    """
    facts = facts_of(result, now)
    del facts["start"]
    facts |= {name: 0 for name in facts if facts[name] is None and name != "value"}
    if facts["retracted"]:
        facts |= {name: 0 for name in facts if name.endswith(("_s", "_m"))}
        if "ongoing" in facts:
            facts["ongoing"] = False
        for statistics in facts.get("metrics", {}).values():
            statistics["count"] = 0
    return facts


def is_rounded_by_float(value: object) -> bool:
    return type(value) is int and abs(value) > 2**53
