"""What brokers, terminals, SQLite and systemd really do, where it is easy to assume otherwise."""

import json
import os
import random
import resource
import socket
import termios
from pathlib import Path

import pytest

from tests.support.disks import fill, small_disk
from tests.support.inline import NOW
from tests.support.mqtt_wire import publish_all
from tests.support.processes import source, wait_until
from tests.support.serial_device import SerialDevice
from waystation.transports.serial.port import open_port


def test_a_changed_topic_leaves_no_subscription_that_doubles_messages(site, broker):
    def start(topic):
        return site.gateway(source("mqtt", broker.url, f'topic = "{topic}"')).start("subscribed")

    start("devices/{device}/telemetry").stop()
    publish_all(broker.port, [("devices/probe/telemetry", '{"n": 1}')])
    gateway = start("devices/{device}/#")
    publish_all(
        broker.port, [("devices/probe/telemetry", '{"n": 2}'), ("devices/end/x", '{"n": 3}')]
    )
    wait_until(lambda: any(record["device"] == "end" for record in gateway.records()))
    assert sorted(record["values"]["n"] for record in gateway.records()) == [1, 2, 3]


def test_a_broker_that_has_lost_our_session_is_reported(site, broker):
    gateway = site.gateway(source("mqtt", broker.url)).start("subscribed")
    assert "forgotten" not in gateway.log
    broker.stop()
    broker.start()
    gateway.wait_for_log("has forgotten our session")


@pytest.mark.parametrize("baud", [9600, 250_000])
async def test_a_port_checks_parity_whatever_another_program_left_set(tmp_path, baud):
    with SerialDevice(tmp_path / "tty") as device:
        left = termios.tcgetattr(device.descriptor)
        left[0] |= termios.IGNPAR | termios.BRKINT
        termios.tcsetattr(device.descriptor, termios.TCSANOW, left)
        async with open_port(device.port, baud, "8E1") as stream:
            flags = termios.tcgetattr(stream.fileno())[0]
    assert flags & (termios.INPCK | termios.IGNPAR | termios.BRKINT) == termios.INPCK


def test_the_watchdog_is_fed_while_no_descriptor_is_free(site):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0watchdog-{site.port}")
        systemd.settimeout(10)
        told = {"NOTIFY_SOCKET": f"@watchdog-{site.port}", "WATCHDOG_USEC": "100000"}
        gateway = site.gateway().start(env=os.environ | told)
        assert [systemd.recv(99) for _ in range(5)][-1] == b"WATCHDOG=1"
        limits = resource.prlimit(gateway.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(gateway.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        queued = int(Path("/proc/sys/net/unix/max_dgram_qlen").read_text())
        assert {systemd.recv(99) for _ in range(min(queued, 20) + 5)} == {b"WATCHDOG=1"}


def test_writing_needs_no_room_in_the_temporary_folder(site):
    """It is usually on the same full disk, and a statement that touches many pages spills there."""
    times = random.Random(1).sample(range(NOW - 10**9, NOW), 6000)
    log = site.folder / "scattered.jsonl"
    log.write_text("\n".join(json.dumps({"ts": time, "n": 1}) for time in times))
    gateway = site.gateway('[devices.probe]\nprofile = "json"\n')
    with small_disk(site.folder / "temporary", 1) as temporary:
        fill(temporary)
        told = os.environ | {"SQLITE_TMPDIR": str(temporary)}
        gateway.ask("import", log, "--device", "probe", "--json", env=told)
    assert gateway.status()["records"] == 6000


def test_a_handshake_that_is_not_ascii_is_no_crash(site):
    receiver = site.receiver().start()
    with socket.create_connection(("127.0.0.1", receiver.port)) as link:
        link.sendall(b"GET / HTTP/1.1\r\nHost: \xff\r\n\r\n")
        wait_until(lambda: "dropped" in receiver.log or "crashed" in receiver.log)
    assert "it broke the WebSocket protocol" in receiver.log
