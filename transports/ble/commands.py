"""All that the gateway may write to any BLE device.

One OpenCollar command releases the collar from its animal, and another erases its log.
"""

import re
from typing import Final

READ_LOG: Final = bytes.fromhex("20 bb 01 00")
COUNT_RECORDS: Final = bytes.fromhex("20 b3 00")
_UNLOCK: Final = re.compile(rb"\x20\xc2\x10[\x00-\x09]{4}\x00{12}")


class ForbiddenWriteError(Exception):
    """A fault in the gateway. It does not quote the bytes, which might hold a PIN."""


def unlock(pin: str) -> bytes:
    return bytes.fromhex("20 c2 10") + bytes(map(int, pin)) + bytes(12)


def check(data: bytes) -> None:
    if data not in (READ_LOG, COUNT_RECORDS) and not _UNLOCK.fullmatch(data):
        raise ForbiddenWriteError("this command is not on the allow-list")
