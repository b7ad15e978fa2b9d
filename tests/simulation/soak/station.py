"""A gateway with every kind of actor, and the servers and devices around it."""

import os
import tempfile
from contextlib import ExitStack, suppress

import pytest

from tests.support import lorawan
from tests.support.air import Air
from tests.support.broker import Mosquitto, free_port
from tests.support.bus import private_bus
from tests.support.disks import small_disk
from tests.support.processes import Site, serial_source, source
from tests.support.relay import Relay
from tests.support.serial_device import SerialDevice
from tests.support.showcase import Web
from tests.support.targets import server_of
from waystation.config.files import ConfigFile
from waystation.config.gateway import load

DEV_EUI, SHED_ADDRESS = "0011223344556677", "C0:00:00:00:01:01"
_DISK_MEGABYTES = 200
_SETTINGS = f"""
[sources.radio]
type = "ble"
change_interval = "0s"
[devices.shed]
ble_address = "{SHED_ADDRESS}"
[devices.weather]
[devices.probe-0]
heartbeat = "3s"
[devices.tank]
profile = "json"
dev_eui = "{DEV_EUI}"
[devices.buoy]
profile = "json"
imei = "300000000000001"
[derive]
rollups = ["1m", "1h"]
tracks = true
[alarms.warm]
type = "threshold"
metric = "temperature"
above = 25
[alarms.silent]
type = "dark"
[notify.rangers]
type = "command"
command = ["true"]
[retention]
raw = "1m"
keys = "3m"
results = "4m"
"""


class Station(ExitStack):
    def __enter__(self):
        with ExitStack() as stack:
            self._set_up(stack.enter_context)
            self.push(stack.pop_all())
        return self

    def _set_up(self, enter):
        self.site = site = Site(enter(tempfile.TemporaryDirectory()))
        folder, self.disk = site.folder, None
        with suppress(pytest.skip.Exception):
            self.disk = enter(small_disk(folder / "ridge-1-data", _DISK_MEGABYTES))
        os.environ["DBUS_SYSTEM_BUS_ADDRESS"] = enter(private_bus(folder))
        self.air = Air(os.environ["DBUS_SYSTEM_BUS_ADDRESS"])
        self.air.start()
        enter(ExitStack()).callback(self.air.stop)
        self.broker = enter(Mosquitto(folder, f"persistence true\npersistence_location {folder}/"))
        self.port = enter(SerialDevice(folder / "mast.tty"))
        self.third_parties = {kind: enter(server_of(kind)(folder)) for kind in ("http", "mqtt")}
        ports = {"broker": self.broker.port, "hq": site.port}
        ports |= {kind: each.port for kind, each in self.third_parties.items()}
        self.relays = {name: enter(Relay(port)) for name, port in ports.items()}
        self.web, self.udp_port = Web(site), free_port()
        enter(site)
        self.receiver = site.receiver().start()
        self.gateway = site.gateway(self._settings()).start("subscribed")
        self.config = load(ConfigFile(self.gateway.config), links=True)
        self.gateway.wait_for_log("serving the status page")
        self.air.wait_for_scan()

    def _settings(self):
        relays, site = self.relays, self.site
        broker = f"mqtt://127.0.0.1:{relays['broker'].port}"
        return "".join(
            [
                source("mqtt", broker),
                source("chirpstack", broker),
                serial_source("mast.tty", "weather") + 'ack = "06"\n',
                f'[sources.iridium]\ntype = "directip"\nlisten = "127.0.0.1:{free_port()}"\n',
                "confirm = true\n",
                f'[sources.lora]\ntype = "semtech-udp"\nlisten = "127.0.0.1:{self.udp_port}"\n',
                f'[devices.tracker]\nprofile = "json"\n{lorawan.keys(site.folder, "tracker")}',
                _SETTINGS,
                self.web.table,
                *(s.settings(relays[k].port, name=k) for k, s in self.third_parties.items()),
                site.upstream(url=f"ws://127.0.0.1:{relays['hq'].port}"),
                'heartbeat = "10s"\n',
            ]
        )
