"""Modbus and SDI-12: the dialogues alone, and the real daemon against peers on pseudo-terminals."""

import asyncio
import os
import select
import socket
import subprocess
import threading
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymodbus import FramerType
from pymodbus.client import ModbusSerialClient
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from tests.support import vectors
from tests.support.broker import free_port
from tests.support.processes import COMMAND, wait_until, waystation
from tests.support.serial_device import SerialDevice
from tests.support.vectors import needs_vectors
from waystation.config.table import Table
from waystation.firmware_profiles.modbus import profile as modbus_profile
from waystation.firmware_profiles.modbus import rtu
from waystation.firmware_profiles.sdi12 import profile as sdi12_profile
from waystation.firmware_profiles.sdi12 import responses
from waystation.profile import Frame
from waystation.transports.serial import modbus
from waystation.transports.serial.sdi12 import Measurement

AIR = """
[devices.air]
profile = "modbus"
address = 7
interval = "20ms"
[devices.air.registers]
humidity = { register = 0, scale = 0.1 }
temperature = { register = 1, type = "int16", scale = 0.1 }
pressure = { register = 10, type = "float32" }
"""
MUTE = '[devices.mute]\nprofile = "modbus"\naddress = 9\nregisters = { a = { register = 0 } }\n'
SOIL = """
[devices.soil]
profile = "sdi12"
address = "b"
interval = "20ms"
values = ["a", "b", "c", "d", "e", "f", "g"]
"""


def bus(kind, *devices):
    return f'[sources.bus]\ntype = "{kind}"\nport = "tty"\ndevices = {list(devices)}\n'


def register_map(**registers):
    return modbus_profile.build(Table({"registers": registers}))


def converse(dialogue, *answers):
    """The commands and the outcome. Each answer is heard byte by byte, until it is enough."""
    commands, ask = [], next(dialogue)
    for answer in answers:
        commands.append(ask.command)
        heard = (answer[:n] for n in range(len(answer)))
        try:
            ask = dialogue.send(next(filter(ask.is_enough, heard), answer))
        except StopIteration as end:
            return commands, end.value
    raise AssertionError(f"it goes on to ask {ask.command}")


@needs_vectors
def test_the_modbus_vectors():
    for case in vectors.load("serial/modbus_rtu.json"):
        sent, answer = bytes.fromhex(case["request"]), bytes.fromhex(case["response"])
        request, expect = rtu.request_at(sent, 0), case["expect"]
        kind = {3: "holding", 4: "input"}[request.function]
        fields = {f"r{n}": {"register": request.start + n} for n in range(request.count)}
        wanted = {f"r{n}": value for n, value in enumerate(expect.get("registers", []))}
        for name in expect.keys() & {"int16", "int32", "float32"}:
            fields[name] = fields["r0"] | {"type": name, "order": expect.get("order", "ABCD")}
            wanted[name] = expect[name]
        profile = register_map(**{name: each | {"kind": kind} for name, each in fields.items()})
        commands, outcome = converse(modbus.poll(profile.requests(request.unit), 1, 0), answer)
        assert commands == [sent]
        decoded = profile.decode(Frame(outcome.piece.payload, "serial"))
        if "exception" in expect:
            assert "exception 2" in outcome.fault and decoded.problems == [outcome.fault]
        else:
            assert decoded.readings[0].values == pytest.approx(wanted), case["name"]


def test_requests_span_no_hole_and_split_no_value():
    run = {f"r{n}": {"register": n, "type": "uint32"} for n in range(0, 130, 2)}
    requests = register_map(**run, far={"register": 131}).requests(1)
    assert [(each.start, each.count) for each in requests] == [(0, 124), (124, 6), (131, 1)]


def test_an_echo_and_another_units_late_answer_are_passed_over():
    request = rtu.Request(7, 3, 0, 1)
    late, own = rtu.Request(8, 3, 0, 1).answer(b"\0\1"), request.answer(b"\0\2")
    _, outcome = converse(modbus.poll([request], 1, 0), request.encode() + late + own)
    assert outcome.piece.payload == request.encode() + own
    _, outcome = converse(modbus.poll([request], 1, 0), request.encode())
    assert (outcome.piece, outcome.fault) == (None, "no answer")
    _, outcome = converse(modbus.poll([request], 1, 0), own[:-1])
    assert (outcome.piece.payload, outcome.piece.problem) == (own[:-1], "a damaged answer")


@pytest.mark.parametrize(
    ("asked", "noise"),
    [((7, 3, 576, 1), b""), ((1, 3, 1024, 2), b"\0"), ((1, 1, 768, 24), b"")],
    ids=["its start", "with a glitch", "all of it"],
)
def test_an_echo_that_has_the_form_of_an_answer_is_none(asked, noise):
    request = rtu.Request(*asked)
    echo, own = request.encode() + noise, request.answer(b"\1" * request.data_size)
    _, outcome = converse(modbus.poll([request], 1, 0), echo + own)
    assert outcome.piece.payload == request.encode() + own
    _, outcome = converse(modbus.poll([request], 1, 0), echo)
    assert outcome.fault


def test_an_answer_that_starts_like_an_echo_is_taken_when_no_more_comes():
    request = rtu.Request(7, 3, 576, 1)
    own = request.answer(b"\x40\0")
    assert request.encode().startswith(own)
    _, outcome = converse(modbus.poll([request], 1, 0), own)
    assert outcome.piece.payload == request.encode() + own


@given(st.integers(0, 14), st.integers(1, 255), st.binary(max_size=20))
def test_damage_never_makes_a_reading(place, flip, garbage):
    profile = register_map(a={"register": 0})
    payload = bytearray(profile.sample("serial", 0).payload)
    payload[place] ^= flip
    assert profile.decode(Frame(bytes(payload), "serial")).problems
    for each in (profile, sdi12_profile.build(Table({}))):
        assert not each.decode(Frame(b"\xff" + garbage, "serial")).readings


@needs_vectors
def test_the_sdi12_vectors():
    for case in vectors.load("serial/sdi12.json"):
        line, values = case["response"].encode(), case["expect"]["values"]
        assert responses.parse(line.strip()) == responses.Response(b"0", values, True)
        decoded = sdi12_profile.build(Table({})).decode(Frame(line, "serial"))
        assert [v for each in decoded.readings for v in each.values.values()] == values


@pytest.mark.parametrize(
    ("command", "answers", "commands", "frame"),
    [
        ("M", ["00053\r\n", "0\r\n", "0+1+2\r\n", "0-3\r\n"], "0M!,,0D0!,0D1!", "0+1+2\r\n0-3"),
        ("M1", ["", "0M1!00001\r\n", "0D0!\r\n5\r\n0+1\n"], "0M1!,0M1!,0D0!", "0+1"),
        ("CC", ["000001\r\n", "0+3.15OqZ\r\n", "0+3.14OqZ\r\n"], "0CC!,0D0!,0D0!", "0+3.14OqZ"),
        ("R0", ["0+1\r\n"], "0R0!", "0+1"),
    ],
)
def test_an_sdi12_measurement(command, answers, commands, frame):
    dialogue = Measurement(b"0", command.encode(), b"", 1).take()
    sent, outcome = converse(dialogue, *(answer.encode() for answer in answers))
    assert (b",".join(sent).decode(), outcome.piece.payload.decode()) == (commands, frame)
    assert outcome.fault is None


@pytest.mark.parametrize(
    ("command", "answers", "fault"),
    [
        ("M", ["", "", "0M!"], "no answer"),
        ("M", ["00003\r\n", "0+12+3\r\n", "0\r\n"], "it announced 3 values and sent 2"),
        ("MC", ["00001\r\n", *3 * ["0+3.14\r\n"]], "a damaged answer"),
        ("M", ["00001\r\n", *3 * ["0+31\0\r\n"]], "a damaged answer"),  # failed parity
    ],
)
def test_a_failed_sdi12_measurement_makes_no_frame(command, answers, fault):
    dialogue = Measurement(b"0", command.encode(), b"", 1).take()
    _, outcome = converse(dialogue, *(answer.encode() for answer in answers))
    assert outcome.fault == fault and not (outcome.piece and outcome.piece.is_frame)


@contextmanager
def pymodbus_unit(device):
    """Unit 7, served by pymodbus on loopback and relayed to the device's terminal."""
    port, stopping = free_port(), threading.Event()
    registers = [
        SimData(0, values=[501, 0xFF9C], datatype=DataType.REGISTERS),
        SimData(10, values=1013.25, datatype=DataType.FLOAT32),
    ]

    def relay():
        with socket.create_connection(("127.0.0.1", port)) as peer:
            while not stopping.is_set():
                ready = select.select([peer, device.descriptor], [], [], 0.05)[0]
                if peer in ready:
                    device.write(peer.recv(256))
                if device.descriptor in ready and (data := os.read(device.descriptor, 8))[0] == 7:
                    peer.sendall(data)

    async def serve():
        unit = SimDevice(7, registers)
        server = ModbusTcpServer(unit, framer=FramerType.RTU, address=("127.0.0.1", port))
        await server.serve_forever(background=True)
        await asyncio.to_thread(relay)
        await server.shutdown()

    thread = threading.Thread(target=lambda: asyncio.run(serve()))
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def test_a_silent_unit_stops_no_other_and_a_mended_map_applies_to_old_answers(site):
    settings = bus("modbus", "mute", "air") + MUTE + AIR
    with SerialDevice(site.folder / "tty") as device, pymodbus_unit(device):
        gateway = site.gateway(settings.replace('type = "int16", ', "")).start()
        gateway.wait_for_records(3)
        assert "mute: no answer" in gateway.status()["actors"]["sources.bus"]["detail"]
        gateway.stop()
    assert gateway.records()[0]["values"]["temperature"] == 6543.6
    site.gateway(settings).ask("redecode")
    record = gateway.records()[0]
    assert (record["device"], record["time_source"]) == ("air", "gateway")
    assert record["values"] == {"humidity": 50.1, "temperature": -10.0, "pressure": 1013.25}


def test_pymodbus_can_read_the_simulator(site):
    config, port = site.gateway(bus("modbus", "air") + AIR).config, site.folder / "tty"
    arguments = ["bus", "--device", "air", "--count", "1", "--first", "1782972040"]
    with subprocess.Popen([COMMAND, "simulate", "-c", config, *arguments]) as simulator:
        wait_until(port.exists)
        with ModbusSerialClient(str(port), timeout=30) as client:
            assert client.read_holding_registers(5, device_id=7).exception_code == 2
            assert client.read_holding_registers(0, count=2, device_id=7).registers == [40, 40]
            words = client.read_holding_registers(10, count=2, device_id=7).registers
            assert client.convert_from_registers(words, client.DATATYPE.FLOAT32) == 20.125
    assert simulator.returncode == 0


@pytest.mark.parametrize(
    ("kind", "name", "table", "values"),
    [
        ("modbus", "air", AIR, 3),
        ("sdi12", "soil", SOIL, 7),
        ("sdi12", "soil", f'{SOIL}command = "RC0"', 7),
    ],
    ids=["modbus", "sdi12", "sdi12 continuous"],
)
def test_each_simulated_answer_is_one_record(site, kind, name, table, values):
    gateway = site.gateway(bus(kind, name) + table).start()
    arguments = ("bus", "--device", name, "--count", 5, "--interval", 0)
    done = waystation("simulate", "-c", gateway.config, *arguments)
    assert done.returncode == 0, done.stderr
    assert [len(record["values"]) for record in gateway.wait_for_records(5)] == 5 * [values]


def test_a_bus_where_nobody_answers_is_down(site):
    with SerialDevice(site.folder / "tty"):
        gateway = site.gateway(f'{bus("modbus", "mute")}timeout = "50ms"\n{MUTE}').start(
            "no sensor"
        )
        assert gateway.status()["actors"]["sources.bus"]["state"] == "down"


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        (bus("modbus", "air", "mute") + AIR + MUTE.replace("9", "7"), "also that of devices.air"),
        (bus("modbus", "soil") + SOIL, 'profile = "modbus"'),
        (bus("modbus", "air") + AIR.replace("float32", "uint8"), "bits = [0, 7]"),
        (bus("sdi12", "soil") + SOIL + 'command = "A1"', "takes no measurement"),
    ],
    ids=["one address twice", "wrong profile", "half a register", "a command that writes"],
)
def test_a_mistake_is_named(site, settings, fault):
    assert fault in waystation("check", "-c", site.gateway(settings).config).stderr
