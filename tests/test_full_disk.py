"""A disk that fills up, by our own backlog or by another program."""

import json
import os
import pty
import resource
import tty
from pathlib import Path

import pytest

from tests.support.disks import fill, small_disk
from tests.support.inline import NOW, message
from tests.support.mqtt_wire import publish_all
from tests.support.processes import serial_source, source, wait_until, waystation
from tests.support.retaining import RetainingGateway
from tests.support.serial_device import SerialDevice
from waystation.clock import Stamp
from waystation.derive.engine import Engine
from waystation.intake.batches import Batch
from waystation.retention.sweeping import Sweeper
from waystation.store import losses
from waystation.store.space import RESERVE, Pressure, Reserve, measure
from waystation.upstreams.native import TRAITS
from waystation.upstreams.rules import Rules

PADDING = "x" * 1000


@pytest.fixture
def disk(site):
    with small_disk(site.folder / "ridge-1-data", 10) as folder:
        yield folder


def reading(number, **more):
    return json.dumps({"ts": NOW + number, "n": number, "pad": PADDING, **more})


def publish(broker, numbers):
    publish_all(broker.port, [("devices/probe/telemetry", reading(n)) for n in numbers])


def numbers_at(receiver, device="probe"):
    return sorted(r["values"]["n"] for r in receiver.records("--all") if r["device"] == device)


def heard_from(receiver):
    return receiver.status()["gateways"]["ridge-1"]


def test_our_own_backlog_holds_the_broker_back_and_all_arrives_unaided(site, broker, disk):
    gateway = site.gateway(source("mqtt", broker.url) + site.upstream()).start("subscribed")
    publish(broker, range(6000))
    gateway.wait_for_log("the disk is full")
    status = gateway.status()
    assert status["retention"]["disk_full"] and 1000 < status["records"] < 4000
    (site.folder / "one.json").write_text(reading(-1))
    refused = waystation(
        "import", "-c", gateway.config, site.folder / "one.json", "--device", "probe"
    )
    assert "disk is full" in refused.stderr

    receiver = site.receiver().start()
    receiver.wait_for_records(6000)
    assert numbers_at(receiver) == list(range(6000))
    assert gateway.status()["lost"] == 0 and "the store failed" not in gateway.log


def test_when_another_program_fills_it_heartbeats_and_draining_go_on(site, broker, disk):
    settings = source("mqtt", broker.url) + '[devices.probe]\nheartbeat = "1h"\n'
    gateway = site.gateway(settings + site.upstream() + 'heartbeat = "1s"\n').start("subscribed")
    publish(broker, range(1000))
    gateway.wait_for_records(1000)
    filler = fill(disk)
    publish(broker, range(1000, 4000))
    gateway.wait_for_log("the disk is full")
    publish_all(broker.port, [("devices/probe/heartbeat", json.dumps({"ts": NOW}))])
    wait_until(lambda: gateway.devices()["probe"]["liveness"] != "unknown")

    gateway.stop()
    (disk / "waystation.db-shm").unlink()  # as on a disk that root has filled, it frees nothing
    fill(disk)
    gateway.start("senders that can wait are held back")
    receiver = site.receiver().start()
    receiver.wait_for_records(4000)  # through the reserve alone
    assert numbers_at(receiver) == list(range(4000))
    assert (heard_from(receiver)["liveness"], heard_from(receiver)["lost"]) == ("live", 0)

    filler.unlink()
    publish(broker, [4000])
    receiver.wait_for_records(4001)
    gateway.wait_for_log("ready for commands", 2)
    assert not gateway.status()["retention"]["disk_full"]


def test_nothing_is_acknowledged_into_a_store_that_has_been_deleted(site, broker):
    gateway = site.gateway(source("mqtt", broker.url)).start("subscribed")
    for file in (site.folder / "ridge-1-data").glob("waystation.db*"):
        file.unlink()
    publish(broker, [1])
    gateway.wait_for_log("intake: the store failed")
    gateway.stop()
    assert len(gateway.start().wait_for_records(1)) == 1


def test_a_radio_keeps_its_positions_and_every_loss_is_reported(site, disk):
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    settings = "[devices.mast]\n" + serial_source(os.ttyname(theirs), "mast")
    gateway = site.gateway(settings + site.upstream()).start("reading /dev")
    for number in range(10_000):
        place = {"lat": 1, "lon": 2, "pad": ""} if number % 20 == 0 else {}
        os.write(ours, reading(number, **place).encode() + b"\n")
    os.write(ours, b'{"last": 1}\n')
    wait_until(lambda: gateway.status()["losses"]["records"])

    def is_all_accounted_for():
        status = gateway.status()
        return status["records"] + status["lost"] == 10_001 and status

    status = wait_until(is_all_accounted_for)
    receiver = site.receiver().start()
    wait_until(lambda: receiver.status()["records"] + heard_from(receiver).get("lost", 0) == 10_001)
    positions = [r for r in receiver.records() if r["type"] == "position"]
    assert len(positions) >= 500 - status["losses"]["frames"] and len(positions) > 250
    assert "lost" in [each["kind"] for each in receiver.ask("attention", "--json")[0]]
    for descriptor in ours, theirs:
        os.close(descriptor)


class Crowded(RetainingGateway):
    def __init__(self, folder, upstreams):
        super().__init__(folder, "")
        self.config.default_profiles["radio"] = self.config.json_profile
        self.store.reserve = Reserve(self.store.connection, self)
        engine = Engine(self.store, self.config.plan)
        self.sweeper = Sweeper(self.store, engine, self.config.retention, upstreams, ["radio"])

    def sweep(self):
        for _ in self.sweeper.sweep(Stamp(self.now, self.span)):
            pass

    def hear_by(self, source, bodies):
        arrivals = [message(body) for body in bodies]
        self.pipeline.commit([Batch(source, Stamp(self.now, self.span), arrivals)])

    @property
    def pressure(self):
        return measure(self.store.connection).pressure


def test_keeping_the_reserve_writes_next_to_nothing(gateway):
    def written():
        return int(Path("/proc/self/io").read_text().split("\nwrite_bytes: ")[1].split()[0])

    reserve, store = Reserve(gateway.store.connection, gateway), gateway.config.store_path
    before = written()
    reserve.keep()
    assert store.stat().st_size > RESERVE and written() - before < RESERVE / 4


def bodies(numbers, **more):
    return [{"ts": NOW - 10**8 + n, "n": n, "pad": PADDING, **more} for n in numbers]


def test_what_one_upstream_has_goes_first_and_counts_against_the_other(tmp_path):
    upstreams = {"hq": Rules(TRAITS), "dead": Rules(TRAITS)}
    with small_disk(tmp_path / "ridge-1", 8), Crowded(tmp_path, upstreams) as gateway:
        for start in range(0, 6000, 100):
            gateway.hear_by("sensors", bodies(range(start, start + 100)))
            gateway.acknowledge("hq")
            gateway.sweep()
            assert gateway.pressure < Pressure.FULL
        lost, kept = losses.read(gateway.store), [each["n"] for each in gateway.values()]
        assert kept == list(range(kept[0], 6000)) and lost.withheld == {"dead": kept[0]}
        assert (lost.for_upstream("hq"), lost.for_upstream("dead")) == (0, kept[0])


def test_what_a_filter_left_out_is_not_taken_for_delivered(tmp_path):
    upstreams = {"hq": Rules(TRAITS, types=frozenset(["position"])), "dead": Rules(TRAITS)}
    with small_disk(tmp_path / "ridge-1", 8), Crowded(tmp_path, upstreams) as gateway:
        count = 0
        while gateway.pressure < Pressure.FULL:
            gateway.hear_by("sensors", bodies(range(count, count := count + 50)))
            gateway.acknowledge("hq")
            gateway.sweep()
        assert len(gateway.values()) == count


@pytest.mark.parametrize("is_trusted", [True, False])
def test_shedding_follows_the_order_and_spares_what_was_acknowledged(tmp_path, is_trusted):
    with small_disk(tmp_path / "ridge-1", 8), Crowded(tmp_path, {"hq": Rules(TRAITS)}) as gateway:
        if not is_trusted:
            gateway.span = type(gateway.span)("boot", 0, None)
        gateway.hear_by("sensors", bodies(range(200)))
        gateway.hear_by("radio", bodies(range(100, 300)))  # half of which came both ways
        gateway.hear_by("radio", bodies(range(300, 400), lat=1, lon=2))
        for start in range(400, 6000, 50):
            gateway.hear_by("radio", bodies(range(start, start + 50)))
            gateway.sweep()
            assert gateway.pressure < Pressure.NO_ROOM
        lost, kept = losses.read(gateway.store), [each["n"] for each in gateway.values()]
        assert kept[:300] == [*range(200), *range(300, 400)] and kept[-1] == 5999
        assert lost.records == 6000 - len(kept) > 0 and bool(lost.raw_copies) == is_trusted
        # A later copy of what was given up is no repeat.
        assert gateway.publish(*bodies([250])).new == 1


def test_with_a_store_that_takes_no_writes_it_drains_and_counts_what_radios_lose(site):
    with SerialDevice(site.folder / "port") as port:
        settings = "[devices.mast]\n" + serial_source(site.folder / "port", "mast")
        gateway = site.gateway(settings + site.upstream() + 'heartbeat = "1s"\n')
        gateway.start("sources.mast: reading")
        port.write(b'{"n": 0}\n')
        gateway.wait_for_records(1)
        log_size = gateway.config.with_suffix(".log").stat().st_size
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (log_size + 8192, -1))
        receiver, sent = site.receiver().start(), 1

        def has_lost_some():
            nonlocal sent
            port.write(b'{"n": 1}\n')
            sent += 1
            return "frames are being lost" in gateway.log

        wait_until(has_lost_some)
        wait_until(lambda: heard_from(receiver).get("lost") and gateway.status()["lost"])
        assert receiver.status()["records"] == 1
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
        wait_until(lambda: receiver.status()["records"] + heard_from(receiver)["lost"] == sent)
