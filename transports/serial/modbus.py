"""The `modbus` source: the one master of a Modbus RTU bus. It only reads."""

from functools import partial
from typing import Final

from waystation.config.table import Table
from waystation.firmware_profiles.modbus.profile import Modbus
from waystation.firmware_profiles.modbus.rtu import REQUEST_SIZE, Request
from waystation.times import SECOND
from waystation.transport import SourceContext
from waystation.transports.framing import Piece
from waystation.transports.serial import bus
from waystation.transports.serial.bus import Ask, Bus, Dialogue, Outcome, Sensor
from waystation.transports.serial.noise import read_allowance
from waystation.transports.serial.port import read_port

_SHORTEST_GAP: Final = 0.00175


def poll(requests: list[Request], timeout: float, seconds_per_byte: float) -> Dialogue:
    frame, fault = b"", None
    for request in requests:
        command = request.encode()
        on_the_wire = (REQUEST_SIZE + 5 + request.data_size) * seconds_per_byte
        received = yield Ask(command, partial(_is_answered, request), timeout + on_the_wire)
        answer = _find_answer(request, received)
        if answer is None:
            received = received.removeprefix(command)
            fault = "a damaged answer" if received else bus.NO_ANSWER
            # Asking on would risk taking a late answer for that of the next request.
            return Outcome(Piece(frame), fault) if frame else bus.failure(fault, received)
        frame += command + answer
        fault = fault or request.fault_in(answer)
    return Outcome(Piece(frame), fault)


def _find_answer(request: Request, received: bytes) -> bytes | None:
    """For some registers an adapter's echo has the head and the CRC of an answer."""
    return request.find_answer(received.replace(request.encode(), b"", 1))


def _is_answered(request: Request, received: bytes) -> bool:
    """What may yet turn out to be the echo counts only when the time is up."""
    answer = _find_answer(request, received)
    return answer is not None and not request.encode().startswith(answer)


def build(table: Table, context: SourceContext) -> Bus:
    port, timeout = read_port(table), bus.read_timeout(table, SECOND)
    owners: dict[object, str] = {}
    sensors = []
    for device, profile in bus.read_devices(table, context, Modbus, "modbus"):
        unit = device.table.integer("address", 1, 247)
        if unit is None:
            raise device.table.missing("address", "1")
        bus.claim(owners, unit, device)
        dialogue = partial(poll, profile.requests(unit), timeout, port.seconds_per_byte)
        sensors.append(Sensor(device.name, bytes([unit]), bus.read_interval(device), dialogue))
    gap = max(3.5 * port.seconds_per_byte, _SHORTEST_GAP)
    return Bus(port, sensors, timeout, gap, read_allowance(table))
