"""Records to batches and back. Devices and shapes are sent once a connection, then numbered."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Final

import msgspec
from msgspec import Meta, Struct

from waystation import values
from waystation.derive.forms import FORMS, result_of
from waystation.identity import HARDWARE, default_uid
from waystation.model import FLAG_NAMES, Device, Record
from waystation.packing import Detail, Natural, Offset, Row, Shape, pack, unpack
from waystation.times import EARLIEST, LATEST
from waystation.upstreams.interface import Pulse
from waystation.wire import columns, messages
from waystation.wire.messages import Batch, DeviceEntry, Group, ProtocolError

# Each device and each shape counts one, and so does each name in a shape.
MAX_DICTIONARY: Final = 131_072
MAX_VALUES_PER_BATCH: Final = 250_000

_MAX_COUNT: Final = 2**31  # so that a sum of counts can still be stored
# An empty list is one byte, and 80 once decoded. So the bytes that can begin one are counted.
MAX_CONTAINERS: Final = 1_000_000
_CONTAINER_MARKS: Final = bytes([*range(0x80, 0xA0), *range(0xDC, 0xE0)])
# How msgpack begins a heartbeat, where a batch is an array.
_MAP_MARKS: Final = bytes([*range(0x80, 0x90), 0xDE, 0xDF])
_Fingerprint = Annotated[int, Meta(ge=0, lt=2**60)]
_Flags = Annotated[int, Meta(ge=0, le=sum(FLAG_NAMES))]
_Numbers = tuple[_Fingerprint, Natural, _Flags]


class Received(Struct):
    through: int
    sent_at: int
    records: list[Record]  # their `device` is a key of `devices`
    devices: dict[int, Device]


class BatchEncoder:
    def __init__(self, site: str) -> None:
        self._site = site
        self._compressor = messages.Compressor()
        self._devices: dict[int, int] = {}
        self._shapes: dict[Shape, int] = {}
        self._dictionary_size = 0

    def encode(
        self, records: Sequence[Record], devices: Mapping[int, Device], through: int, sent_at: int
    ) -> bytes:
        by_shape: defaultdict[Shape, list[Row]] = defaultdict(list)
        for row in map(pack, records):
            by_shape[row.shape].append(row)
        batch = Batch(through, sent_at, [])
        if self._dictionary_size + len(devices) + sum(map(_weight, by_shape)) > MAX_DICTIONARY:
            self._devices, self._shapes, self._dictionary_size, batch.reset = {}, {}, 0, True
        for number, device in devices.items():
            if number not in self._devices:
                self._devices[number] = len(self._devices)
                self._dictionary_size += 1
                batch.devices.append(self._entry(device))
        for shape, rows in by_shape.items():
            if shape not in self._shapes:
                self._shapes[shape] = len(self._shapes)
                self._dictionary_size += _weight(shape)
                batch.shapes.append(shape)
            batch.groups.append(self._group(self._shapes[shape], rows, sent_at))
        return self._compressor.compress(messages.encode(batch))

    def encode_pulse(self, pulse: Pulse) -> bytes:
        return self._compressor.compress(messages.encode(pulse))

    def _entry(self, device: Device) -> DeviceEntry:
        is_default = device.uid == default_uid(self._site, device.name, device.hardware)
        return DeviceEntry(device.name, list(device.hardware), None if is_default else device.uid)

    def _group(self, shape: int, rows: list[Row], sent_at: int) -> Group:
        details = [row.detail for row in rows]
        for detail in filter(None, details):
            detail.basis = None
            for delivery in detail.deliveries:
                delivery.event = 0  # it means nothing to the receiver
        return Group(
            shape,
            len(rows),
            columns.encode([self._devices[row.device] for row in rows]),
            columns.encode([row.key_time - sent_at for row in rows]),
            columns.encode([row.key_time + row.ingested_at - sent_at for row in rows]),
            [columns.encode(column) for column in zip(*[row.values for row in rows], strict=True)],
            columns.encode([row.flags for row in rows]),
            columns.encode([row.fingerprint for row in rows]),
            columns.encode(details),
            columns.encode([row.revision for row in rows]),
            columns.encode([row.time for row in rows]),
        )


class BatchDecoder:
    def __init__(self, site: str) -> None:
        self._site = site
        self._decompressor = messages.Decompressor()
        self._devices: list[Device] = []
        self._shapes: list[Shape] = []
        self._dictionary_size = 0

    def decode(self, message: bytes | str) -> Received | Pulse:
        """Raises `ProtocolError` unless every record is one that a gateway could have stored."""
        plain = self._decompressor.decompress(message)
        if plain and plain[0] in _MAP_MARKS:
            return messages.decode(plain, Pulse)
        if len(plain) - len(plain.translate(None, _CONTAINER_MARKS)) > MAX_CONTAINERS:
            raise ProtocolError(f"a batch may hold over {MAX_CONTAINERS} lists and maps")
        batch = messages.decode(plain, Batch)
        try:
            self._learn(batch)
            self._check_size(batch)
            # A test record is acknowledged with its batch, and kept nowhere.
            sound = (each for group in batch.groups for each in self._records(group, batch.sent_at))
            records = [record for record in sound if record.type != "check"]
            devices = {record.device: self._devices[record.device] for record in records}
        except IndexError:
            raise ProtocolError("a batch uses a device or shape that it never defined") from None
        except (ValueError, msgspec.ValidationError) as error:
            raise ProtocolError(f"a batch is malformed: {error}") from None
        return Received(batch.through, batch.sent_at, records, devices)

    def _learn(self, batch: Batch) -> None:
        if batch.reset:
            self._devices, self._shapes, self._dictionary_size = [], [], 0
        self._dictionary_size += len(batch.devices) + sum(map(_weight, batch.shapes))
        if self._dictionary_size > MAX_DICTIONARY:
            raise ValueError("it defines too many devices and shapes")
        self._shapes += batch.shapes
        for entry in batch.devices:
            if not values.is_name(entry.name) or not all(map(_is_hardware, entry.hardware)):
                raise ValueError("a device has a bad name or hardware id")
            uid = entry.uid or default_uid(self._site, entry.name, entry.hardware)
            self._devices.append(Device(len(self._devices), uid, entry.name, tuple(entry.hardware)))

    def _check_size(self, batch: Batch) -> None:
        records = sum(group.count for group in batch.groups)
        cells = sum(group.count * len(group.values) for group in batch.groups)
        if records > messages.MAX_RECORDS or cells > MAX_VALUES_PER_BATCH:
            raise ValueError("it holds too many records or values")

    def _records(self, group: Group, sent_at: int) -> list[Record]:
        shape, count = self._shapes[group.shape], group.count
        fields = zip(
            msgspec.convert(columns.decode(group.device, count), list[Natural]),
            msgspec.convert(columns.decode(group.key_time, count), list[Offset]),
            msgspec.convert(columns.decode(group.ingested_at, count), list[Offset]),
            msgspec.convert(columns.decode(group.fingerprint, count), list[_Fingerprint]),
            msgspec.convert(columns.decode(group.revision, count), list[Natural]),
            msgspec.convert(columns.decode(group.flags, count), list[_Flags]),
            msgspec.convert(columns.decode(group.time, count), list[Offset | None]),
            msgspec.convert(columns.decode(group.detail, count), list[Detail | None]),
            zip(*[columns.decode(column, count) for column in group.values], strict=True),
            strict=True,
        )
        records = [
            unpack(
                Row(shape, device, sent_at + key, mark, rev, flags, time, came - key, 0, row, more)
            )
            for device, key, came, mark, rev, flags, time, more, row in fields
        ]
        problems: list[str] = []
        for record in records:
            record.basis = None
            for delivery in record.deliveries:
                delivery.count = min(delivery.count, _MAX_COUNT)
            _inspect(record, problems)
        if problems:
            raise ValueError(problems[0])
        return records


def would_be_taken(record: Record) -> bool:
    """By a receiver, which refuses a whole batch for one record that is not."""
    problems: list[str] = []
    try:
        numbers = record.fingerprint, record.revision, record.flags
        msgspec.convert(numbers, _Numbers)
        _inspect(record, problems)
    except msgspec.ValidationError:
        return False
    return not problems


def _inspect(record: Record, problems: list[str]) -> None:
    if record.type == "liveness" and [*record.values] != ["liveness"]:
        problems.append("a change of liveness has other values")
    values.sift(record.values, problems)
    if record.type in FORMS:
        result_of(record)  # which raises unless it is of its form
    if not _has_sound_times(record):
        problems.append("a time is out of range")


def _weight(shape: Shape) -> int:
    return 1 + len(shape.names)


def _is_hardware(sender: str) -> bool:
    kind, _, digits = sender.partition(":")
    return kind in HARDWARE and bool(HARDWARE[kind][0].fullmatch(digits))


def _has_sound_times(record: Record) -> bool:
    times = [record.key_time, record.time or 0, record.device_time or 0, record.uncurated or 0]
    if record.twins or record.curated_at:
        times += (record.curated_at or 0, *(twin.time for twin in record.twins))
    for delivery in record.deliveries:
        times += (delivery.ingested_at, delivery.path_time or 0, delivery.last_seen_at or 0)
    return min(times) >= EARLIEST and max(times) <= LATEST
