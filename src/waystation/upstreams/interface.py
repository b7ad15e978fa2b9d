"""What an upstream implements.

An upstream is published in the `waystation.upstreams` entry-point group as a function that takes
its config table, reads its own keys from it, and returns an `Upstream`.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Annotated, Protocol

from msgspec import Meta, Struct, field

from waystation.model import Device, Record
from waystation.packing import Label, Natural
from waystation.times import EARLIEST, LATEST

if TYPE_CHECKING:
    from waystation.timekeeping.keeper import Keeper

Moment = Annotated[int, Meta(ge=EARLIEST, le=LATEST)]


class Pulse(Struct, omit_defaults=True):
    """The gateway's own heartbeat."""

    time: Moment
    clock: Label | None  # what vouches for it
    backlog: Natural  # changes that wait for this upstream
    backlog_since: Moment | None
    undecodable: Natural
    dropped: Natural  # from the inbox
    disk_free_mb: Natural = 0
    failing: Annotated[dict[str, Label], Meta(max_length=1000)] = field(default_factory=dict)
    interval: Natural = 0

    @property
    def backlog_age(self) -> int:
        return self.time - (self.backlog_since or self.time)


class Sender(Struct, frozen=True):
    gateway: str
    site: str
    store: str
    keeper: "Keeper"  # of our clock, for which the far side may vouch
    pulse: Callable[[int], Awaitable[Pulse]]  # given how far the far side has our changes


class Page(Struct):
    """A stretch of the store's change sequence."""

    records: list[Record]
    devices: dict[int, Device]
    through: int


class Link(Protocol):
    """One connection. It raises `LinkError` when it fails."""

    @property
    def received(self) -> int | None:
        """How far the far side has this store's changes, if it can tell."""

    async def send(self, page: Page) -> None: ...

    async def send_pulse(self, pulse: Pulse) -> None: ...

    async def acknowledgement(self) -> int:
        """The `through` of the oldest page not yet acknowledged, once the far side has it safe."""


class Upstream(Protocol):
    @property
    def address(self) -> str: ...

    @property
    def heartbeat(self) -> int | None:
        """How often it wants our own heartbeat, if at all."""

    def connect(self, sender: Sender) -> AbstractAsyncContextManager[Link]: ...
