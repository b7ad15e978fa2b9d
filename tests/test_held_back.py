"""Sources whose hand-over is held back, as by a full disk, against a real broker and terminal."""

import json
import os
from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing
from paho.mqtt.publish import single

from tests.support.disks import fill, small_disk
from tests.support.modems import PluggedModem
from tests.support.mqtt_wire import publish_all
from tests.support.processes import serial_source, source, wait_until
from tests.support.serial_device import SerialDevice
from tests.test_satellite_mailbox import CONFIG as MAILBOX
from waystation.store.worker import Worker
from waystation.supervisor import Health
from waystation.transports.mqtt.queue import Lag, Window
from waystation.transports.serial.port import is_readable

TOPIC = "devices/probe/telemetry"
ACKNOWLEDGING = serial_source("tty", "weather") + 'ack = "06"\n[devices.weather]\n'


async def until(probe):
    with trio.fail_after(30):
        while not probe():
            await trio.sleep(0.01)


class Holder:
    """The real intake, whose wait for room the test ends."""

    def __init__(self, gateway, clock):
        self._gateway, self._clock = gateway, clock
        self._room, self._is_holding = trio.Event(), False

    @asynccontextmanager
    async def running(self, name, settings):
        self._gateway.restart(settings)
        self._clock.rate = 1
        intake, health = self._gateway.intake(Worker()), Health(name)
        intake.admission.wait_for_room = self._wait_for_room
        self.arrivals = []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(intake.run, Health("intake"))
            nursery.start_soon(self._gateway.config.sources[name].run, intake.inlet(name), health)
            await until(lambda: health.status.state == "up")
            self.flush = intake.flush
            yield
            nursery.cancel_scope.cancel()

    async def _wait_for_room(self, arrivals):
        if arrivals:
            self._is_holding = True
            await self._room.wait()
        self.arrivals += arrivals

    async def until_holding(self):
        await until(lambda: self._is_holding)

    async def release_after(self, seconds):
        for _ in range(seconds):  # in steps, or it would look like a stall of the whole process
            self._clock.jump(1)
            await trio.sleep(0.001)
        self._room.set()

    async def until_stored(self, count):
        await until(lambda: len(self.arrivals) >= count)
        await self.flush()


@pytest.mark.parametrize("qos", [0, 1])
async def test_what_the_broker_sent_meanwhile_is_not_taken_for_live(
    gateway, mock_clock, broker, qos
):
    def publish(number):
        single(TOPIC, json.dumps({"n": number}), qos, hostname="127.0.0.1", port=broker.port)

    holder = Holder(gateway, mock_clock)
    async with holder.running("mqtt", source("mqtt", broker.url)):
        publish(1)
        await holder.until_holding()
        publish(2)
        await holder.release_after(30)
        await holder.until_stored(2)
    assert {r["values"]["n"]: r["flags"] for r in gateway.records()}[2] == ["queued"]


def test_after_days_of_pings_only_the_answer_to_the_last_shows_that_we_have_caught_up():
    lag, now = Lag(Window(), resumed=True, now=0), 5000 * 45
    for number in range(1, 5001):
        lag.pinged(number * 45)
    for _ in range(4999):
        lag.answered(now)
    assert lag.is_behind
    lag.answered(now)
    assert not lag.is_behind


@pytest.fixture
def device(tmp_path):
    with SerialDevice(tmp_path / "tty") as device:
        yield device


async def acks_until_after(device, holder, frame):
    """All that the device has been sent, once the source is done with this frame."""
    device.write(frame + b"\n")
    await until(lambda: holder.arrivals and holder.arrivals[-1].payload == frame)
    await holder.flush()
    await until(lambda: is_readable(device.descriptor))
    await trio.testing.wait_all_tasks_blocked()
    return os.read(device.descriptor, 99)


async def test_a_frame_repeated_meanwhile_is_one_reading_and_gets_one_ack(
    gateway, mock_clock, device
):
    """Any more would pass for those of frames that are not on disk yet."""
    holder = Holder(gateway, mock_clock)
    async with holder.running("mast", ACKNOWLEDGING):
        device.write('{"wind": 1}\n')
        await holder.until_holding()
        device.write('{"wind": 1}\n' * 5)
        await holder.release_after(30)
        await holder.until_stored(6)
        holder.arrivals.clear()
        assert await acks_until_after(device, holder, b'{"wind": 1}') == b"\x06"
        assert gateway.values() == [{"wind": 1}]
        holder.arrivals.clear()
        assert await acks_until_after(device, holder, b'{"wind": 1}') == b"\x06"
    assert gateway.values() == [{"wind": 1}] * 2


async def test_frames_that_waited_in_the_port_say_so_and_measure_no_clock(
    gateway, mock_clock, device
):
    stated = 1_700_000_000_000
    holder = Holder(gateway, mock_clock)
    async with holder.running("mast", ACKNOWLEDGING):
        device.write('{"n": 1}\n')
        await holder.until_holding()
        device.write('{"n": 2}\n' + json.dumps({"n": 3, "ts": stated, "sent_ts": stated}) + "\n")
        await holder.release_after(30)
        await holder.until_stored(3)
        assert await acks_until_after(device, holder, b'{"n": 4}') == b"\x06" * 4
    found = {r["values"]["n"]: (r["time_source"], r["flags"]) for r in gateway.records()}
    live, queued = ("gateway", []), ("gateway", ["queued"])
    assert found == {1: live, 2: queued, 3: ("device", []), 4: live}


def test_on_a_full_disk_the_modem_is_still_read_and_the_daemon_stops(site, broker):
    with (
        small_disk(site.folder / "ridge-1-data", 8) as disk,
        PluggedModem(site.folder / "modem", print) as plugged,
    ):
        gateway = site.gateway(source("mqtt", broker.url) + MAILBOX)
        gateway.start("subscribed").wait_for_log("reading the mailbox")
        fill(disk)
        publish_all(broker.port, [(TOPIC, json.dumps({"pad": "x" * 1000}))] * 3000)
        gateway.wait_for_log("the disk is full")
        plugged.modem.queued.append(b'{"level": 1}')
        plugged.write(plugged.modem.ring())
        wait_until(lambda: gateway.records("--device", "hut"))
        gateway.stop()
