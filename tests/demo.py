"""`make demo`: a real gateway and receiver, with simulated devices on their real protocols."""

import contextlib
import json
import socket
import subprocess
import tempfile
import time

from tests.support import collar, mqtt_wire
from tests.support.chirpstack import uplink
from tests.support.processes import COMMAND, Site, serial_source, source, wait_until
from tests.support.serial_device import SerialDevice

EUI = "0011223344556677"
DEVICES = f"""
[devices.collar-7]
profile = "opencollar"
dev_eui = "{EUI}"

[devices.weather]
profile = "json"
"""


class NetworkServer(contextlib.ExitStack):
    """ChirpStack and its broker in one, for a single MQTT 3.1.1 subscriber."""

    def __init__(self):
        super().__init__()
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._listener.settimeout(20)
        self.url = f"mqtt://127.0.0.1:{self._listener.getsockname()[1]}"

    def accept(self):
        self._link = self.enter_context(self._listener.accept()[0])
        self._requests = self.enter_context(self._link.makefile("rb"))
        mqtt_wire.read_packet(self._requests)
        self._link.sendall(mqtt_wire.packet(0x20, b"\0\0"))
        packet_id = mqtt_wire.read_packet(self._requests)[1][:2]
        self._link.sendall(mqtt_wire.packet(0x90, packet_id + b"\1"))

    def publish(self, topic, body):
        self._link.sendall(mqtt_wire.publish_packet(topic, body, 1))
        while mqtt_wire.read_packet(self._requests)[0] != mqtt_wire.PUBACK:
            pass


def tell(text):
    print(f"\n== {text}", flush=True)
    time.sleep(1)


def show(daemon, command, *arguments):
    words = [command, "-c", daemon.config.name, *arguments]
    print(f"\n$ waystation {' '.join(words)}", flush=True)
    subprocess.run([COMMAND, *words], cwd=daemon.config.parent, check=True)


def one_reading_by_three_paths(site, gateway, receiver, network, base_station):
    taken, place = int(time.time()) - 3600, (-23.9871234, 31.5512345)
    short = collar.short_fix(taken + 2, *place)
    logged = collar.stored(2, collar.full_fix(taken, *place, alt=301.25), taken + 3)

    tell("A collar's fix from an hour ago comes by LoRaWAN: no altitude, and its clock is 2 s off.")
    network.publish(*uplink(EUI, 13, short))
    receiver.wait_for_records(1)
    show(receiver, "records")

    tell("The same fix comes again from a base station on a serial port, then in full in a log.")
    base_station.write(f"0d{short.hex()}\n")
    wait_until(lambda: len(gateway.records()[0]["deliveries"]) == 2)
    (site.folder / "collar.txt").write_text(collar.log_lines([logged])[0])
    show(gateway, "import", "collar.txt", "--device", "collar-7")
    gateway.wait_until_delivered()

    tell("The receiver has one record, with three deliveries, the altitude and the GNSS time.")
    (record,) = receiver.records()
    assert [each["path"] for each in record["deliveries"]] == ["lorawan", "serial", "file"]
    show(receiver, "trace", record["key"])


def outage_and_catch_up(gateway, receiver, weather_station):
    tell("The receiver is killed. The weather station goes on reporting.")
    receiver.kill()
    for number in range(5):
        values = {"temperature": 21.5 + number / 2, "wind": 3 + number % 2}
        weather_station.write(json.dumps({"ts": int(time.time() * 1000), "values": values}) + "\n")
        time.sleep(0.5)
    wait_until(lambda: gateway.status()["upstreams"]["hq"]["pending"] == 5)
    show(gateway, "status")

    tell("The receiver is back, and the gateway catches up.")
    receiver.start()
    gateway.wait_until_delivered()
    assert len(receiver.records("--device", "weather")) == 5
    show(receiver, "records")


def main():
    with (
        tempfile.TemporaryDirectory(prefix="waystation-") as folder,
        Site(folder) as site,
        NetworkServer() as network,
        SerialDevice(site.folder / "base-station") as base_station,
        SerialDevice(site.folder / "mast") as weather_station,
    ):
        receiver = site.receiver().start()
        gateway = site.gateway(
            source("chirpstack", network.url, 'protocol = "3.1.1"', name="lora")
            + serial_source("base-station", "collar-7", name="base")
            + serial_source("mast", "weather")
            + site.upstream()
            + DEVICES
        ).start()
        network.accept()
        gateway.wait_for_log(": reading /", times=2)
        one_reading_by_three_paths(site, gateway, receiver, network, base_station)
        outage_and_catch_up(gateway, receiver, weather_station)
        gateway.stop()
        receiver.stop()
    print("\n== Six readings, six records, each with the time it was read and the time it came in.")


if __name__ == "__main__":
    main()
