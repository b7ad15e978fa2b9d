"""From a packet's objects to its readings."""

from collections.abc import Iterator
from typing import Final

from waystation.firmware_profiles.bthome import objects
from waystation.firmware_profiles.quantities import Occurrences
from waystation.model import RecordType, Values
from waystation.profile import COUNTER_WINDOW, Decoded, Reading
from waystation.times import SECOND

# Longer than a burst of repeats, and too short for 256 new packets.
PACKET_ID_WINDOW: Final = 30 * SECOND


def read_objects(data: bytes, counter: int | None = None) -> Decoded:
    """`counter` is that of the encryption."""
    packet = _Packet()
    decoded = packet.decoded
    for object_id, value in _split(data, decoded.problems):
        packet.add(object_id, value)
    decoded.readings[:0] = [Reading(kind, values) for kind, values in packet.values.items()]
    for reading in decoded.readings:
        # The packet id comes first, as a repeat may be encrypted afresh under a new counter.
        if packet.id is not None:
            reading.message_id, reading.id_window = f"packet {packet.id}", PACKET_ID_WINDOW
        elif counter is not None:
            reading.message_id, reading.id_window = f"counter {counter}", COUNTER_WINDOW
    if not (decoded.readings or decoded.problems or decoded.notes):
        decoded.notes.append("the packet holds no value and no event")
    return decoded


def _split(data: bytes, problems: list[str]) -> Iterator[tuple[int, bytes]]:
    """Objects state no length, so nothing after an unknown one can be found."""
    end = 0
    while end < len(data):
        object_id, start = data[end], end + 1
        size = objects.size_of(object_id, data[start] if start < len(data) else 0)
        if size is None:
            problems.append(f"object {object_id:02X} is not known, so the rest cannot be read")
            return
        end = start + size
        if end > len(data):
            problems.append(f"object {object_id:02X} is cut short")
            return
        yield object_id, data[start:end]


class _Packet:
    def __init__(self) -> None:
        self.decoded = Decoded()
        self.id: int | None = None
        self.values: dict[RecordType, Values] = {}
        self._seen = Occurrences()

    def add(self, object_id: int, value: bytes) -> None:
        if quantity := objects.MEASUREMENTS.get(object_id):
            self._put("measurement", quantity.name, quantity.read(value, "little"))
        elif flag := objects.FLAGS.get(object_id):
            self._put("measurement", flag, value[0] != 0)
        elif quantity := objects.STATES.get(object_id):
            self._put("state", quantity.name, quantity.read(value, "little"))
        elif object_id in objects.FIRMWARE_SIZES:
            self._put("state", "firmware", ".".join(map(str, reversed(value))))
        elif object_id == objects.TEXT:
            self._put("measurement", "text", value[1:].decode(errors="backslashreplace"))
        elif object_id == objects.RAW:
            self._put("measurement", "raw", value[1:].hex())
        elif object_id == objects.BUTTON:
            self._event("button", value[0], {})
        elif object_id == objects.DIMMER:
            self._event("dimmer", value[0], {"steps": value[1]})
        elif object_id == objects.COMMAND:
            self._event("command", value[1], {"arguments": value[2:].hex()} if value[2:] else {})
        elif object_id == objects.PACKET_ID:
            self.id = value[0]

    def _put(self, kind: RecordType, name: str, value: object) -> None:
        self.values.setdefault(kind, {})[self._seen.suffixed(name)] = value

    def _event(self, control: str, code: int, details: Values) -> None:
        number, actions = self._seen.number(control), objects.ACTIONS[control]
        if code not in actions:
            self.decoded.notes.append(f"{control} {number} has the unknown action {code:02X}")
        elif action := actions[code]:
            values = {"event": control, control: number, "action": action, **details}
            self.decoded.readings.append(Reading("event", values))
