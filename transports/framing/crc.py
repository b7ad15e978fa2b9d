"""The checksums that end binary frames."""

import binascii
from collections.abc import Callable
from typing import Final, Literal, TypeAlias

from msgspec import Struct

ByteOrder: TypeAlias = Literal["big", "little"]


def _shifted_out(value: int) -> int:
    for _ in range(8):
        value = value >> 1 ^ (0xA001 if value & 1 else 0)
    return value


_TABLE: Final = [_shifted_out(byte) for byte in range(256)]


def crc16(data: bytes, start: int = 0xFFFF) -> int:
    """Modbus's, or with a start of 0, SDI-12's."""
    value = start
    for byte in data:
        value = value >> 8 ^ _TABLE[(value ^ byte) & 0xFF]
    return value


class Crc(Struct, frozen=True):
    compute: Callable[[bytes], int]
    size: int
    order: ByteOrder

    def of(self, data: bytes) -> bytes:
        return self.compute(data).to_bytes(self.size, self.order)


NO_CRC: Final = Crc(lambda _: 0, 0, "big")
CRCS: Final = {
    "crc16-modbus": Crc(crc16, 2, "little"),
    "crc16-ccitt-false": Crc(lambda data: binascii.crc_hqx(data, 0xFFFF), 2, "big"),
    "crc16-xmodem": Crc(lambda data: binascii.crc_hqx(data, 0), 2, "big"),
    "crc32": Crc(binascii.crc32, 4, "little"),
}
