"""What a transport implements and hands over.

A source is published in the `waystation.sources` entry-point group as a function that takes its
config table and a `SourceContext`, reads its own keys from the table, and returns a `Source`.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Final, Protocol

from msgspec import Struct

from waystation.model import Path
from waystation.profile import Profile

if TYPE_CHECKING:
    from waystation.supervisor import Health

MAX_PAYLOAD: Final = 1024 * 1024


class Arrival(Struct, gc=False):
    path: Path
    sender: str | None  # see `waystation.identity`
    payload: bytes
    # Why the transport could make no frame of these bytes. They are kept, and not decoded.
    problem: str | None = None
    # A broker's number for the message, and whether it says that it has sent it before.
    packet_id: int | None = None
    resent: bool = False
    # It was held for late subscribers, so its arrival says nothing about when it was read.
    retained: bool = False
    port: int | None = None
    path_time: int | None = None
    link: dict[str, Any] | None = None  # facts such as signal strength, kept for `trace`
    # The path's own id for the message, and how long before it may stand for another.
    message_id: str | None = None
    id_window: int = 0


class Receipt(Protocol):
    @property
    def is_committed(self) -> bool: ...

    async def committed(self) -> object:
        """Return once the arrivals are on disk. Acknowledge nothing before that."""


class Inlet(Protocol):
    """A source's way into the store."""

    async def submit(self, arrivals: list[Arrival], *, hurry: bool = False) -> Receipt:
        """Stamp and queue arrivals, waiting while the queue is full.

        `hurry` says that the sender can send no more until these are acknowledged.
        """

    async def forget_packet_ids(self) -> None:
        """Note on disk that the broker has begun numbering its messages afresh."""


class SourceContext(Struct):
    gateway_id: str
    name: str
    # The configured devices, each with its profile if it names one.
    devices: Mapping[str, Profile | None]


class Source(Protocol):
    @property
    def default_profile(self) -> str | None:
        """For devices that name none, unless the source's config does."""

    async def run(self, inlet: Inlet, health: "Health") -> None:
        """Collect until the link fails, then raise `LinkError`. It is called again."""
