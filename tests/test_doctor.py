"""Doctor's checks of the box itself."""

import os
import pty
import select
import socket
import subprocess

import pytest
import serial
from paho.mqtt import client as paho

from tests.support.air import Air, run
from tests.support.broker import Mosquitto, free_port
from tests.support.bus import private_bus
from tests.support.doctoring import about, doctor, findings
from tests.support.faketime import wrong_clock
from tests.support.inline import NOW, message
from tests.support.processes import COMMAND, serial_source, source, wait_until
from waystation.clock import ClockSpan, Stamp
from waystation.doctor import permissions
from waystation.doctor.bluetooth import judge_adapters
from waystation.doctor.disk import buffer_left, bytes_per_day
from waystation.doctor.patient import admit
from waystation.times import DAY, HOUR

MQTT = "sources.mqtt"


def verdicts(found, check, subject=""):
    return [(f.verdict, f.message) for f in found if (f.check, f.subject) == (check, subject)]


def remembers(broker, client_id):
    client, answers = paho.Client(paho.CallbackAPIVersion.VERSION2, client_id, False), []
    client.on_connect = lambda _, __, flags, *___: answers.append(flags.session_present)
    client.connect("127.0.0.1", broker.port)
    wait_until(lambda: client.loop(0.05) or answers)
    client.disconnect()
    return answers[0]


def test_a_default_queue_is_no_go_and_the_probe_disturbs_nothing(site):
    with Mosquitto(site.folder, "max_queued_messages 1000") as broker:
        gateway = site.gateway(source("mqtt", broker.url, 'topic = "{device}/#"'))
        gateway.start("subscribed to").wait_for_log("ready for commands")
        found = findings(gateway.config)
        queue = about(found, "queue", MQTT)
        assert queue.verdict == "fail" and "only 1,0" in queue.message
        assert "heard nothing" in about(found, "source", MQTT).message
        status = gateway.status()
        assert (status["actors"][MQTT]["restarts"], status["undecodable"]) == (0, 0)
        assert not remembers(broker, "waystation-ridge-1-mqtt-doctor")


@pytest.mark.parametrize(
    ("conf", "keys", "verdict", "cause"),
    [
        ("", 'protocol = "3.1.1"', "ok", None),
        ("acl_file {}/acl", "", "warn", None),
        ("allow_anonymous false", "", "fail", "credentials"),
    ],
)
def test_other_brokers(site, conf, keys, verdict, cause):
    (site.folder / "acl").write_text("topic readwrite devices/#\n")
    with Mosquitto(site.folder, conf.format(site.folder)) as broker:
        found = findings(site.gateway(source("mqtt", broker.url, keys)).config)
    queue = about(found, "queue", MQTT)
    assert (queue.verdict, queue.cause) == (verdict, cause), queue


def test_serial_ports_are_judged_without_being_opened(site):
    far, near = pty.openpty()
    (site.folder / "ttyUSB0").symlink_to(os.ttyname(near))
    os.close(near)
    satellite = '[upstreams.sky]\ntype = "iridium"\nport = "ttyUSB0"\nno_ip_link = true\n'
    tariff = "allow_plaintext = true\nmax_messages_per_day = 24\n"
    ports = "[devices.probe]\n" + serial_source("absent", "probe") + satellite + tariff
    config = site.gateway(ports).config
    found = findings(config)
    assert about(found, "config").verdict == "ok"
    assert "is missing" in about(found, "port", "sources.mast").message
    assert [v for v, _ in verdicts(found, "port", "upstreams.sky")] == ["ok", "warn"]
    assert "costs money" in about(found, "upstream", "upstreams.sky").message
    with serial.Serial(str(site.folder / "ttyUSB0"), exclusive=True):
        assert not select.select([far], [], [], 0)[0]
        verdict, said = verdicts(findings(config), "port", "upstreams.sky")[0]
    assert verdict == "fail" and f"(process {os.getpid()})" in said
    os.close(far)


def test_a_busy_port_and_a_packet_forwarder(site):
    port, name = free_port(), "sources.lora"
    gateway = site.gateway(f'[{name}]\ntype = "semtech-udp"\nlisten = "127.0.0.1:{port}"\n')
    with socket.socket(type=socket.SOCK_DGRAM) as other:
        other.bind(("127.0.0.1", port))
        assert f"(process {os.getpid()})" in about(findings(gateway.config), "port", name).message
    assert "is free" in about(findings(gateway.config), "port", name).message
    gateway.start("listening on").wait_for_log("ready for commands")
    found = findings(gateway.config)
    assert about(found, "port", name).verdict == "ok"
    assert "no packet forwarder" in about(found, "radio", name).message
    with socket.socket(type=socket.SOCK_DGRAM) as forwarder:
        forwarder.sendto(b"\x02\x00\x01\x02" + bytes(8), ("127.0.0.1", port))
    wait_until(lambda: about(findings(gateway.config), "radio", name).verdict == "ok")


def test_bluetooth(site, monkeypatch):
    config = site.gateway('[sources.ble]\ntype = "ble"\n').config

    def said():
        return about(findings(config), "radio", "sources.ble").message

    with private_bus(site.folder) as address:
        monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", address)
        assert said() == "bluetoothd is not running"
        bluez = (air := Air(address)).start(None)
        assert said() == "there is no Bluetooth adapter"
        run(bluez.plug_in, "hci0")
        assert said() == "the Bluetooth adapter hci0 is on"
        air.stop()
    off, switch = {"hci0": {"Address": "", "Powered": False}}, site.folder / "rfkill/rfkill0"
    switch.mkdir(parents=True)
    for soft, state in ("0", "is off"), ("1", "is blocked"):
        for name, text in {"name": "hci0", "soft": soft, "hard": "0"}.items():
            (switch / name).write_text(f"{text}\n")
        assert judge_adapters("", None, off, switch.parent).message.endswith(state)


def test_days_of_buffer_follow_from_the_measured_rate(gateway):
    def rate(at):
        return bytes_per_day(gateway.store, Stamp(at, ClockSpan("boot", 0, "system")))

    assert rate(NOW) is None and "unknown" in buffer_left(10**9, None).message
    for hour in range(48):
        gateway.take(*(message({"n": n}) for n in range(10)), at=NOW + hour * HOUR)
    used = gateway.store.removal.bytes_used_and_free()[0]
    assert rate(NOW + 2 * DAY) == pytest.approx(used / 2)
    assert rate(NOW + 8 * DAY) == pytest.approx(used / 2 / 7)
    assert rate(NOW + 30 * DAY) is None
    left = [buffer_left(64 * 10**6 + days * 10**6, 10**6) for days in (3, 30, 300)]
    assert [each.verdict for each in left] == ["fail", "warn", "ok"]
    assert "lasts 30d, at 1 MB a day" in left[1].message


def test_permissions_are_judged_for_the_daemons_user(site, monkeypatch):
    config = site.gateway(site.upstream()).config
    token, data = site.folder / "ridge-1.token", site.folder / "ridge-1-data"
    data.mkdir(0o700)
    site.folder.chmod(0o755)

    def said():
        return [each.message for each in permissions.check_permissions(admit(config))]

    token.chmod(0o644)
    assert said() == [f"any user can read {token}"]
    token.chmod(0o600)
    assert "are private" in said()[0]
    monkeypatch.setattr(permissions, "daemon_user", lambda _: permissions.User(54321, frozenset()))
    assert [each.split(",")[0] for each in said()] == [
        f"the user 54321 cannot write {data}",
        f"the user 54321 cannot read {token}",
    ]


def test_a_clock_that_was_never_set_is_no_go(site):
    config = site.gateway(trust="auto").config
    found = doctor(config, env=wrong_clock(site.folder, -40 * 365 * 86400))
    assert (about(found, "clock").verdict, about(found, "clock").cause) == ("fail", "clock")


def test_a_receiver(site):
    receiver = site.receiver(f'[api]\nlisten = "127.0.0.1:{free_port()}"\n')
    assert about(findings(receiver.config), "daemon").verdict == "fail"
    receiver.start().wait_for_log("serving readers")
    found = findings(receiver.config)
    assert [each for each in found if each.verdict == "fail"] == []
    assert all("listens" in about(found, "port", name).message for name in ("receiver", "api"))


def test_the_sound_parts_of_a_faulty_config_are_still_checked(site):
    config = site.gateway('[sources.odd]\ntype = "mqt"\n' + site.upstream()).config
    found = findings(config)
    assert "Did you mean mqtt?" in about(found, "config").message
    assert about(found, "upstream", "upstreams.hq").cause == "refused"
    (site.folder / "ridge-1-data").mkdir()
    (site.folder / "ridge-1-data/waystation.db").write_bytes(b"junk" * 1000)
    assert "damaged" in about(findings(config), "store").message
    for text in "[gateway", "[gateway]", "[receiver]\ndatabase = 1":
        config.write_text(text)
        assert verdicts(findings(config), "config")[0][0] == "fail"


def test_on_a_narrow_terminal_text_stays_text(site):
    config = site.gateway("[devices.probe]\n" + serial_source(r"/a\u001b[2J", "probe")).config
    far, near = pty.openpty()
    narrow = os.environ | {"COLUMNS": "40"}
    with subprocess.Popen([COMMAND, "doctor", "-c", config], stdout=near, env=narrow) as process:
        os.close(near)
        shown = b""
        while b"to look at" not in shown:
            shown += os.read(far, 4096)
    os.close(far)
    assert process.returncode == 1 and b"NO GO" in shown
    assert b"\x1b[2J" not in shown and rb"/a\x1b[2J" in shown
