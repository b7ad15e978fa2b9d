"""What goes wrong around a gateway that itself keeps running. Each fault lasts a few seconds."""

import socket
import subprocess
import time
from contextlib import ExitStack

from tests.support import lorawan
from tests.support.air import run
from tests.support.disks import fill
from tests.support.mqtt_wire import publish_all
from tests.support.processes import COMMAND, waystation

_SPARE_DEVICE = '[devices.spare]\nheartbeat = "1h"\n'


class Faults:
    def __init__(self, station, load, chance):
        self._station, self._load, self._chance = station, load, chance

    def endlessly(self):
        """In rounds, so that each period has its share of every kind."""
        kinds = [
            self.broker_restart,
            self.receiver_kill,
            self.cut_links,
            self.half_open_link,
            self.unplugged_port,
            self.unplugged_adapter,
            self.reload,
            self.bad_frames,
            self.slow_readers,
            *([self.full_disk] if self._station.disk else []),
        ]
        while True:
            yield from self._chance.sample(kinds, len(kinds))

    def _last(self):
        time.sleep(self._chance.uniform(1, 6))

    def broker_restart(self):
        self._station.broker.stop()
        self._last()
        self._station.broker.start()

    def receiver_kill(self):
        self._station.receiver.kill()
        self._last()
        self._station.receiver.start()

    def cut_links(self):
        for relay in self._station.relays.values():
            relay.cut()

    def half_open_link(self):
        relay = self._chance.choice([*self._station.relays.values()])
        direction = self._chance.choice(["drop_requests", "drop_answers"])
        setattr(relay, direction, True)
        self._last()
        relay.cut()  # TCP does not go on after a gap
        setattr(relay, direction, False)

    def unplugged_port(self):
        with self._load.holding_port:
            self._station.port.write(b'{"cut')
            self._station.port.unplug()
            self._last()
            self._station.port.plug_in()
            time.sleep(5)  # until it is reopened, which empties its buffer

    def unplugged_adapter(self):
        bluez = self._station.air.bluez
        run(bluez.unplug)
        self._last()
        run(bluez.plug_in, "hci0")

    def reload(self):
        """It renews the intake, derivation and an upstream."""
        config = self._station.gateway.config
        text = config.read_text()
        one, other = 'heartbeat = "10s"\n', f'heartbeat = "11s"\n{_SPARE_DEVICE}'
        config.write_text(text.replace(other, one) if other in text else text.replace(one, other))
        done = waystation("reload", "-c", config)
        assert done.returncode == 0, done.stderr

    def bad_frames(self):
        station, noise = self._station, self._chance.randbytes(200)
        topics = "devices/probe-1/telemetry", "application/1/device/00/event/up"
        publish_all(station.broker.port, [(topic, noise) for topic in topics] * 5)
        with socket.socket(type=socket.SOCK_DGRAM) as link:
            for datagram in (noise, lorawan.push(noise[:30])):
                link.sendto(datagram, ("127.0.0.1", station.udp_port))
        for port in (station.web.port, station.config.sources["iridium"].listen.port):
            with socket.create_connection(("127.0.0.1", port)) as link:
                link.sendall(noise)

    def slow_readers(self):
        station = self._station
        with ExitStack() as stack:
            command = [COMMAND, "records", "-c", station.gateway.config]
            reader = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(reader.kill)
            for request in (b"GET / HT", b"GET /devices HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"):
                link = socket.create_connection(("127.0.0.1", station.web.port))
                stack.enter_context(link).sendall(request)
            self._last()

    def full_disk(self):
        filler = fill(self._station.disk)
        self._last()
        filler.unlink()
