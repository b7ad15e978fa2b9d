"""Decoding with the profiles for BLE sensors and Cayenne LPP."""

from pathlib import Path

from waystation.config.gateway import read_profile
from waystation.config.table import Table
from waystation.profile import BLE_SERVICE_DATA, Frame

PORTS = {
    "bthome": BLE_SERVICE_DATA + 0xFCD2,
    "ruuvi": 0x0499,
    "ibeacon": 0x004C,
    "eddystone": BLE_SERVICE_DATA + 0xFEAA,
}
GRAVITY = 9.80665


def profile(name, folder=Path(), **options):
    table = Table(options, "", folder)
    built = read_profile(table, name)
    table.finish()
    return built


def keyed(name, folder, key, address):
    (folder / "sensor.key").write_text(key + "\n")
    return profile(name, folder, key_file="sensor.key", ble_address=address)


def heard(decoder, port, payload):
    return decoder.decode(Frame(bytes.fromhex(payload), "ble", port))


def values_of(decoded):
    return [reading.values for reading in decoded.readings]
