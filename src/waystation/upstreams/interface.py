"""What an upstream implements.

An upstream is published in the `waystation.upstreams` entry-point group as a function that takes
its config table, reads its own keys from it, and returns an `Upstream`.
"""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from msgspec import Struct

from waystation.model import Device, Record


class Sender(Struct, frozen=True):
    gateway: str
    site: str
    store: str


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

    async def acknowledgement(self) -> int:
        """The `through` of the oldest page not yet acknowledged, once the far side has it safe."""


class Upstream(Protocol):
    @property
    def address(self) -> str: ...

    def connect(self, sender: Sender) -> AbstractAsyncContextManager[Link]: ...
