"""Firmware profiles, called without `decode_safely`. Their seeds are their example frames."""

import json
import re
from contextlib import suppress
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec

from tests.fuzz import keeping
from tests.fuzz.oracles import check_decoded, check_time, packed
from tests.fuzz.table import Target
from tests.support.inline import NOW
from waystation import plugins
from waystation.config.gateway import read_profile
from waystation.config.table import Table
from waystation.firmware_profiles.bthome.encryption import Cipher
from waystation.firmware_profiles.bthome.profile import BTHome
from waystation.firmware_profiles.csv.dates import TimeReader
from waystation.firmware_profiles.csv.numerals import Numeral
from waystation.firmware_profiles.modbus import rtu
from waystation.firmware_profiles.nmea.sentences import checksum
from waystation.firmware_profiles.vendor_values import to_values
from waystation.model import PATHS
from waystation.profile import Decoded, Frame, Reading

PROFILES = Path(__file__).parents[2] / "firmware_profiles"
_MORE_OPTIONS = {
    "json": [{"ts_unit": "s", "ts_zone": "Europe/Berlin"}, {"ts_unit": "ns"}],
    "csv": [{"ts_format": "%Y%m%d %H%M%z", "short_rows": True}, {"ts_unit": "spreadsheet"}],
    "nmea": [{"earliest_year": 2079}],
}
_CIPHER = Cipher(bytes(16), bytes(6))
_SENTENCE = re.compile(rb"\$([^$*]*)\*\w\w")


def examples(name):
    for line in (PROFILES / name / "examples.jsonl").read_text().splitlines():
        each = json.loads(line)
        payload = each["text"].encode() if "text" in each else bytes.fromhex(each["hex"])
        yield each.get("options", {}), Frame(payload, each["path"], each["port"])


def with_nmea_checksums(payload):
    return _SENTENCE.sub(lambda match: b"$%s*%02X" % (match[1], checksum(match[1])), payload)


def _with_modbus_crcs(payload):
    sealed = b""
    while len(payload) > 12:
        end = 11 if payload[9] & rtu.FAILED else 11 + payload[10]
        sealed += rtu.seal(payload[:6]) + rtu.seal(payload[8:end])
        payload = payload[end + 2 :]
    return sealed + (payload and rtu.seal(payload[:-2]))


def _encrypted(payload):
    return b"\x41" + _CIPHER.seal(0x41, payload[1:255], 1)


_WRAPPERS = {"nmea": with_nmea_checksums, "modbus": _with_modbus_crcs, "bthome": _encrypted}


def profile(_, name):
    """Four bytes choose the options, the path, the port, and whether checksums are made right."""
    frames = [*examples(name)]
    options = [*{repr(each): each for each, _ in frames}.values(), *_MORE_OPTIONS.get(name, ())]
    points = plugins.available("profiles").items()
    default = next((key for key, point in points if f".{name}." in point.module), None)
    profiles = [read_profile(Table(each, "", PROFILES / name), default) for each in options]
    profiles += [BTHome(_CIPHER)] * (name == "bthome")
    ports = [*dict.fromkeys([*(frame.port for _, frame in frames), None, *range(34)])]
    wrap = _WRAPPERS.get(name, bytes)

    def run(data):
        if len(data) < 4:
            return None
        chosen, payload = profiles[data[0] % len(profiles)], data[4:]
        path, port = PATHS[data[1] % len(PATHS)], ports[data[2] % len(ports)]
        frame = Frame(wrap(payload) if data[3] & 1 else payload, path, port, data[3] & 2 and NOW)
        if heartbeat := chosen.heartbeat(frame):
            check_time(heartbeat.time)
        check_decoded(decoded := chosen.decode(frame))
        return decoded

    seeds = [
        bytes([options.index(each), PATHS.index(frame.path), ports.index(frame.port), mode])
        + frame.payload
        for each, frame in frames
        for mode in (2, 3)
    ]
    if name == "json":
        seeds += [b'\0\0\0\0{"ts":"2026-07-01T06:00:00Z","sent_ts":1,"true_ts":2,"id":3,"a":[{}]}']
    return Target(run, seeds, keeping.decoded)


def csv_cells(_):
    """The first byte chooses between numerals and each way of reading a time."""
    berlin = ZoneInfo("Europe/Berlin")
    readers = [
        TimeReader(None, "s", None, None),
        TimeReader(berlin, "spreadsheet", "dmy", None),
        TimeReader(berlin, "ms", "mdy", "%Y%m%d %H%M"),
    ]
    marks = (None, ".", ",")

    def run(data):
        choice, cell = sum(data[:1]), data[1:].decode(errors="replace")
        if choice % 4 < len(readers):
            time, fault = readers[choice % 4].read(cell, None)
            check_time(time)
            assert time is not None or fault.encode()
        else:
            with suppress(ValueError):
                Numeral(cell).read(marks[choice // 4 % 3], marks[choice // 12 % 3])

    cells = ("2026-07-01 06:00:00.5+02:00", "1 Jul 26 6:00 pm", "46204,25", "20260701 0600")
    cells += ("1783000000", "31.12.9999 24:00", "1.234,5e3", "(12)", "1 000")
    return Target(run, [bytes([n]) + cell.encode() for n in range(4) for cell in cells])


def vendor_values(_):
    """A codec's object comes as msgpack here, which unlike JSON can spell NaN."""
    nested = float | int | bool | str | None
    for _ in range(4):
        nested = float | int | bool | str | None | list[nested] | dict[str, nested]
    read = msgspec.msgpack.Decoder(dict[str, nested]).decode

    def run(data):
        try:
            returned = read(data)
        except (msgspec.DecodeError, ValueError):
            return None
        found = to_values(returned)
        kind = "position" if "lat" in found and "lon" in found else "measurement"
        check_decoded(decoded := Decoded([Reading(kind, found)]))
        return decoded

    objects = [
        {"gps": {"latitude": "1.5", "lng": 2.0, "alt": 3}, "alt": 4, "lat": 91, "lon": 0},
        {"a": {"value": 1.5, "unit": "V"}, "b": [1.0, {"c": None}], "lat": 0, "lon": 0},
    ]
    return Target(run, [*map(packed, objects)], keeping.decoded)
