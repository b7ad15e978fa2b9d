"""The targets. This imports no parser, as each must be instrumented while it is imported."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

SECONDS_FOR_AN_INPUT = 5
MEGABYTES = 512


class Target(NamedTuple):
    run: Callable  # raises on a finding, and returns what the parser accepted
    seeds: list[bytes]
    keep: Callable | None = None  # takes a list of those results through real stores
    close: Callable = lambda: None


class Entry(NamedTuple):
    builder: str  # MODULE.FUNCTION in this package, which takes a folder and the `arguments`
    guides: str  # the coverage of modules whose names hold one of these words guides the search
    max_length: int
    syntax: str = "binary"  # or "text" or "msgpack", whose values are also swapped for extremes
    arguments: tuple = ()
    stretch_to: int = 128 * 1024

    def build(self, folder):
        module, _, function = self.builder.partition(".")
        return getattr(import_module(f"tests.fuzz.{module}"), function)(folder, *self.arguments)


def _profile(folder, max_length, syntax="binary", others=""):
    return Entry("profiles.profile", f"profiles.{folder} {others}", max_length, syntax, (folder,))


def _framer(module, max_length, syntax="binary"):
    return Entry("streams.framer", f"framing.{module}", max_length, syntax, (module,))


TARGETS = {
    "json": _profile("json", 200, "text", "profiles.positions waystation.values"),
    "opencollar": _profile("opencollar", 160),
    "nmea": _profile("nmea", 170, "text"),
    "csv": _profile("csv", 140, "text"),
    "csv-cells": Entry("profiles.csv_cells", "csv.dates csv.numerals timestamps", 48, "text"),
    "cayenne-lpp": _profile("cayenne_lpp", 40),
    "bthome": _profile("bthome", 40, others="advertised"),
    "ruuvi": _profile("ruuvi", 40, others="advertised"),
    "ibeacon": _profile("ibeacon", 40, others="advertised"),
    "eddystone": _profile("eddystone", 40, others="advertised"),
    "ble-sensor": _profile("ble_sensor", 40, others="advertised"),
    "layout-frames": _profile("layout", 40, others="binary_fields"),
    "modbus": _profile("modbus", 60, others="binary_fields"),
    "sdi12": _profile("sdi12", 60, "text"),
    "vendor-values": Entry("profiles.vendor_values", "vendor_values", 160, "msgpack"),
    "line-framer": _framer("lines", 48, "text"),
    "nmea-framer": _framer("nmea", 220, "text"),
    "slip-cobs-framer": _framer("stuffing", 32),
    "length-framer": _framer("length", 20),
    "ble-reassembly": Entry("streams.reassembly", "ble.reassembly", 80),
    "mqtt-packets": Entry("streams.mqtt_packets", "mqtt.packets", 48),
    "modem": Entry("streams.modem", "satellite.replies dialogue outcomes", 80, "text"),
    "bus-dialogues": Entry(
        "streams.bus_dialogues", "serial.sdi12 serial.modbus modbus.rtu", 60, stretch_to=1024
    ),
    "raw-log": Entry("streams.raw_log", "logfile.rawlog", 64, "text"),
    "csv-log": Entry("streams.csv_log", "logfile.csvlog", 80, "text"),
    "semtech": Entry("networks.semtech", "lorawan.datagrams lorawan.uplinks", 300, "text"),
    "lorawan-phy": Entry("networks.lorawan_phy", "lorawan.phy", 300),
    "chirpstack-json": Entry("networks.chirpstack_json", "lorawan.", 450, "text"),
    "chirpstack-protobuf": Entry("networks.chirpstack_protobuf", "lorawan.", 200),
    "tts": Entry("networks.the_things_stack", "lorawan.", 500, "text"),
    "directip": Entry(
        "networks.directip", "satellite.elements satellite.message", 100, stretch_to=65_535
    ),
    "rock7": Entry("networks.rock7_post", "satellite.posts satellite.message", 260, "text"),
    "cloudloop": Entry("networks.cloudloop_post", "satellite.", 450, "text"),
    "heartbeats": Entry("networks.heartbeats", "heartbeat.formats profiles.json", 70, "text"),
    "batches": Entry("wire.batch", "wire.batches wire.messages", 400, "msgpack"),
    "columns": Entry("wire.column", "wire.columns", 64, "msgpack"),
    "greetings": Entry("wire.greeting", "wire.messages", 200, "msgpack"),
    "sketches": Entry("wire.sketch", "wire.sketches wire.sealing", 120),
    "bundles": Entry("wire.bundle", "wire.bundles", 160),
    "api-cursors": Entry(
        "settings.cursor", "api.cursors api.history", 100, "msgpack", stretch_to=188
    ),
    "api-parameters": Entry("settings.query", "api.parameters", 60, "text"),
    "times": Entry("settings.time", "waystation.times identity config.table", 48, "text"),
    "thingsboard-limits": Entry("settings.limits", "thingsboard.limits", 200, "text"),
    "geofences": Entry("settings.geofence", "alarms.fences", 200, "text"),
    "device-list": Entry("settings.device_list", "naming.device_list", 140, "text"),
    "layout-files": Entry("configs.layout_file", "profiles.layout binary_fields", 450, "text"),
    "configs": Entry("configs.config", "waystation.", 900, "text"),
    "config-values": Entry("configs.config_value", "waystation.", 60, "text"),
    "salvage-wal": Entry("salvage.log", "salvage.wal", 16),
    "salvage-tables": Entry("salvage.tables", "salvage.pages salvage.tables", 24),
}
