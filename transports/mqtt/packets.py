"""Cutting an MQTT byte stream into packets, and reading the one that carries messages.

paho would hold a packet of any size in memory, and takes nine times as long over a message. So
messages are read here, and every other packet is left to paho.
"""

from typing import Final

from msgspec import Struct

from waystation.errors import LinkError
from waystation.transport import MAX_PAYLOAD

PINGREQ: Final = b"\xc0\x00"
PINGRESP: Final = b"\xd0\x00"
_PUBLISH: Final = 3
# Room for the longest topic and for properties, so that a cut payload is still over the limit.
_MAX_PACKET: Final = MAX_PAYLOAD + 256 * 1024


class Message(Struct, gc=False):
    topic: str
    payload: bytes
    packet_id: int | None  # none at QoS 0, which takes no acknowledgement
    resent: bool
    retained: bool


class PacketReader:
    def __init__(self, version_5: bool) -> None:
        self._version_5 = version_5
        self._buffer = bytearray()
        self._missing = 0  # of a packet whose length is known
        self._excess = 0  # of an oversized packet, still to be thrown away

    def feed(self, data: bytes) -> tuple[list[Message], list[bytes]]:
        """The messages, and the other packets, that these bytes complete."""
        dropped = min(self._excess, len(data))
        self._excess -= dropped
        self._buffer += data[dropped:]
        self._missing -= len(data)
        messages: list[Message] = []
        others: list[bytes] = []
        if self._missing > 0:
            return messages, others

        data, start = bytes(self._buffer), 0
        while length := _read_length(data, start + 1):
            size, body = length
            end = body + min(size, _MAX_PACKET)
            if end > len(data):
                self._missing = end - len(data)
                break
            if data[start] >> 4 == _PUBLISH:
                messages.append(self._read_message(data[start], data[body:end], size))
            else:
                others.append(data[start:end])
            start = min(body + size, len(data))
            self._excess = body + size - start
        del self._buffer[:start]
        return messages, others

    def _read_message(self, flags: int, body: bytes, size: int) -> Message:
        at = 2 + int.from_bytes(body[:2])
        topic, packet_id = body[2:at].decode(errors="replace"), None
        if flags & 0b110:
            packet_id = int.from_bytes(body[at : at + 2])
            at += 2
        if self._version_5:
            properties, at = _read_length(body, at) or (1, size)
            at += properties
        if at > size or flags & 0b100:
            raise LinkError("the broker sent a malformed message")
        # Huge properties must not make a payload that was cut look whole.
        payload = body[at:] if size == len(body) else body[at:].ljust(MAX_PAYLOAD + 1, b"\0")
        return Message(topic, payload, packet_id, flags & 0b1000 != 0, flags & 1 != 0)


def acknowledgements(messages: list[Message]) -> bytes:
    ids = [message.packet_id for message in messages if message.packet_id is not None]
    return b"".join([b"\x40\x02" + packet_id.to_bytes(2) for packet_id in ids])


def _read_length(data: bytes, at: int) -> tuple[int, int] | None:
    """A variable-length integer and the offset after it, or None if it is incomplete."""
    value = 0
    for shift in (0, 7, 14, 21):
        if at >= len(data):
            return None
        byte = data[at]
        value |= (byte & 127) << shift
        at += 1
        if byte < 128:
            return value, at
    raise LinkError("the other side does not speak MQTT")
