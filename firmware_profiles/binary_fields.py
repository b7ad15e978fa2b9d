"""One value in a binary frame or a register map, as a config table describes it.

Where the value lies is the caller's business: a field knows only its size and its meaning.
"""

import math
import struct
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Final, TypeAlias

from waystation.config.table import Table
from waystation.firmware_profiles.quantities import Scaling, exact

Value: TypeAlias = bool | int | float | str

# A is the most significant byte. Two-byte values have no word order, so CDAB reads them as ABCD.
ORDERS: Final = ("big", "little", "ABCD", "CDAB", "BADC", "DCBA")
MAX_TEXT_LENGTH: Final = 1024

_INTEGER_SIZES: Final = {
    f"{sign}int{8 * size}": size for sign in ("u", "") for size in (1, 2, 3, 4, 6, 8)
}
_FLOAT_FORMATS: Final = {"float16": ">e", "float32": ">f", "float64": ">d"}
TYPES: Final = (*_INTEGER_SIZES, *_FLOAT_FORMATS, "text", "hex")


class Field(ABC):
    def __init__(self, size: int, order: str) -> None:
        self.size = size  # in bytes
        self._shuffle = _shuffle(size, order)

    def read(self, data: bytes, at: int) -> Value | None:
        """None if the device says that it has no value. ValueError if the data is too short."""
        return self._decode(self._take(data, at))

    def write(self, data: bytearray, at: int, value: Value) -> None:
        """The nearest value that the field can hold. Bits that are not its own are left alone."""
        data[at : at + self.size] = self._reorder(self._encode(value, self._take(data, at)))

    @abstractmethod
    def sample(self, seed: int) -> Value:
        """A made-up value that `write` takes, and that does not read back as None."""

    @abstractmethod
    def _decode(self, raw: bytes) -> Value | None: ...

    @abstractmethod
    def _encode(self, value: Value, old: bytes) -> bytes: ...

    def _take(self, data: bytes | bytearray, at: int) -> bytes:
        if not 0 <= at <= len(data) - self.size:
            raise ValueError(f"{len(data)} bytes are too few for {self.size} at byte {at}")
        return self._reorder(data[at : at + self.size])

    def _reorder(self, raw: bytes | bytearray) -> bytes:
        """To or from the most significant byte first: each order is its own inverse."""
        return bytes(map(raw.__getitem__, self._shuffle) if self._shuffle else raw)


class IntegerField(Field):
    def __init__(self, table: Table, size: int, order: str, signed: bool) -> None:
        super().__init__(size, order)
        self._is_flag = "bit" in table
        self._shift, width = _read_bits(table, 8 * size)
        self._mask = (1 << width) - 1
        self.low = -(1 << width - 1) if signed and not self._is_flag else 0
        self.high = self.low + self._mask
        self.scaling = _read_scaling(table)
        invalid = table.array("invalid", int, "[0x7FFF, -1]") or []
        self._invalid = {self._pattern(table, "invalid", number) for number in invalid}
        self._names = self._read_names(table.table("names"))
        self.is_numeric = not (self._is_flag or self._names)
        if not self.is_numeric and not self.scaling.is_identity:
            key = "names" if self._names else "bit"
            raise table.fault(key, "cannot be scaled", "Remove scale, divisor and offset.")

    def sample(self, seed: int) -> Value:
        patterns = list(self._names) or range(min(self.high + 1, 100))
        valid = [pattern for pattern in patterns if pattern not in self._invalid] or [0]
        return self._meaning(valid[seed % len(valid)])

    def _decode(self, raw: bytes) -> Value | None:
        pattern = int.from_bytes(raw) >> self._shift & self._mask
        return None if pattern in self._invalid else self._meaning(pattern)

    def _meaning(self, pattern: int) -> Value:
        number = pattern if pattern <= self.high else pattern - self._mask - 1
        if self._names:
            return self._names.get(pattern) or str(number)  # text, so the value keeps one type
        return bool(number) if self._is_flag else self.scaling.apply(number)

    def _encode(self, value: Value, old: bytes) -> bytes:
        pattern = next((each for each, name in self._names.items() if name == value), None)
        if pattern is None:
            pattern = min(max(round(self.scaling.undo(value)), self.low), self.high) & self._mask
        others = int.from_bytes(old) & ~(self._mask << self._shift)
        return (others | pattern << self._shift).to_bytes(self.size)

    def _pattern(self, table: Table, key: str, number: int) -> int:
        """Manuals write the lowest int16 as -32768 or as 0x8000, so both are taken."""
        if not self.low <= number <= self._mask:
            fix = f"Use the number as it is sent, before scaling: {self.low} to {self._mask}."
            raise table.fault(key, f"{number} does not fit this field", fix)
        return number & self._mask

    def _read_names(self, table: Table) -> dict[int, str]:
        names = {}
        for key in table.unread():
            try:
                number = int(key, 16 if key.lower().startswith("0x") else 10)
            except ValueError:
                fix = 'Write it like: names = { 0 = "closed", 1 = "open" }'
                raise table.fault(key, "is not a whole number", fix) from None
            names[self._pattern(table, key, number)] = table.required_text(key, "open")
        return names


class FloatField(Field):
    def __init__(self, table: Table, layout: str, order: str) -> None:
        self._struct = struct.Struct(layout)
        super().__init__(self._struct.size, order)
        self.scaling = _read_scaling(table)
        invalid = table.array("invalid", float, "[-9999, 1e30]") or []
        try:
            self._invalid = {self._struct.pack(float(number)) for number in invalid}
        except OverflowError:
            fix = "Use the number as it is sent, before scaling."
            raise table.fault("invalid", "does not fit this field", fix) from None

    def sample(self, seed: int) -> Value:
        return self.scaling.apply(20.125 + seed % 40 / 4)

    def _decode(self, raw: bytes) -> Value | None:
        (number,) = self._struct.unpack(raw)
        if raw in self._invalid or not math.isfinite(number):
            return None
        try:
            return self.scaling.apply(self._shortest(number, raw))
        except OverflowError:
            return None

    def _shortest(self, number: float, raw: bytes) -> float:
        """The decimal that the device meant: 21.7, where its float32 holds 21.700000762..."""
        if not number.is_integer():
            for digits in {2: range(3, 6), 4: range(6, 10)}.get(self.size, ()):
                short = float(f"{number:.{digits}g}")
                if self._struct.pack(short) == raw:
                    return short
        return number

    def _encode(self, value: Value, old: bytes) -> bytes:
        number = self.scaling.undo(value)
        with suppress(OverflowError):
            return self._struct.pack(float(number))
        return self._struct.pack(math.inf if number > 0 else -math.inf)


class TextField(Field):
    def __init__(self, table: Table, order: str, is_hex: bool) -> None:
        length = table.integer("length", 1, MAX_TEXT_LENGTH)
        if length is None:
            raise table.missing("length", "8, in bytes")
        super().__init__(length, order)
        self._is_hex = is_hex

    def sample(self, seed: int) -> Value:
        return "5a" * self.size if self._is_hex else "sample"[: self.size]

    def _decode(self, raw: bytes) -> Value | None:
        if self._is_hex:
            return raw.hex()
        # Erased flash reads as FF, which UTF-8 never holds.
        return raw.rstrip(b"\xff").partition(b"\0")[0].decode(errors="replace").strip() or None

    def _encode(self, value: Value, old: bytes) -> bytes:
        raw = bytes.fromhex(str(value)) if self._is_hex else str(value).encode()
        return raw[: self.size].ljust(self.size, b"\0")


def read_field(table: Table, order: str = "ABCD", default_type: str | None = None) -> Field:
    """From `type`, `order`, `bit`, `bits`, `scale`, `divisor`, `offset`, `decimals`, `invalid`,
    `names` and `length`. `order` is the default for numbers. The caller finishes the table.
    """
    kind = table.choice("type", TYPES) or default_type
    if kind is None:
        raise table.missing("type", '"uint16"')
    own_order = table.choice("order", ORDERS)
    field: Field
    if kind in _INTEGER_SIZES:
        order = own_order or order
        field = IntegerField(table, _INTEGER_SIZES[kind], order, signed=kind.startswith("int"))
    elif kind in _FLOAT_FORMATS:
        order = own_order or order
        field = FloatField(table, _FLOAT_FORMATS[kind], order)
    else:
        order = own_order or "ABCD"
        field = TextField(table, order, is_hex=kind == "hex")
    if field.size > 1 and field.size % 2 and order in ("CDAB", "BADC"):
        fault = f"{order} needs whole words, and this field has {field.size} bytes"
        raise table.fault("order", fault, 'Use "big" or "little" for it.')
    return field


def _read_scaling(table: Table) -> Scaling:
    factors = {key: table.number(key) for key in ("scale", "divisor")}
    for key, factor in factors.items():
        if factor is not None and not 1e-30 <= abs(factor) <= 1e30:
            raise table.fault(key, "is zero or out of range", f"Write it like: {key} = 10")
    scale = exact(factors["scale"] or 1) / exact(factors["divisor"] or 1)
    return Scaling(scale, exact(table.number("offset") or 0), table.integer("decimals", 0, 15))


def _read_bits(table: Table, available: int) -> tuple[int, int]:
    """The lowest bit, and how many there are."""
    bit, bits = table.integer("bit", 0, available - 1), table.array("bits", int, "[4, 7]")
    if bits is None:
        return (0, available) if bit is None else (bit, 1)
    if bit is not None:
        raise table.fault("bits", "cannot stand beside bit", "Keep one of them.")
    if len(bits) not in (1, 2) or min(bits) < 0 or max(bits) >= available:
        fix = f"Give the first and the last, from 0 (the lowest) to {available - 1}: bits = [4, 7]"
        raise table.fault("bits", "is not a range of this type's bits", fix)
    return min(bits), max(bits) - min(bits) + 1


def _shuffle(size: int, order: str) -> tuple[int, ...]:
    """Which byte goes to each place, or nothing if they stay as they are."""
    places = range(size)[::-1] if order in ("little", "DCBA", "CDAB") else range(size)
    swap = order in ("CDAB", "BADC") and size % 2 == 0
    shuffle = tuple(place ^ swap for place in places)
    return () if shuffle == tuple(range(size)) else shuffle
