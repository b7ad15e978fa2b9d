"""What the radios saw: Wi-Fi and BLE neighbours, satellites and the RF spectrum."""

from struct import Struct
from typing import Any, Final

from waystation.firmware_profiles.opencollar.frame import FrameReader, MalformedError
from waystation.model import Values, digest
from waystation.profile import Reading
from waystation.times import SECOND

_SUMMARY_ENTRY: Final = Struct("<3sBBI")
_SINGLE_HEAD: Final = Struct("<IB")
_SINGLE_ENTRY: Final = Struct("<3sB")
_RADIO_SATELLITE: Final = Struct("<BB")
_GNSS_SATELLITE: Final = Struct("<BBBHB")
_BAND: Final = Struct("<HHBB")
_SKY_SAMPLE: Final = Struct("<BB")

_RSSI_ZERO: Final = 128
_CONSTELLATIONS: Final = {1: "GPS", 2: "GLONASS", 3: "combined", 4: "Galileo", 5: "BeiDou"}


def wifi_scan(frame: FrameReader, port: int, data: bytes) -> None:
    for entry in _neighbours(frame, port, data):
        address, signal, sightings, seconds = entry
        values = {
            "event": "wifi_seen",
            "address": address.hex(":"),
            "rssi": signal - _RSSI_ZERO,
            "sightings": sightings,
        }
        # These octets name only the maker, so two access points often share them.
        fingerprint = digest(port, _SUMMARY_ENTRY.pack(*entry))
        frame.decoded.readings.append(
            Reading("event", values, seconds * SECOND, fingerprint=fingerprint)
        )


def ble_summary(frame: FrameReader, port: int, data: bytes) -> None:
    for address, signal, sightings, seconds in _neighbours(frame, port, data):
        reading = _ble_seen(port, address, signal, seconds)
        reading.values["sightings"] = sightings
        frame.decoded.readings.append(reading)


def ble_scan(frame: FrameReader, port: int, data: bytes) -> None:
    entries = _entries(data, _SINGLE_HEAD.size, _SINGLE_ENTRY)
    seconds, found = _SINGLE_HEAD.unpack_from(data)
    del entries[found:]
    fact = {"port": port, "found": found, "entries": len(entries), "time": seconds * SECOND}
    frame.decoded.facts.append(fact)
    frame.decoded.readings += (
        _ble_seen(port, address, signal, seconds) for address, signal in entries
    )


def radio_gnss_scan(frame: FrameReader, port: int, data: bytes) -> None:
    values = {"event": "radio_gnss_scan", "nav_payload": data[1:].hex()}
    frame.add_untimed("event", values, port, data)


def radio_satellites(frame: FrameReader, port: int, data: bytes) -> None:
    in_view = [{"id": number, "cn0": cn0} for number, cn0 in _counted(data, _RADIO_SATELLITE)]
    values = {"event": "radio_satellites", "found": data[0], "in_view": in_view}
    frame.add_untimed("event", values, port, data)


def gnss_satellites(frame: FrameReader, port: int, data: bytes) -> None:
    in_view = [
        {
            "id": number,
            "cn0": cn0,
            "elevation": elevation,
            "azimuth": azimuth,
            "constellation": _CONSTELLATIONS.get(system, "unknown"),
        }
        for number, cn0, elevation, azimuth, system in _counted(data, _GNSS_SATELLITE)
    ]
    values = {"event": "gnss_satellites", "found": data[0], "in_view": in_view}
    frame.add_untimed("event", values, port, data)


def rf_scan(frame: FrameReader, port: int, data: bytes) -> None:
    bands = [
        {"start": start / 10, "stop": stop / 10, "peaks": peaks, "max_rssi": -loss}
        for start, stop, peaks, loss in _entries(data, 2, _BAND)
    ]
    values = {"event": "rf_scan", "version": data[0], "alert": data[1] != 0, "bands": bands}
    frame.add_untimed("event", values, port, data)


def open_sky(frame: FrameReader, port: int, data: bytes) -> None:
    samples = [
        {"average_rssi": -average, "max_rssi": -peak}
        for average, peak in _entries(data, 0, _SKY_SAMPLE)
    ]
    frame.add_untimed("event", {"event": "open_sky", "samples": samples}, port, data)


def _ble_seen(port: int, address: bytes, signal: int, seconds: int) -> Reading:
    values: Values = {
        "event": "ble_seen",
        "address": address[::-1].hex(":"),
        "rssi": signal - _RSSI_ZERO,
    }
    return Reading("event", values, seconds * SECOND, fingerprint=digest(port, address))


def _neighbours(frame: FrameReader, port: int, data: bytes) -> list[tuple[Any, ...]]:
    entries = _counted(data, _SUMMARY_ENTRY)
    frame.decoded.facts.append({"port": port, "found": data[0], "entries": len(entries)})
    return entries


def _counted(data: bytes, layout: Struct) -> list[tuple[Any, ...]]:
    """The first byte says how many were found, which can be more than the message had room for."""
    return _entries(data, 1, layout)[: data[0]]


def _entries(data: bytes, start: int, layout: Struct) -> list[tuple[Any, ...]]:
    if len(data) < start or (len(data) - start) % layout.size:
        raise MalformedError(f"{len(data)} bytes are no whole list of {layout.size}-byte entries")
    return list(layout.iter_unpack(data[start:]))
