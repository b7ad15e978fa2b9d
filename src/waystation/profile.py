"""What a profile implements and returns.

A profile is published in the `waystation.profiles` entry-point group as a function that takes the
device's config table, reads its own options from it, and returns a `Profile`. One that is
written in a file is published in `waystation.profile_files` under the file's suffix, as a function
that takes the file's path and the table.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Final

from msgspec import Struct, field

from waystation.model import Path, Precision, RecordType, Twin, Values
from waystation.times import MINUTE

# Stands for the receive time, which a profile does not know, as the time of a twin.
RECEIVED: Final = -(2**62)
# How long a counter identifies a message. Eight bits that tick every second come round in 256 s.
COUNTER_WINDOW: Final = 4 * MINUTE


# On the BLE path a frame's port is the company id of manufacturer data, or one of these plus a
# 16-bit UUID. What came over a connection's Nordic UART has no port.
BLE_SERVICE_DATA: Final = 0x1_0000
BLE_CHARACTERISTIC: Final = 0x2_0000


class Frame(Struct, gc=False):
    payload: bytes
    path: Path
    port: int | None = None
    received_at: int = 0  # by the network if it says so, and otherwise by the gateway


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
    # The device's clock when it sent the frame, which on a live path measures that clock.
    sent_time: int | None = None
    # What the device's clock lacked, if the frame itself shows that.
    skew: int | None = None


class Heartbeat(Struct, frozen=True, gc=False):
    time: int | None = None  # the device's clock
    is_data_too: bool = False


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
    # The profile gave up, as on a time-out, so this is no verdict on what it said before.
    gave_up: bool = False


class Profile(ABC):
    # Whether frames are binary, and so travel as base64 or hex where lines carry them.
    binary = True
    # How its frames are told apart in a file, and on a serial port that does not say otherwise.
    framing = "line"
    # Whether, on a serial port, its exact times are the present: those of a GNSS receiver.
    tells_time = False
    # How long each field stays current, and under "default" all others.
    stale_after: Mapping[str, int] = MappingProxyType({})

    @abstractmethod
    def decode(self, frame: Frame) -> Decoded:
        """The same frame always gives the same result. Bad input is a result, not an exception."""

    def heartbeat(self, frame: Frame) -> Heartbeat | None:
        """The heartbeat that a frame is. It is asked before the frame is queued, so be quick."""
        return None

    def sample(self, path: Path, time: int) -> Frame | None:
        """For simulators: a made-up frame with one reading, which depends only on the time."""
        return None


def decode_safely(profile: Profile, frame: Frame) -> Decoded:
    """A plug-in's fault costs only this frame. Its message might quote a position."""
    try:
        return profile.decode(frame)
    except Exception as error:
        problem = f"the profile failed on it with {type(error).__name__}"
        return Decoded(problems=[problem], gave_up=True)
