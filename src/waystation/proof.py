"""The test record with which `doctor` proves delivery.

It belongs to no device and has a type of its own, which nothing lists, counts or derives from.
"""

import secrets
from typing import Final

from waystation.model import Device
from waystation.profile import Decoded, Frame, Profile, Reading
from waystation.times import BEFORE_RELEASE
from waystation.transport import Arrival

SENDER: Final = "doctor:test record"
DEVICE: Final = Device(0, "0" * 10, "test record")  # it is in no store
# All share it, so the key index finds them at once. When one was made is its `ingested_at`.
KEY_TIME: Final = BEFORE_RELEASE


def new_test() -> Arrival:
    """Its payload is the test's id, in hex. It starts with a letter, lest it pass for a number."""
    return Arrival("file", SENDER, f"c{secrets.token_hex(5)}".encode())


class ProofProfile(Profile):
    def decode(self, frame: Frame) -> Decoded:
        name = frame.payload.decode()
        return Decoded([Reading("check", {"test": name}, KEY_TIME, fingerprint=int(name, 16))])
