"""The `modbus` profile: a register map in the device's table."""

from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from waystation import values
from waystation.config.table import Table
from waystation.firmware_profiles.binary_fields import ORDERS, Field, read_field
from waystation.firmware_profiles.modbus import rtu
from waystation.firmware_profiles.modbus.rtu import Request
from waystation.model import Path, Values
from waystation.profile import Decoded, Frame, Profile, Reading

_ADDRESSES: Final = 0x10000
_EXAMPLE: Final = '{ temperature = { register = 0, type = "int16", scale = 0.1 } }'


class Register(Struct):
    name: str
    function: int
    start: int
    field: Field

    @property
    def end(self) -> int:
        return self.start + self.field.size // 2

    def offset_in(self, request: Request) -> int | None:
        """In bytes. The halves of a value must come from one request, or they may not match."""
        within = request.start <= self.start and self.end <= request.start + request.count
        return (
            2 * (self.start - request.start)
            if within and self.function == request.function
            else None
        )


class Modbus(Profile):
    def __init__(self, registers: list[Register]) -> None:
        self._registers = registers
        self._requests = _plan(registers)

    def requests(self, unit: int) -> list[Request]:
        return [replace(request, unit=unit) for request in self._requests]

    def sample(self, path: Path, time: int) -> Frame:
        payload = b""
        for request in self._requests:
            data = bytearray(request.data_size)
            for register in self._registers:
                at = register.offset_in(request)
                if at is not None and request.function not in rtu.BIT_FUNCTIONS:
                    register.field.write(data, at, register.field.sample(time // 1000))
            payload += request.encode() + request.answer(bytes(data))
        return Frame(payload, path, 1 if path == "lorawan" else None, time)

    def decode(self, frame: Frame) -> Decoded:
        try:
            exchanges = self._exchanges(frame.payload)
        except ValueError as error:
            return Decoded(problems=[str(error)])
        decoded = Decoded()
        read: Values = {}
        for request, answer in exchanges:
            if fault := request.fault_in(answer):
                decoded.problems.append(fault)
                continue
            words = request.words(answer)
            for register in self._registers:
                if (at := register.offset_in(request)) is not None:
                    read[register.name] = register.field.read(words, at)
        if not decoded.problems and len(read) < len(self._registers):
            absent = ", ".join(each.name for each in self._registers if each.name not in read)
            decoded.notes.append(f"the frame does not hold the registers of {absent}")
        if valid := {name: value for name, value in read.items() if value is not None}:
            decoded.readings.append(Reading("measurement", valid))
        elif read:
            decoded.notes.append("every value is one that stands for no reading")
        return decoded

    def _exchanges(self, payload: bytes) -> list[tuple[Request, bytes]]:
        """A bare answer will do if the map needs only one request."""
        if payload and len(self._requests) == 1:
            (request,) = self.requests(unit=payload[0])
            if request.answer_at(payload, 0) == payload:
                return [(request, payload)]
        return rtu.exchanges(payload)


def _plan(registers: list[Register]) -> list[Request]:
    """Only neighbours share a request, as many devices refuse one that spans a hole."""
    requests: list[Request] = []
    for each in sorted(registers, key=lambda each: (each.function, each.start)):
        last = requests[-1] if requests else None
        if (
            last
            and last.function == each.function
            and each.start <= last.start + last.count
            and each.end - last.start <= rtu.MAX_COUNT
        ):
            requests[-1] = replace(last, count=max(last.count, each.end - last.start))
        else:
            requests.append(Request(1, each.function, each.start, each.end - each.start))
    return requests


def _read_register(name: str, table: Table, kind: str, order: str) -> Register:
    start = table.integer("register", 0, _ADDRESSES - 1)
    if start is None:
        raise table.missing("register", "0, counted from 0 as on the wire")
    function = rtu.FUNCTIONS[table.choice("kind", rtu.FUNCTIONS) or kind]
    if function in rtu.BIT_FUNCTIONS:
        field = read_field(Table({"type": "uint16", "bit": 0}))
    else:
        field = read_field(table, order, "uint16")
    if field.size % 2 or field.size > 2 * rtu.MAX_COUNT:
        fix = 'For half a register, write it like: type = "uint16", bits = [0, 7]'
        raise table.fault("type", f"must fill 1 to {rtu.MAX_COUNT} whole registers", fix)
    register = Register(name, function, start, field)
    if register.end > _ADDRESSES:
        raise table.fault("register", "runs past the last register", "Check the manual.")
    table.finish()
    return register


def build(options: Table) -> Modbus:
    kind = options.choice("register_kind", rtu.FUNCTIONS) or "holding"
    order = options.choice("order", ORDERS) or "ABCD"
    tables = dict(options.tables("registers"))
    if not tables:
        raise options.missing("registers", _EXAMPLE)
    if len(tables) > values.MAX_VALUES or not all(map(values.is_name, tables)):
        fix = f"Use up to {values.MAX_VALUES} names of up to {values.MAX_NAME_LENGTH} characters."
        raise options.fault("registers", "has too many names, or one that cannot be used", fix)
    return Modbus([_read_register(name, table, kind, order) for name, table in tables.items()])
