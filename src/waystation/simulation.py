"""What a simulator implements: the far side of one type of source, on its real protocol.

A simulator is published in the `waystation.simulators` entry-point group, under its source's type,
as a function that takes the built source and a `DeviceInfo` and returns a `Simulator`. It raises
`UserError` if it cannot play that device.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeAlias

from waystation.model import Path
from waystation.profile import Frame

# Plays frames as fast as the link allows. It returns when the protocol says that they were taken.
Send: TypeAlias = Callable[[list[Frame]], Awaitable[None]]


class Simulator(Protocol):
    @property
    def path(self) -> Path:
        """The path for which the device's profile should make its sample frames."""

    def play(self) -> AbstractAsyncContextManager[Send]:
        """The device is there for as long as the block lasts. Failures raise `LinkError`."""
