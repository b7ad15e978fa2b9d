"""An SDI-12 data response: an address, signed values and perhaps a CRC."""

import re
from typing import Final

from msgspec import Struct

from waystation.transports.framing.crc import crc16

_VALUE: Final = re.compile(rb"[+-](?:\d{1,12}(?:\.\d{0,12})?|\.\d{1,12})")
_RESPONSE: Final = re.compile(rb"([0-9A-Za-z])((?:%s)*)([\x40-\x7f]{3})?" % _VALUE.pattern)


class Response(Struct):
    address: bytes
    values: list[int | float]
    has_crc: bool


def crc_of(text: bytes) -> bytes:
    crc = crc16(text, start=0)
    return bytes(0x40 | crc >> shift & 0x3F for shift in (12, 6, 0))


def parse(line: bytes) -> Response:
    """Raises ValueError with the fault."""
    match = _RESPONSE.fullmatch(line)
    if match is None:
        raise ValueError("it is not an SDI-12 data response")
    address, numbers, crc = match.groups()
    if crc and crc != crc_of(address + numbers):
        raise ValueError("its CRC is wrong")
    values = [float(text) if b"." in text else int(text) for text in _VALUE.findall(numbers)]
    return Response(address, values, bool(crc))
