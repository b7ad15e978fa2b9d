"""DirectIP's wire format: one message to a connection, made of tagged elements."""

import struct
from typing import Final

from waystation.times import SECOND
from waystation.transports.satellite.message import DamageError, Estimate, Message

MAX_PAYLOAD: Final = 1960
_REVISION: Final = 1
_HEADER, _PAYLOAD, _LOCATION, _CONFIRMATION = 1, 2, 3, 5
# A message starts as an element does: one byte, and the length of what follows.
_TAG: Final = struct.Struct(">BH")
_HEADER_FIELDS: Final = struct.Struct(">I15sBHHI")
_LOCATION_FIELDS: Final = struct.Struct(">BBHBHI")
_SOUTH, _WEST = 2, 1


def _tagged(tag: int, body: bytes) -> bytes:
    return _TAG.pack(tag, len(body)) + body


ACCEPTED: Final = _tagged(_REVISION, _tagged(_CONFIRMATION, b"\x01"))


class MessageReader:
    """Gathers one message, which its length field bounds to 64 KiB."""

    def __init__(self) -> None:
        self.raw = bytearray()

    def feed(self, data: bytes | bytearray) -> bool:
        """Whether the message is whole. Bytes beyond its end are dropped."""
        self.raw += data
        if self.raw and self.raw[0] != _REVISION:
            raise DamageError("it is not DirectIP")
        if len(self.raw) < _TAG.size:
            return False
        end: int = _TAG.size + _TAG.unpack_from(self.raw)[1]
        del self.raw[end:]
        return len(self.raw) == end


def parse(raw: bytes) -> Message:
    """`raw` is whole by its own length."""
    elements = _split(raw)
    header = elements.get(_HEADER, b"")
    if len(header) != _HEADER_FIELDS.size:
        raise DamageError("it has no sound header")
    cdr, imei, status, momsn, mtmsn, seconds = _HEADER_FIELDS.unpack(header)
    payload = elements.get(_PAYLOAD, b"")
    message = Message(imei.decode("latin-1"), payload, seconds * SECOND, momsn, status, mtmsn, cdr)
    message.estimate = _estimate(elements.get(_LOCATION, b""))
    if len(payload) > MAX_PAYLOAD:
        message.problem = f"its payload is over the {MAX_PAYLOAD} bytes that Iridium carries"
    return message


def compose(message: Message) -> bytes:
    """As from a good session with no location, for the simulator."""
    imei, momsn, seconds = message.imei.encode(), message.momsn, (message.time or 0) // SECOND
    header = _HEADER_FIELDS.pack(message.cdr or 0, imei, 0, momsn or 0, 0, seconds)
    return _tagged(_REVISION, _tagged(_HEADER, header) + _tagged(_PAYLOAD, message.payload))


def _split(raw: bytes) -> dict[int, bytes]:
    elements: dict[int, bytes] = {}
    start = _TAG.size
    while start + _TAG.size <= len(raw):
        tag, length = _TAG.unpack_from(raw, start)
        if tag in elements and tag in (_HEADER, _PAYLOAD):
            raise DamageError("it has two headers or two payloads")
        start += _TAG.size + length
        elements[tag] = raw[start - length : start]
    if start != len(raw):
        raise DamageError("its elements do not add up to its length")
    return elements


def _estimate(body: bytes) -> Estimate | None:
    if len(body) < _LOCATION_FIELDS.size:
        return None
    flags, lat, lat_part, lon, lon_part, cep_km = _LOCATION_FIELDS.unpack_from(body)
    lat, lon = round(lat + lat_part / 60_000, 6), round(lon + lon_part / 60_000, 6)
    return Estimate(-lat if flags & _SOUTH else lat, -lon if flags & _WEST else lon, cep_km)
