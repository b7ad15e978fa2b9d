"""One collar, every source at once, and the running daemon."""

import random
import socket
from collections import Counter
from contextlib import suppress

import pytest

from tests.support import rigs
from tests.support.bus import private_bus
from tests.support.processes import wait_until, waystation
from tests.support.serial_device import SerialDevice
from waystation.config.files import ConfigFile
from waystation.config.gateway import load

FIRST = ("--first", 1_778_392_840, "--interval", 0)


@pytest.fixture
def bus(tmp_path, monkeypatch):
    with private_bus(tmp_path) as address:
        monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", address)
        yield


def start(site, names, broker=None):
    gateway = site.gateway(site.upstream() + rigs.rig(site, names, "collar-7", broker=broker))
    rigs.wait_until_ready(gateway.start(), names)
    return gateway


def test_fixes_sent_on_every_path_give_one_record_each_with_every_delivery(site, broker, bus):
    receiver, gateway = site.receiver().start(), start(site, rigs.PATHS, broker)
    rigs.simulate(gateway, rigs.PATHS, "collar-7", "--count", 4, *FIRST)

    def have_arrived():
        records = gateway.records("--all")
        return records and all(len(each["deliveries"]) >= len(rigs.PATHS) for each in records)

    wait_until(have_arrived)
    gateway.wait_until_delivered()
    for daemon in (gateway, receiver):
        records = daemon.records("--all")
        assert [(each["type"], each["valid"]) for each in records] == [("position", True)] * 4
        deliveries = daemon.trace(records[-1]["key"])["deliveries"]
        assert {each["source"]: each["path"] for each in deliveries} == rigs.PATHS
    path_times = {
        "network_received_at",
        "satellite_delivered_at",
        "ble_synced_at",
        "file_uploaded_at",
    }
    assert path_times <= {name for each in deliveries for name in each}
    assert gateway.status()["undecodable"] == 0
    gateway.stop()


def test_seven_times_by_satellite_and_once_each_by_radio_across_restarts(site, bus):
    names = ["directip", "rock7", "chirpstack", "ble"]
    receiver, gateway = site.receiver().start(), start(site, names)
    for turn in (
        ["directip", "rock7"],
        ["directip", "chirpstack"],
        ["rock7"] * 3,
        ["directip", "ble"],
    ):
        rigs.simulate(gateway, turn, "collar-7", "--count", 1, *FIRST)
        # A collar is not acknowledged, so its simulator may be done before the commit.
        wait_until(
            lambda turn=turn: "ble" not in turn or len(gateway.records()[0]["deliveries"]) == 9
        )
        gateway.kill()
        rigs.wait_until_ready(gateway.start(), names)
    gateway.wait_until_delivered()
    (record,) = receiver.records("--all")
    paths = Counter(each["path"] for each in record["deliveries"])
    assert paths == {"satellite": 7, "lorawan": 1, "ble": 1}


def test_garbage_on_every_listener_stops_no_source(site):
    listeners = ["chirpstack", "tts", "semtech-udp", "directip", "rock7", "cloudloop"]
    gateway, chance = start(site, [*listeners, "serial"]), random.Random(0)
    sources = load(ConfigFile(gateway.config), links=True).sources
    post = b"POST /?event=up HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s"
    garbage = [chance.randbytes(size) for size in (1, 50, 5000, 60_000)]
    garbage += [post % (size, b"{junk") for size in (5, 500, 10**12)] + [
        b"\x01\xff\xff" + bytes(60_000)
    ]
    for name in listeners:
        kind = socket.SOCK_DGRAM if name == "semtech-udp" else socket.SOCK_STREAM
        for data in garbage:
            with socket.socket(type=kind) as link, suppress(ConnectionError):
                link.connect(("127.0.0.1", sources[name].listen.port))
                link.sendall(data)
    with SerialDevice(site.folder / "serial.tty") as device:
        gateway.wait_for_log("serial: reading")
        device.write(b"\n".join(garbage))
    rigs.simulate(gateway, [*listeners, "serial"], "collar-7", "--count", 1, *FIRST)
    wait_until(lambda: [len(each["deliveries"]) for each in gateway.records()] == [7])
    actors = gateway.status()["actors"]
    assert [actors[f"sources.{name}"]["restarts"] for name in listeners] == [0] * 6


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        (["directp", "--device", "collar-7"], "Did you mean directip?"),
        (["directip", "--device", "collar"], "Did you mean collar-7?"),
        (["directip", "--device", "collar-7", "--interval", "soon"], "like 30s"),
        (["directip", "--device", "collar-7"], "Connection refused"),
    ],
)
def test_a_simulation_that_cannot_run_says_why(site, arguments, fault):
    gateway = site.gateway(rigs.rig(site, ["directip"], "collar-7"))
    done = waystation("simulate", "-c", gateway.config, *arguments)
    assert done.returncode != 0 and fault in done.stderr
