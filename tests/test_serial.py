"""The serial source: the real daemon on a pseudo-terminal."""

import re

from hypothesis import given
from hypothesis import strategies as st

from tests.support import collar
from tests.support.inline import COLLAR
from tests.support.processes import serial_source, wait_until
from tests.support.serial_device import SerialDevice
from waystation.transport import MAX_PAYLOAD
from waystation.transports.framing.lines import LineSplitter


def weather(site, **options):
    return site.gateway(serial_source("tty", "weather") + "[devices.weather]\n", **options)


def test_noise_and_an_endless_line_cost_only_themselves(site):
    with SerialDevice(site.folder / "tty") as device:
        gateway = weather(site).start("mast: reading")
        device.write(b'\xfe\x00boot\r\n{"wind": 1}\r\n' + b"x" * (2 * MAX_PAYLOAD) + b'\n{"wi')
        device.write(b'nd": 2}\n')
        records = gateway.wait_for_records(2)
    assert [(r["device"], r["values"], r["deliveries"][0]["path"]) for r in records] == [
        ("weather", {"wind": wind}, "serial") for wind in (1, 2)
    ]
    assert gateway.status()["undecodable"] == 2


def test_reading_resumes_after_an_adapter_is_pulled_in_mid_line(site):
    gateway = weather(site).start("not plugged in")
    device = SerialDevice(site.folder / "tty")
    for life in (1, 2):
        with device:
            gateway.wait_for_log("mast: reading", times=life)
            device.write(f'{{"wind": {life}}}\n{{"wind": 9')
            gateway.wait_for_records(life)
        wait_until(lambda life=life: gateway.status()["undecodable"] == life)
    assert [record["values"] for record in gateway.records("--all")] == [{"wind": 1}, {"wind": 2}]


def test_a_binary_profile_takes_hex_lines(site):
    with SerialDevice(site.folder / "tty") as device:
        gateway = site.gateway(serial_source("tty", "collar-7") + COLLAR).start("mast: reading")
        device.write(f"0d{collar.short_fix(1778392840, -23.5, 31.5).hex()}\n")
        assert gateway.wait_for_records(1)[0]["values"]["lat"] == -23.5


def test_a_port_in_use_is_not_shared(site):
    with SerialDevice(site.folder / "tty"):
        weather(site).start("mast: reading")
        second = weather(site, name="ridge-2").start("another program is using it")
        assert second.status()["actors"]["sources.mast"]["state"] == "down"


@given(st.lists(st.sampled_from([b"\r", b"\n", b"a", b"bc"])), st.integers(1, 5))
def test_lines_are_the_same_however_the_bytes_are_cut(pieces, size):
    data, splitter = b"".join(pieces), LineSplitter()
    lines = [
        line for at in range(0, len(data), size) for line in splitter.feed(data[at : at + size])
    ]
    assert [*lines, splitter.take_partial()] == re.split(rb"\r\n|\r|\n", data)
