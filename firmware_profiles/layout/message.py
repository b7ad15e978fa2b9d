"""One kind of frame: where its fields lie, and the reading that they make."""

import math
from datetime import datetime
from typing import Final

from msgspec import Struct

from waystation import values as record_values
from waystation.config.table import Table
from waystation.firmware_profiles.binary_fields import (
    Field,
    FloatField,
    IntegerField,
    Value,
    read_field,
)
from waystation.model import READING_TYPES, Precision, RecordType, Values, digest
from waystation.profile import COUNTER_WINDOW, Decoded, Reading
from waystation.times import DAY, EARLIEST, HOUR, LATEST, MINUTE, SECOND, from_datetime

MAX_FRAME: Final = 65_535
_TIME_UNITS: Final = {"ms": 1, "s": SECOND, "min": MINUTE, "h": HOUR}
_YEAR_2021: Final = 1_609_459_200_000
_SAMPLE_PLACE: Final = {"lat": -23.9871, "lon": 31.5512}


class Slot(Struct):
    """A field in its place."""

    at: int
    field: Field

    @property
    def end(self) -> int:
        return self.at + self.field.size

    def read(self, payload: bytes) -> Value | None:
        return self.field.read(payload, self.at)

    def write(self, payload: bytearray, value: Value) -> None:
        self.field.write(payload, self.at, value)


def read_slot(table: Table, order: str, *, numeric: bool = False) -> Slot:
    """Finishes the table, so its other keys are read first."""
    at = table.integer("at", 0, MAX_FRAME)
    if at is None:
        raise table.missing("at", "0, for the frame's first byte")
    field = read_field(table, order)
    table.finish()
    is_number = isinstance(field, FloatField) or (
        isinstance(field, IntegerField) and field.is_numeric
    )
    if numeric and not is_number:
        raise table.fault("type", "must make a number", "Use a number type, without bit or names.")
    return Slot(at, field)


class Clock:
    def __init__(self, table: Table, order: str) -> None:
        unit = table.choice("unit", _TIME_UNITS)
        if unit is None:
            raise table.missing("unit", '"s"')
        self._unit = _TIME_UNITS[unit]
        example = "2000-01-01T00:00:00Z"
        epochs = table.array("epoch", datetime, example)
        if epochs is not None and (len(epochs) != 1 or epochs[0].tzinfo is None):
            raise table.fault("epoch", "is not one time with a zone", f"Write it like {example}")
        self._epoch = from_datetime(epochs[0]) if epochs else 0
        self.slot = read_slot(table, order, numeric=True)

    def stamp(self, reading: Reading, payload: bytes) -> None:
        count = self.slot.read(payload)
        if not isinstance(count, int | float):
            return
        time = self._epoch + count * self._unit
        if not EARLIEST <= time <= LATEST:
            reading.bad_time = "the time is too large to be a date; check its unit and order"
        elif self._epoch and time < min(self._epoch + 365 * DAY, _YEAR_2021):
            # The core suspects times before 2000, which an unset clock with this epoch is not.
            reading.bad_time = (
                "dated in its epoch's first year, so the clock was probably never set"
            )
        else:
            reading.time = round(time)
        if reading.bad_time and reading.message_id is None:
            reading.message_id, reading.id_window = str(count), COUNTER_WINDOW

    def write(self, payload: bytearray, time: int) -> None:
        self.slot.write(payload, (time - self._epoch) / self._unit)


class Message:
    def __init__(self, name: str, table: Table, order: str) -> None:
        self.name = name
        self._fields = _read_fields(table, order)
        self._is_located = self._fields.keys() >= _SAMPLE_PLACE.keys()
        self._type = self._read_type(table)
        time, counter = table.table("time"), table.table("counter")
        self._clock = Clock(time, order) if "time" in table else None
        self._window = counter.duration("window") or COUNTER_WINDOW
        self._counter = read_slot(counter, order, numeric=True) if "counter" in table else None
        slots = [*self._fields.values(), self._counter, self._clock and self._clock.slot]
        self._precision: Precision | None = None
        self.size = max(slot.end for slot in slots if slot)

    def compare(self, other: "Message") -> None:
        """Declare the values that the other has more finely, so that its copy is no conflict."""
        for name in self._fields.keys() & other._fields.keys():
            step = _step(self._fields[name])
            if step > _step(other._fields[name]) and self._type == other._type:
                places = math.floor(round(-math.log10(step), 9))
                self._precision = {**(self._precision or {}), name: max(-30, min(places, 30))}

    def decode(self, payload: bytes) -> Decoded:
        decoded = Decoded()
        if len(payload) < self.size:
            short = f"{len(payload)} bytes are too few for {self.name}, which has {self.size}"
            return Decoded(problems=[short])
        values: Values = {
            name: value
            for name, slot in self._fields.items()
            if (value := slot.read(payload)) is not None
        }
        reading = Reading(self._type, values, precision=self._precision)
        has_fix = self._is_located and _check_fix(values, decoded)
        if self._type == "position" and not has_fix:
            reading.type = "measurement"
        if not values:
            decoded.notes.append(f"every field of {self.name} holds its invalid value")
            return decoded
        if self._type == "event":  # two can happen in one tick of the clock
            reading.fingerprint = digest(values)
        if self._counter and (count := self._counter.read(payload)) is not None:
            reading.message_id, reading.id_window = f"{self.name}:{count}", self._window
        if self._clock:
            self._clock.stamp(reading, payload)
        decoded.readings.append(reading)
        return decoded

    def write_sample(self, payload: bytearray, time: int) -> None:
        seconds = time // SECOND
        for name, slot in self._fields.items():
            slot.write(payload, _SAMPLE_PLACE.get(name) or slot.field.sample(seconds // 60))
        if self._counter:
            field = self._counter.field
            wrap = field.high + 1 if isinstance(field, IntegerField) else 2048
            self._counter.write(payload, seconds % wrap)
        if self._clock:
            self._clock.write(payload, time)

    def _read_type(self, table: Table) -> RecordType:
        chosen = table.choice("type", READING_TYPES)
        if chosen == "position" and not self._is_located:
            raise table.fault("type", "a position needs fields lat and lon", "Add them.")
        usual: RecordType = "position" if self._is_located else "measurement"
        return next((each for each in READING_TYPES if each == chosen), usual)


def _read_fields(message: Table, order: str) -> dict[str, Slot]:
    example = '{ temperature = { at = 0, type = "int16" } }'
    table = message.table("fields")
    if not table.unread():
        raise message.missing("fields", example)
    fields = {}
    for name in table.unread():
        if not record_values.is_name(name):
            fix = f"Use 1 to {record_values.MAX_NAME_LENGTH} printable characters."
            raise table.fault(name[:40], "is not a usable name", fix)
        fields[name] = read_slot(table.table(name), order, numeric=name in _SAMPLE_PLACE)
    return fields


def _step(slot: Slot) -> float:
    """The least difference that a field can show, or 0 if it counts as exact."""
    if isinstance(slot.field, IntegerField) and slot.field.is_numeric:
        return float(abs(slot.field.scaling.scale))
    return 0


def _check_fix(values: Values, decoded: Decoded) -> bool:
    """Whether `lat` and `lon` are a place. If not, they are taken out."""
    lat, lon = values.get("lat"), values.get("lon")
    if lat is None or lon is None or lat == lon == 0:
        decoded.notes.append("it has no fix")
    elif abs(lat) > 90 or abs(lon) > 180:
        decoded.problems.append("lat or lon is out of range; check its type, order and scale")
    else:
        return True
    for name in ("lat", "lon", "alt", "accuracy", "speed", "course"):
        values.pop(name, None)
    return False
