"""What a profile implements and returns.

A profile is published in the `waystation.profiles` entry-point group as a function that takes the
device's config table, reads its own options from it, and returns a `Profile`.
"""

from typing import Final, Protocol

from msgspec import Struct, field

from waystation.model import Path, Precision, RecordType, Twin, Values
from waystation.times import MINUTE

# Stands for the receive time, which a profile does not know, as the time of a twin.
RECEIVED: Final = -(2**62)
# How long a counter identifies a message. Eight bits that tick every second come round in 256 s.
COUNTER_WINDOW: Final = 4 * MINUTE


class Reading(Struct, gc=False):
    type: RecordType
    values: Values
    # As the device stated it. Without it the receive time is used, and the record says so.
    time: int | None = None
    # An exact time, from GNSS for instance. It does not replace `time` in the key.
    true_time: int | None = None
    # Why `time` is absent or before 2000 although the device stated one.
    bad_time: str | None = None
    # Tells apart readings of one type that share a time. See `waystation.model.digest`.
    fingerprint: int = 0
    # For a reading with no usable time: the message's own id, and how long before it may recur.
    message_id: str | None = None
    id_window: int = 0
    precision: Precision | None = None
    twins: tuple[Twin, ...] = ()


class Decoded(Struct, gc=False):
    """What one frame says. A frame may hold both good readings and damage."""

    readings: list[Reading] = field(default_factory=list)
    # What is wrong with the frame. These reach the log, so they quote no positions or secrets.
    problems: list[str] = field(default_factory=list)
    # Why a sound part of the frame makes no reading, such as an unknown port.
    notes: list[str] = field(default_factory=list)
    # Sound parts that are no readings, such as the answer to a command.
    facts: list[Values] = field(default_factory=list)
    # The bytes may hold keys, so no command prints them.
    secret: bool = False


class Profile(Protocol):
    @property
    def binary(self) -> bool:
        """Whether frames are binary, and so travel as base64 or hex where lines carry them."""

    def decode(self, payload: bytes, path: Path, port: int | None) -> Decoded:
        """Bad input is an ordinary result, not an exception."""
