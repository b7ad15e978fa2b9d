"""A few messages a second, by every path."""

import itertools
import json
import math
import os
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import trio

from tests.simulation.kills import publish
from tests.simulation.ledger import four_kinds
from tests.simulation.soak.station import DEV_EUI, SHED_ADDRESS
from tests.support import chirpstack, lorawan
from tests.support.air import BTHOME, bthome
from tests.support.mqtt_wire import publish_all
from waystation.errors import LinkError
from waystation.profile import Frame
from waystation.times import now
from waystation.transports.ble.fake_bluez import Peripheral
from waystation.transports.satellite.simulators import directip

UNACKNOWLEDGED = ("shed", "tracker")  # the radios' devices, which the ledger does not hold
_PAGES = ("/", "/devices", "/device?name=probe-1&span=1h", "/metrics", "/health")
_ACK_TIMEOUT = 30


class Load:
    def __init__(self, station, ledger):
        self._station, self._ledger = station, ledger
        self._shed = Peripheral(SHED_ADDRESS, None)
        self._done = threading.Event()
        self.holding_port = threading.Lock()

    @contextmanager
    def running(self):
        intervals = {
            self._mqtt: 0.5,
            self._heartbeat: 3,
            self._network_server: 2,
            self._lora_radio: 2,
            self._serial: 1,
            self._ble: 1,
            self._satellite: 3,
            self._visit: 4,
        }
        with ThreadPoolExecutor(len(intervals)) as pool:
            senders = [pool.submit(self._repeat, *each) for each in intervals.items()]
            try:
                yield
            finally:
                self._done.set()
        for sender in senders:
            sender.result()

    def _repeat(self, send, interval):
        for number in itertools.count(1):
            if self._done.wait(interval):
                return
            with suppress(OSError, EOFError):  # a fault is under way
                send(number)

    def _timed(self, device, number):
        time, values = now(), {"n": number}
        body = json.dumps({"ts": time, "values": values}).encode()
        return self._ledger.note(device, values, time), body

    def _mqtt(self, number):
        publish(self._station.broker, four_kinds(self._ledger, number, now(), devices=10))

    def _heartbeat(self, number):
        if number % 20 < 15:  # and then it goes dark
            beat = "devices/probe-0/heartbeat", json.dumps({"ts": now()})
            publish_all(self._station.broker.port, [beat])

    def _network_server(self, number):
        entry, body = self._timed("tank", number)
        publish_all(self._station.broker.port, [chirpstack.uplink(DEV_EUI, 1, body, number)])
        entry.acknowledged += 1

    def _lora_radio(self, number):
        fix = {"lat": -24 + math.sin(number / 50) / 100, "lon": 31.5}
        datagram = lorawan.push(lorawan.frame(number, json.dumps(fix).encode()))
        with socket.socket(type=socket.SOCK_DGRAM) as link:
            link.sendto(datagram, ("127.0.0.1", self._station.udp_port))

    def _serial(self, number):
        """An acknowledgement names no frame, so none may be left over from an earlier one."""
        entry, body = self._timed("weather", number)
        with self.holding_port:
            port = self._station.port
            port.write(body + b"\n")
            if select.select([port.descriptor], [], [], _ACK_TIMEOUT)[0]:
                entry.acknowledged += os.read(port.descriptor, 100) == b"\x06"
            else:
                port.unplug()
                port.plug_in()

    def _ble(self, number):
        hundredths = 2400 + round(300 * math.sin(number / 10))
        self._station.air.advertise(self._shed, {BTHOME: bthome(number % 256, hundredths)})

    def _satellite(self, number):
        config = self._station.config
        entry, body = self._timed("buoy", number)

        async def deliver():
            async with directip(config.sources["iridium"], config.devices["buoy"]).play() as send:
                await send([Frame(body, "satellite", None, now())])

        try:
            trio.run(deliver)
            entry.acknowledged += 1
        except* LinkError:
            pass

    def _visit(self, number):
        answer = self._station.web.get(_PAGES[number % len(_PAGES)])
        assert answer.status != 500, answer.text
