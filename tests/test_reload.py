"""A reload restarts only what has changed, and the watchdog is fed only by progress."""

import json
import os
import signal
import socket
import threading
import time
from contextlib import contextmanager

import pytest

from tests.bench.publisher import Publisher
from tests.support import rigs
from tests.support.broker import free_port
from tests.support.mqtt_wire import publish_packet
from tests.support.processes import serial_source, source, wait_until, waystation
from tests.support.serial_device import SerialDevice
from waystation import control, times
from waystation.config.files import ConfigFile
from waystation.config.gateway import load
from waystation.crew import Changes, compare

PROBE = '[devices.probe]\nprofile = "json"\nheartbeat = "1h"\n'


def reload(daemon):
    (said,) = daemon.ask("reload")
    return said["started"], said["changed"], said["stopped"]


def ask_reload(gateway):
    """As the command does, without the cost of starting it."""
    with control.connect(gateway.config.parent / "ridge-1-data/waystation.db") as client:
        return control.reload(client, gateway.config)


def actors(gateway):
    return {name: (a["state"], a["since"]) for name, a in gateway.status()["actors"].items()}


def wait_until_up(gateway, *names):
    wait_until(lambda: all(actors(gateway).get(name, "?")[0] == "up" for name in names))


@contextmanager
def load_on(broker):
    """Publishes numbered readings without times, of which a repeat would show. Gives their list."""
    publisher, sent, done = Publisher(broker.port), [], threading.Event()

    def publish():
        while not done.wait(0.005) and len(sent) < 60_000:
            body = json.dumps({"n": len(sent)}).encode()
            publisher.send(publish_packet("devices/probe/telemetry", body, len(sent) + 1))
            sent.append(len(sent))

    (thread := threading.Thread(target=publish)).start()
    try:
        yield sent
    finally:
        done.set()
        thread.join()


def numbers_at(receiver, count):
    return sorted(each["values"]["n"] for each in receiver.wait_for_records(count))


def test_a_hundred_reloads_under_load_and_a_bad_one_restart_and_lose_nothing(site, broker):
    receiver = site.receiver().start()
    gateway = site.gateway(source("mqtt", broker.url) + site.upstream() + PROBE).start()
    wait_until_up(gateway, "sources.mqtt", "sources.mqtt.heartbeats", "upstreams.hq")
    before, good = actors(gateway), gateway.config.read_text()
    with load_on(broker) as sent:
        for _ in range(100):
            gateway.process.send_signal(signal.SIGHUP)
            assert ask_reload(gateway) == Changes([], [], [])
        gateway.config.write_text(good.replace("url =", "ulr =", 1))
        gateway.process.send_signal(signal.SIGHUP)
        gateway.wait_for_log("Did you mean url?")
        assert "Did you mean url?" in waystation("reload", "-c", gateway.config).stderr
        gateway.config.write_text(good.replace('"north"', '"south"'))
        assert "gateway.site: cannot change" in waystation("reload", "-c", gateway.config).stderr
        gateway.config.write_text(good.replace("-data", "-moved"))
        assert "nothing to reload" in waystation("reload", "-c", gateway.config).stderr
        gateway.config.write_text(good)
    assert numbers_at(receiver, len(sent)) == sent
    assert actors(gateway) == before
    assert broker.log.read_text().count("as waystation") == 2


def test_parts_that_are_renewed_under_load_lose_and_double_nothing(site, broker):
    receiver = site.receiver().start()
    gateway = site.gateway(source("mqtt", broker.url) + site.upstream()).start()
    wait_until_up(gateway, "sources.mqtt")
    with load_on(broker) as sent:
        for turn in range(1, 11):
            beat = f'heartbeat = "{turn}h"\n'
            site.gateway(source("mqtt", broker.url, beat) + site.upstream() + beat)
            assert ask_reload(gateway).changed == ["sources.mqtt", "upstreams.hq", "intake"]
            wait_until_up(gateway, "sources.mqtt")
    assert numbers_at(receiver, len(sent)) == sent


def test_sources_upstreams_and_heartbeats_come_and_go(site, broker):
    receiver, gateway = site.receiver().start(), site.gateway().start()
    mqtt = source("mqtt", broker.url)
    site.gateway(mqtt + site.upstream())
    assert reload(gateway) == (["sources.mqtt", "upstreams.hq"], ["intake"], [])
    wait_until_up(gateway, "sources.mqtt", "sources.mqtt.heartbeats")
    site.gateway(mqtt + site.upstream() + PROBE)
    assert reload(gateway) == ([], ["intake", "derive"], [])
    publisher = Publisher(broker.port)
    publisher.send(publish_packet("devices/probe/heartbeat", b"{}", 1))
    publisher.send(publish_packet("devices/probe/telemetry", b'{"n": 0}', 2))
    gateway.wait_for_liveness("probe", "live")
    site.gateway(mqtt + site.upstream() + PROBE.replace("probe]", 'mast]\ntopic_id = "probe"'))
    reload(gateway)
    assert {name: row["liveness"] for name, row in gateway.devices().items()} == {"mast": "live"}
    assert numbers_at(receiver, 1) == [0]
    site.gateway()
    assert reload(gateway)[2] == ["sources.mqtt", "upstreams.hq"]
    assert not [name for name in actors(gateway) if "." in name]
    gateway.wait_for_liveness("mast", "unknown")
    gateway.stop()


@pytest.mark.parametrize(
    ("old", "new", "renewed"),
    [
        ("", "# a comment\n", []),
        ("dev_addr", 'assignments = [{ entity = "rhino" }]\ndev_addr', []),
        ("[devices.", '[devices.new]\ndev_eui = "1111111111111111"\n[devices.', ["folder"]),
        ("[devices.", '[devices.new]\nble_name = "tag"\n[devices.', ["ble", "folder"]),
        ("260b1a2c", "260b1a2d", ["ble", "serial", "iridium-modem", "folder", "sky"]),
        ("= 1000000", "= 5", ["iridium-modem", "sky"]),
    ],
)
def test_an_edit_renews_only_the_links_that_depend_on_it(site, broker, old, new, renewed):
    sky = '[upstreams.sky]\ntype = "iridium"\nport = "iridium-modem.tty"\nno_ip_link = true\n'
    sky += "allow_plaintext = true\nmax_messages_per_day = 4\n"
    text = site.upstream() + sky + rigs.rig(site, rigs.PATHS, "collar", broker=broker)
    running = load(ConfigFile(site.gateway(text).config), links=True)
    path = site.gateway(text.replace(old, new, 1)).config
    config = load(ConfigFile(path), links=True, running=running)
    changed = compare(running.signatures, config.signatures).changed
    assert [name.partition(".")[2] for name in changed if "." in name] == renewed
    assert config.upstreams["sky"][0].modem is config.sources["iridium-modem"]
    for name, kept in config.sources.items():
        assert (kept is running.sources[name]) == (name not in renewed)


def test_a_new_token_in_the_same_file_takes_effect_on_both_sides(site, database_url):
    receiver = site.receiver(database=database_url).start()
    gateway = site.gateway(site.upstream()).start("connected to")
    (site.folder / "ridge-1.token").write_text("b" * 32)
    receiver.process.send_signal(signal.SIGHUP)
    receiver.wait_for_log("reloaded: renewed gateways")
    assert reload(gateway) == ([], ["upstreams.hq"], [])
    gateway.wait_for_log("connected to", 2)


def test_a_receiver_moves_its_listener_and_gains_an_api_but_keeps_its_store(site):
    receiver, port, api = site.receiver().start(), free_port(), free_port()
    text = receiver.config.read_text().replace(str(site.port), str(port))
    receiver.config.write_text(f'{text}[api]\nlisten = "127.0.0.1:{api}"\n')
    assert reload(receiver) == (["api"], ["listener"], [])
    receiver.wait_for_log("serving readers")
    site.gateway(site.upstream(url=f"ws://127.0.0.1:{port}")).start("connected to")
    receiver.config.write_text(text.replace("received.db", "other.db"))
    receiver.process.send_signal(signal.SIGHUP)
    receiver.wait_for_log("not reloaded: receiver.database: cannot change")


def test_a_receiver_keeps_its_port_if_the_new_one_is_taken(site, broker):
    receiver = site.receiver().start()
    receiver.config.write_text(
        receiver.config.read_text().replace(str(site.port), str(broker.port))
    )
    assert "already in use" in waystation("reload", "-c", receiver.config).stderr
    site.gateway(site.upstream()).start("connected to")


def test_a_renamed_serial_device_keeps_the_lines_that_were_on_their_way(site):
    def configure(name):
        return site.gateway(serial_source("mast.tty", name) + f"[devices.{name}]\n")

    with SerialDevice(site.folder / "mast.tty") as device:
        gateway = configure("old").start("mast: reading")
        device.write(b'{"n": 0}\n')
        wait_until(gateway.records)
        for number in range(1, 4):  # commits are spaced, so most of these wait in memory
            device.write(b'{"n": %d}\n' % number)
            time.sleep(0.02)
        configure("new")
        ask_reload(gateway)
        gateway.stop()
    assert list(gateway.devices()) == ["new"]


def test_a_notice_in_flight_outlives_a_change_of_devices(site):
    rules = """
        [alarms.hot]
        type = "threshold"
        metric = "t"
        above = 40
        [notify.slow]
        type = "command"
        command = ["sh", "-c", "echo $$ >> ran; until [ -e go ]; do sleep 0.05; done; touch done"]
    """
    gateway = site.gateway(rules + PROBE).start("derive.alarms")
    (log := site.folder / "probe.jsonl").write_text(json.dumps({"ts": times.now(), "t": 50}))
    gateway.ask("import", log, "--device", "probe")
    wait_until((site.folder / "ran").exists)
    site.gateway(f"{rules}{PROBE}[devices.other]\n")
    assert "derive" in reload(gateway)[1]
    (site.folder / "go").touch()
    wait_until((site.folder / "done").exists)
    assert len((site.folder / "ran").read_text().split()) == 1


STUCK_STORE = """
import os, time
from waystation.intake.pipeline import Pipeline
commit = Pipeline.commit
def stuck(self, batches):
    while os.path.exists("stuck"):
        open("entered", "w").close()
        time.sleep(0.02)
    return commit(self, batches)
Pipeline.commit = stuck
"""


def test_the_watchdog_is_fed_while_links_are_down_and_starved_while_the_store_hangs(site):
    (site.folder / "sitecustomize.py").write_text(STUCK_STORE)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0watchdog-{site.port}")
        systemd.settimeout(30)
        told = {"NOTIFY_SOCKET": f"@watchdog-{site.port}", "WATCHDOG_USEC": "200000"}
        environment = os.environ | told | {"PYTHONPATH": str(site.folder)}
        gateway = site.gateway(site.upstream() + PROBE).start(env=environment, cwd=site.folder)
        assert [systemd.recv(99) for _ in range(4)] == [b"READY=1", *[b"WATCHDOG=1"] * 3]
        (site.folder / "stuck").touch()
        (log := site.folder / "probe.jsonl").write_text('{"n": 1}')
        asking = threading.Thread(target=gateway.ask, args=("import", log, "--device", "probe"))
        asking.start()
        wait_until((site.folder / "entered").exists)
        time.sleep(0.2)  # for a ping that was already earned
        systemd.setblocking(False)
        with pytest.raises(BlockingIOError):
            for _ in range(10_000):
                systemd.recv(99)
        systemd.settimeout(0.5)
        with pytest.raises(TimeoutError):
            systemd.recv(99)
        (site.folder / "stuck").unlink()
        asking.join()
        systemd.settimeout(30)
        assert systemd.recv(99) == b"WATCHDOG=1"
