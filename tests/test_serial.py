"""The serial source: the real daemon on a pseudo-terminal."""

import os
import random
import select

import pytest

from tests.support import collar
from tests.support.inline import COLLAR
from tests.support.processes import serial_source, wait_until, waystation
from tests.support.serial_device import SerialDevice
from waystation.transport import MAX_PAYLOAD

TRUCK = '[devices.truck]\nprofile = "nmea"\n'


def weather(site, keys="", **options):
    return site.gateway(f"{serial_source('tty', 'weather')}{keys}\n[devices.weather]\n", **options)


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


def test_adapters_that_return_under_each_others_names_keep_their_devices(site):
    names = ("north", "south")
    tables = [f"{serial_source(name, name, name)}[devices.{name}]\n" for name in names]
    gateway = site.gateway("".join(tables)).start()
    for life, order in enumerate((names, names[::-1]), 1):
        # Terminals are numbered in the order of plugging in, as USB adapters are.
        with (
            SerialDevice(site.folder / order[0]) as one,
            SerialDevice(site.folder / order[1]) as two,
        ):
            for name, device in zip(order, (one, two), strict=True):
                gateway.wait_for_log(f"{name}: reading", times=life)
                device.write(f'{{"from": "{name}"}}\n{{"from": "cu')
            records = gateway.wait_for_records(2 * life)
        wait_until(lambda life=life: gateway.status()["undecodable"] == 2 * life)
    assert sorted((r["device"], r["values"]["from"]) for r in records) == sorted(
        (name, name) for name in 2 * names
    )


def test_a_comment_and_a_line_cut_by_the_gateways_stop_are_kept(site):
    with SerialDevice(site.folder / "tty") as device:
        gateway = weather(site).start("mast: reading")
        device.write('# firmware 2.1\n{"wind": 1}\n{"wind": 2')
        gateway.wait_for_records(1)
        gateway.stop()
    cut, _, comment = gateway.ask("events")
    assert (comment["text"], comment["note"]) == ("# firmware 2.1", "the line is a comment")
    assert cut["text"] == '{"wind": 2' and "the gateway stopped" in cut["problem"]


def test_a_frame_is_on_disk_when_it_is_acknowledged_and_damage_is_not_acknowledged(site):
    with SerialDevice(site.folder / "tty") as device:
        gateway = weather(site, 'framing = "slip"\nack = "06"').start("mast: reading")
        device.write(b'\xc0bad \xdb escape\xc0{"wind": 1}\xc0')
        assert select.select([device.descriptor], [], [], 60)[0]
        gateway.kill()
        assert os.read(device.descriptor, 99) == b"\x06"
    assert [record["values"] for record in gateway.records()] == [{"wind": 1}]


@pytest.mark.parametrize("framing", ["line", "slip"])
def test_endless_noise_is_bounded_and_counted_while_frames_still_pass(site, framing):
    end = {"line": b"\n", "slip": b"\xc0"}[framing]
    rng = random.Random(1)
    noise = b"".join(rng.randbytes(50).hex().encode() + end for _ in range(5000))
    with SerialDevice(site.folder / "tty") as device:
        gateway = weather(site, f'framing = "{framing}"\nnoise_allowance = 4').start(
            "mast: reading"
        )
        device.write(noise + b'{"wind": 1}' + end)
        gateway.wait_for_records(1)
        assert "dropping noise" in gateway.status()["actors"]["sources.mast"]["detail"]
        gateway.stop()
    report, *kept = gateway.ask("events", "--problems")
    assert 50 < len(kept) < 150
    dropped = 5000 - len(kept)
    assert report["problem"].startswith(f"{100 * dropped} bytes in {dropped} unreadable pieces")


def test_a_silent_port_is_opened_afresh(site):
    with SerialDevice(site.folder / "tty"):
        gateway = weather(site, 'silence_timeout = "1s"').start("was silent for 1s")
        gateway.wait_for_log("mast: reading", times=2)


def test_the_last_instant_of_a_receiver_is_stored_when_the_line_goes_quiet(site):
    with SerialDevice(site.folder / "tty") as device:
        gateway = site.gateway(serial_source("tty", "truck") + TRUCK).start("mast: reading")
        device.write(
            "$GNGGA,060040,2330.0000,S,03115.0000,E,2,09,0.9,412.5,M,20.0,M,,*44\r\n"
            "$GNRMC,060040,A,2330.0000,S,03115.0000,E,3.6,271.5,020726,,,D*75\r\n"
        )
        (record,) = gateway.wait_for_records(1)
    assert (record["time"], record["revision"]) == ("2026-07-02T06:00:40.000Z", 1)
    assert (record["values"]["alt"], record["values"]["speed"]) == (412.5, 1.852)


@pytest.mark.parametrize(
    ("device", "keys"),
    [
        ("truck", ""),
        ("collar-7", 'framing = "cobs"\nack = "4f4b"'),
        ("collar-7", 'framing = "length"\nsync = "aa55"\ncrc = "crc16-modbus"'),
    ],
)
def test_the_simulator_loses_no_frame_and_leaves_nothing_behind(site, device, keys):
    gateway = site.gateway(f"{serial_source('tty', device)}{keys}\n{TRUCK}{COLLAR}").start()
    arguments = ("mast", "--device", device, "--count", 1000, "--interval", 0)
    done = waystation("simulate", "-c", gateway.config, *arguments)
    assert done.returncode == 0, done.stderr
    assert not (site.folder / "tty").is_symlink()
    records = gateway.wait_for_records(1000)
    assert len(records) == 1000 and all(record["valid"] for record in records)


def test_the_simulator_leaves_a_real_port_alone(site):
    with SerialDevice(site.folder / "tty") as device:
        done = waystation("simulate", "-c", weather(site).config, "mast", "--device", "weather")
        assert done.returncode == 1 and "File exists" in done.stderr
        assert device.port.exists()
