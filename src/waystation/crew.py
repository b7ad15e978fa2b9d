"""The parts of a daemon, each of which can be stopped without the others."""

from collections.abc import Mapping
from typing import Final

import trio
from msgspec import Struct, field

from waystation.supervisor import Actor, Health, Roster, supervise

# The longest waits between attempts. A deaf source loses readings; a waiting upstream does not.
LOCAL_RETRY: Final = 4.0
UPSTREAM_RETRY: Final = 60.0


class Changes(Struct):
    """What a reload did, by the names of parts."""

    started: list[str]
    changed: list[str]
    stopped: list[str]

    def __str__(self) -> str:
        lists = ("started", self.started), ("renewed", self.changed), ("stopped", self.stopped)
        said = [f"{verb} {', '.join(names)}" for verb, names in lists if names]
        return "; ".join(said) or "nothing has changed"


def compare(old: Mapping[str, object], new: Mapping[str, object]) -> Changes:
    """Of two configs' signatures."""
    return Changes(
        [name for name in new if name not in old],
        [name for name in new if name in old and new[name] != old[name]],
        [name for name in old if name not in new],
    )


class _Member(Struct):
    health: Health
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    has_ended: trio.Event = field(default_factory=trio.Event)


class Crew:
    def __init__(self, nursery: trio.Nursery, roster: Roster) -> None:
        self._nursery, self._roster = nursery, roster
        self._parts: dict[str, list[_Member]] = {}

    def start(self, name: str, run: Actor, retry: float = LOCAL_RETRY, part: str = "") -> None:
        """Unless it belongs to a `part`, it is one of that name."""
        self._enlist(part or name, run, self._roster[name], retry)

    def assist(self, part: str, run: Actor) -> None:
        """Like `start`, for an actor that `status` does not show."""
        self._enlist(part, run, Health(part), UPSTREAM_RETRY)

    async def stop(self, *parts: str) -> None:
        """Return once their ports and links are free."""
        members = [each for part in parts for each in self._parts.pop(part, ())]
        for member in members:
            member.scope.cancel()
        for member in members:
            await member.has_ended.wait()
            member.health.stopped()
            if self._roster.get(member.health.name) is member.health:
                del self._roster[member.health.name]

    def _enlist(self, part: str, run: Actor, health: Health, retry: float) -> None:
        self._parts.setdefault(part, []).append(member := _Member(health))
        self._nursery.start_soon(_serve, member, run, retry)


async def _serve(member: _Member, run: Actor, retry: float) -> None:
    try:
        with member.scope:
            await supervise(run, member.health, retry)
    finally:
        member.has_ended.set()
