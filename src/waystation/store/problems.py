"""How many frames a gateway keeps that it could not use, and whose they are."""

from typing import Final, NamedTuple

from waystation.model import Device
from waystation.store.blocks import Blocks, Recipe
from waystation.store.gateway import GatewayStore

PROBLEMS: Final = Recipe(
    "problem_summaries",
    """remarks INDEXED BY remarks_with_problem CROSS JOIN events
        WHERE events.id = event AND problem IS NOT NULL""",
    "event",
    "events",
    {"origin": "origin"},
    {"count": ("sum", "1"), "last_event": ("max", "event")},
)


class BadFrames(NamedTuple):
    device: Device | None
    total: int
    latest: str  # what is wrong with it


def count(store: GatewayStore) -> int:
    ((total,),) = Blocks(store.connection, PROBLEMS).query("SELECT sum(count) FROM {parts}")
    return total or 0


def by_device(store: GatewayStore) -> list[BadFrames]:
    """A device has an entry for each sender that it goes by."""
    sql = """SELECT sender, total, problem FROM (
            SELECT body ->> 2 AS sender, sum(total) AS total, max(last) AS last FROM (
                SELECT origin, sum(count) AS total, max(last_event) AS last
                FROM {parts} GROUP BY origin
            ) CROSS JOIN origins ON origins.id = origin GROUP BY sender
        ) CROSS JOIN remarks ON event = last ORDER BY sender"""
    return [
        BadFrames(store.devices.find([sender]) if sender else None, total, problem)
        for sender, total, problem in Blocks(store.connection, PROBLEMS).query(sql)
    ]
