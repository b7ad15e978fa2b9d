"""Silence is explained, or shown as unexplained."""

import json
import threading
from contextlib import contextmanager

import pytest
import trio

from tests.support import rigs
from tests.support.broker import Mosquitto
from tests.support.bus import private_bus
from tests.support.chirpstack import uplink
from tests.support.inline import COLLAR
from tests.support.mqtt_wire import publish_all
from tests.support.processes import serial_source, source, wait_until
from tests.support.serial_device import SerialDevice
from waystation import times
from waystation.clock import Clock
from waystation.liveness.monitor import Monitor
from waystation.liveness.states import Ear, Watch
from waystation.supervisor import Health
from waystation.times import HOUR

PROBE = '[devices.probe]\nheartbeat = "1s"\n'


@contextmanager
def repeatedly(action):
    done = threading.Event()

    def loop():
        while not done.wait(0.2):
            action()

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def publishing(broker, kind, age=0):
    def publish():
        body = {"ts": times.now() - age} | ({"a": 1} if kind == "telemetry" else {})
        publish_all(broker.port, [(f"devices/probe/{kind}", json.dumps(body))])

    return repeatedly(publish)


def test_every_state_in_turn_at_the_gateway_and_the_receiver(site, tmp_path):
    with Mosquitto(tmp_path) as broker:
        receiver = site.receiver().start()
        gateway = site.gateway(source("mqtt", broker.url) + site.upstream() + PROBE).start("hears")

        def see(state):
            for daemon in (gateway, receiver):
                daemon.wait_for_liveness("probe", state)

        with publishing(broker, "heartbeat"):
            with publishing(broker, "telemetry"):
                see("live")
            see("quiet")
        see("dark")
        with publishing(broker, "heartbeat"), publishing(broker, "telemetry", age=HOUR):
            see("replaying")
    see("unknown")
    assert gateway.devices()["probe"]["as_of"]

    gateway.wait_until_delivered()
    for daemon in (gateway, receiver):
        (intervals,) = daemon.ask("devices", "--history", "probe")
        states = iter(each["liveness"] for each in intervals)
        assert all(state in states for state in ("live", "quiet", "dark", "replaying", "unknown"))
        assert [each["end"] for each in intervals] == [e["start"] for e in intervals[1:]] + [None]
        assert len(intervals) < 12
        assert daemon.status()["records"] == len(daemon.records("--all"))
        assert {record["type"] for record in daemon.records("--all")} == {"measurement"}


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_stopped_gateway_is_dark_and_its_devices_unknown(site, broker, end):
    receiver = site.receiver().start()
    gateway = site.gateway(source("mqtt", broker.url) + site.upstream() + PROBE).start()
    with publishing(broker, "heartbeat"):
        receiver.wait_for_liveness("probe", "quiet")
        shown = receiver.status()["gateways"]["ridge-1"]
        assert (shown["liveness"], shown["clock_vouched_by"]) == ("live", "system")
        assert shown["disk_free_mb"] > 0
        getattr(gateway, end)()
        receiver.wait_for_liveness("probe", "unknown")
        assert gateway.devices()["probe"]["liveness"] == "unknown"
        assert receiver.status()["gateways"]["ridge-1"]["liveness"] == "dark"
        assert [item["kind"] for item in receiver.ask("attention")[0]] == ["gateway_dark"]
        gateway.start().wait_for_liveness("probe", "quiet")
    gateway.stop()
    (intervals,) = gateway.ask("devices", "--history", "probe")
    assert [each["liveness"] for each in intervals][:3] == ["quiet", "unknown", "quiet"]


def test_restarts_forget_no_silent_device_and_leave_no_dead_gateway_live(site, broker):
    settings = source("mqtt", broker.url, 'heartbeat = "1s"') + serial_source("gone", "mast")
    receiver = site.receiver().start()
    gateway = site.gateway(settings + "[devices.mast]\n" + site.upstream()).start("hears")
    publish_all(broker.port, [("devices/probe/heartbeat", "")])
    gateway.wait_for_liveness("probe", "dark")
    gateway.stop()
    gateway.start("connected to").wait_for_liveness("probe", "dark")
    receiver.wait_for_liveness("probe", "dark")
    receiver.kill()
    gateway.kill()
    assert receiver.start().status()["gateways"]["ridge-1"]["liveness"] == "dark"


def test_a_heartbeat_overtakes_a_backlog_and_a_retained_one_counts_for_nothing(site, broker):
    publish_all(broker.port, [("devices/ghost/heartbeat", "")], retain=True)
    gateway = site.gateway(source("mqtt", broker.url, 'heartbeat = "1h"')).start("subscribed")
    gateway.stop()
    publish_all(broker.port, [("devices/busy/telemetry", '{"a": 1}')] * 300_000)
    gateway.start("hears")
    publish_all(broker.port, [("devices/probe/heartbeat", "")])
    wait_until(lambda: "probe" in gateway.devices())
    assert gateway.status()["records"] < 300_000
    assert gateway.devices()["probe"]["liveness"] == "quiet" and "ghost" not in gateway.devices()


def test_heartbeats_among_data_are_no_records(site, broker):
    devices = COLLAR + 'heartbeat = "1h"\n[devices.mast]\nheartbeat = "1h"\n'
    settings = source("chirpstack", broker.url) + serial_source("tty", "mast") + devices
    with SerialDevice(site.folder / "tty") as device:
        gateway = site.gateway(settings).start("subscribed")
        gateway.wait_for_log("mast: reading")
        device.write(f'HB\n{{"ts": {times.now()}}}\nHB {times.now() - HOUR}\n')
        publish_all(
            broker.port, [uplink("0011223344556677", 222, (times.now() + HOUR).to_bytes(8))]
        )
        for name in ("mast", "collar-7"):
            gateway.wait_for_liveness(name, "quiet")
        errors = {name: round(d["clock_ahead_ms"] / HOUR) for name, d in gateway.devices().items()}
    status = gateway.status()
    assert (errors, status["records"], status["undecodable"]) == ({"mast": -1, "collar-7": 1}, 0, 0)


@pytest.mark.parametrize("name", ["ble", "semtech-udp"])
def test_a_radio_that_hears_nothing_at_all_makes_devices_unknown_and_never_dark(
    site, tmp_path, monkeypatch, name
):
    profile = 'profile = "ruuvi"' if name == "ble" else 'profile = "json"\nheartbeat_port = 1'
    with private_bus(tmp_path) as address:
        monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", address)
        gateway = site.gateway(
            rigs.rig(site, [name], "tag", f'{profile}\nheartbeat = "1s"')
        ).start()
        rigs.wait_until_ready(gateway, [name])
        rigs.simulate(gateway, [name], "tag", "--count", 4, "--interval", "200ms")
        wait_until(lambda: len(gateway.ask("devices", "--history", "tag")[0]) > 1)
        gateway.wait_for_liveness("tag", "unknown")
    states = [each["liveness"] for each in gateway.ask("devices", "--history", "tag")[0]]
    assert (
        states[0] in ("quiet", "live")
        and "dark" not in states[states.index("quiet" if "quiet" in states else "live") :]
    )


def test_dark_needs_an_ear_that_is_open_and_hears_something_else():
    watch = Watch(interval=10)
    watch.beat_at = 100
    assert watch.state(120, Ear(0))[0] == "quiet"
    assert watch.state(130, Ear(0))[0] == "dark"
    assert watch.state(130, Ear(0, heard_at=125))[0] == "dark"
    for ear in (Ear(None), Ear(0, heard_at=100), Ear(open_since=120), Ear(0, 115, deaf_at=125)):
        assert watch.state(130, ear)[0] == "unknown"


def test_a_device_that_reports_less_often_than_it_beats_stays_live():
    watch, states = Watch(interval=60), []
    for now in range(0, 36_000, 60):
        watch.beat_at = now
        if now % 900 == 0:
            watch.note_data(now, oldest_age=1)
        states.append(watch.state(now, Ear(0))[0])
    assert set(states[60:]) == {"live"} and "quiet" in states


async def test_a_device_that_is_added_later_has_its_whole_time_to_beat(gateway, autojump_clock):
    (ear := Health("sources.sensors")).up("listening")
    monitor = Monitor(gateway.config, Clock(trust_system=True), {"sensors": ear})
    async with trio.open_nursery() as nursery:
        nursery.start_soon(monitor.run, Health("heartbeat"))
        await trio.sleep(3600)
        gateway.restart(PROBE)
        monitor.configure(gateway.config)
        for state in ("unknown", "dark"):
            await trio.sleep(2)
            assert monitor.sightings()["probe"].liveness == state
            await trio.sleep(60)
        nursery.cancel_scope.cancel()
