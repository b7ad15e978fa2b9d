"""Where notices go. Each module here has `build(table) -> Channel`."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeAlias

from msgspec import Struct

from waystation.config.table import Table
from waystation.errors import LinkError
from waystation.times import MINUTE, SECOND


class Letter(Struct, frozen=True):
    """A notice as it is sent. It is the same each time."""

    id: str
    facts: dict[str, Any]
    body: bytes  # the facts as JSON


class Refusal(Struct, frozen=True):
    """The far side answered, and has not taken the notice."""

    error: LinkError
    is_of_content: bool = False  # so it may well take the next


# Raises `LinkError` if it is not known whether the notice arrived.
Send: TypeAlias = Callable[[Letter], Awaitable[Refusal | None]]


class Channel(ABC):
    def __init__(self, table: Table) -> None:
        self.timeout = table.duration("timeout", SECOND // 10, 10 * MINUTE) or 30 * SECOND

    @abstractmethod
    def connect(self, now: Callable[[], int]) -> AbstractAsyncContextManager[Send]:
        """Entered once the far side is reached."""
