"""One source of each type, set up so that `waystation simulate` can play a device to it."""

import subprocess

from tests.support.broker import free_port
from tests.support.processes import COMMAND, wait_until

# The path of the deliveries that each gives.
PATHS = {
    "mqtt": "mqtt",
    "chirpstack-mqtt": "lorawan",
    "tts-mqtt": "lorawan",
    "chirpstack": "lorawan",
    "tts": "lorawan",
    "semtech-udp": "lorawan",
    "ble": "ble",
    "serial": "serial",
    "directip": "satellite",
    "rock7": "satellite",
    "cloudloop": "satellite",
    "iridium-modem": "satellite",
    "folder": "file",
}
NEED_A_BROKER = ("mqtt", "chirpstack-mqtt", "tts-mqtt")
_ON_A_PORT = ("serial", "modbus", "sdi12", "iridium-modem")


def rig(site, names, device, settings='profile = "opencollar"', broker=None):
    """Config tables for these sources, and for one device that they all know."""
    tables = [
        f'[sources.{name}]\ntype = "{name.removesuffix("-mqtt")}"\n{_keys(name, device, broker)}\n'
        for name in names
    ]
    tables.append(
        f'[devices.{device}]\n{settings}\ndev_eui = "0011223344556677"\n'
        'imei = "300000000000001"\nble_address = "d4:e2:33:0a:1b:2c"\n'
    )
    if "semtech-udp" in names:
        (site.folder / "abp.key").write_text("0123456789abcdef" * 2)
        tables.append(
            'dev_addr = "260b1a2c"\nnwk_s_key_file = "abp.key"\napp_s_key_file = "abp.key"\n'
        )
    if "ble" in names and "opencollar" in settings:
        tables.append('download_interval = "0s"\n')
    return "".join(tables)


def _keys(name, device, broker):
    if name in NEED_A_BROKER:
        return f'url = "{broker.url}"'
    if name in ("modbus", "sdi12"):
        return f'port = "{name}.tty"\nbaud = 115200\ndevices = ["{device}"]'
    if name in _ON_A_PORT:
        allowance = "max_sessions_per_day = 1000000" if name == "iridium-modem" else ""
        return f'port = "{name}.tty"\ndevice = "{device}"\n{allowance}'
    if name == "folder":
        return 'path = "stick"\nrescan = "100ms"'
    if name == "ble":
        return 'change_interval = "0s"'
    return f'listen = "127.0.0.1:{free_port()}"'


def wait_until_ready(gateway, names):
    """Ports and the BLE adapter come only with their simulators, which wait for the gateway."""
    awaited = [f"sources.{name}" for name in names if name not in (*_ON_A_PORT, "ble")]

    def are_up():
        actors = gateway.status()["actors"]
        return all(actors.get(name, {}).get("state") == "up" for name in awaited)

    wait_until(are_up)


def simulate(gateway, names, device, *options):
    """Play to all of these sources at once."""
    command = [COMMAND, "simulate", "-c", gateway.config, "--device", device, *map(str, options)]
    players = [
        subprocess.Popen(
            [*command, name], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        for name in names
    ]
    try:
        for player in players:
            output = player.communicate(timeout=180)[0]
            assert player.returncode == 0, output
    finally:
        for player in players:
            player.kill()
