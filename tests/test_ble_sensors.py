"""Ruuvi, the beacons, GATT, and what all the profiles for BLE sensors have in common."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import vectors
from tests.support.inline import NOW
from tests.support.sensor_frames import GRAVITY, PORTS, heard, profile, values_of
from waystation import values
from waystation.model import PATHS
from waystation.profile import BLE_CHARACTERISTIC, BLE_SERVICE_DATA, Frame
from waystation.transport import MAX_PAYLOAD, Arrival

PROFILES = {name: profile(name) for name in (*PORTS, "ble-sensor", "cayenne-lpp")}
SENSOR = PROFILES["ble-sensor"]


def without_none(values):
    return {name: value for name, value in values.items() if value is not None}


def volts(expect):
    return expect["battery_mv"] and expect["battery_mv"] / 1000


@vectors.needs_vectors
@pytest.mark.parametrize("name", ["ruuvi", "ble-sensor"])
def test_the_public_ruuvi_vectors(name):
    cases = vectors.load("ble/ruuvi.json")
    assert cases
    for case in cases:
        expect = case["expect"]
        wanted = {
            "temperature": expect["temperature_c"],
            "humidity": expect["humidity_pct"],
            "pressure": expect["pressure_pa"],
            "battery": volts(expect),
            "tx_power": expect.get("tx_dbm"),
            "movement_count": expect.get("movement"),
        }
        for axis, mg in zip("xyz", expect["accel_mg"], strict=True):
            wanted[f"acceleration_{axis}"] = mg and pytest.approx(mg * GRAVITY / 1000, abs=5.1e-4)
        wanted = without_none(wanted)
        decoded = heard(PROFILES[name], PORTS["ruuvi"], case["manufacturer_data"])
        assert not decoded.problems
        assert values_of(decoded) == ([wanted] if wanted else []), case["name"]
        for reading in decoded.readings:
            number = reading.message_id and int(reading.message_id.split()[1])
            assert number == expect.get("sequence")


@vectors.needs_vectors
def test_the_public_advertisements():
    kinds = set()
    for case in vectors.load("ble/advertisements.json"):
        expect = case["expect"]
        elements = {int(company): data for company, data in case["manufacturer_data"].items()}
        for uuid, data in case["service_data"].items():
            elements[BLE_SERVICE_DATA + int(uuid[:8], 16)] = data
        ((port, payload),) = elements.items()
        decoded = heard(SENSOR, port, payload)
        assert not decoded.problems
        kinds.add(kind := expect["kind"])
        if kind == "other":
            assert decoded.notes and not decoded.readings
            continue
        assert decoded == heard(PROFILES[kind.removesuffix("_tlm")], port, payload)
        (found,) = values_of(decoded)
        if kind == "ibeacon":
            wanted = {name: expect[name] for name in ("uuid", "major", "minor")}
            assert found == wanted | {"rssi_at_1m": expect["power_dbm"]}
        elif kind == "eddystone_tlm":
            wanted = {"temperature": expect["temperature_c"], "uptime": expect["uptime_s"]}
            assert found == without_none(wanted | {"battery": volts(expect)})
            assert decoded.readings[0].message_id == f"frame {expect['adv_count']}"
    assert kinds == {"bthome", "ruuvi", "ibeacon", "eddystone_tlm", "other"}


@pytest.mark.parametrize("name", PORTS)
def test_a_format_is_read_on_its_own_port_and_from_a_bridge(name):
    frame = PROFILES[name].sample("ble", NOW)
    decoded = PROFILES[name].decode(frame)
    assert frame.port == PORTS[name] and len(decoded.readings) == 1
    for path, port in (("ble", frame.port), ("serial", None), ("lorawan", 1), ("lorawan", 0x4C)):
        for decoder in (PROFILES[name], SENSOR):
            assert decoder.decode(Frame(frame.payload, path, port)) == decoded


@pytest.mark.parametrize("name", PROFILES)
def test_what_is_not_meant_for_a_profile_is_a_note(name):
    payload = PROFILES[name].sample("ble", NOW).payload
    ports = [0x0006, BLE_SERVICE_DATA + 0x181C, BLE_CHARACTERISTIC + 0x2A00]
    if name != "ble-sensor":
        ports += [port for other, port in PORTS.items() if other != name]
    frames = [Frame(payload, "ble", port) for port in ports]
    frames += [Frame(payload, "lorawan", 0), Frame(b"", "lorawan", 1), Frame(b"", "lorawan")]
    for decoded in map(PROFILES[name].decode, frames):
        assert decoded.notes and not decoded.problems and not decoded.readings


@pytest.mark.parametrize("name", PROFILES)
def test_an_oversized_frame_is_refused(name):
    frame = PROFILES[name].sample("ble", NOW)
    frame.payload = frame.payload.ljust(MAX_PAYLOAD, b"\x01")
    decoded = PROFILES[name].decode(frame)
    assert decoded.problems and not decoded.readings


@pytest.mark.parametrize("name", PROFILES)
@given(
    cut=st.integers(0, 24),
    noise=st.binary(max_size=24),
    path=st.sampled_from(PATHS),
    port=st.none() | st.integers(0x2_2A6C, 0x2_2A7B) | st.sampled_from([1, *PORTS.values()]),
)
def test_any_bytes_give_sound_readings_or_a_reason(name, cut, noise, path, port):
    own = PROFILES[name].sample("ble", NOW)
    payload = own.payload[:cut] + noise
    for frame in (Frame(payload, path, port), Frame(payload, "ble", own.port)):
        decoded = PROFILES[name].decode(frame)
        assert decoded.readings or decoded.problems or decoded.notes
        for found in values_of(decoded):
            assert found and values.sift(found, []) == without_none(found)


@pytest.mark.parametrize("name", PROFILES)
def test_samples_played_at_once_are_all_kept(gateway, name):
    gateway.restart(f'[devices.probe]\nprofile = "{name}"\n')
    frames = [PROFILES[name].sample("ble", NOW + 1000 * n) for n in (*range(300), 65535, 65536)]
    assert len({frame.payload for frame in frames}) == len(frames)
    gateway.take(*(Arrival("ble", "name:probe", f.payload, port=f.port) for f in frames))
    assert len(gateway.values()) == len(frames)


def test_a_ruuvi_measurement_is_one_record_until_its_number_comes_round(gateway):
    gateway.restart('[devices.tag]\nprofile = "ble-sensor"\n')
    payload = PROFILES["ruuvi"].sample("ble", NOW).payload
    advertised = Arrival("ble", "name:tag", payload, port=PORTS["ruuvi"])
    gateway.take(advertised)
    gateway.take(Arrival("ble", "name:tag", payload[:18]), at=NOW + 9000)  # over Nordic UART
    gateway.take(advertised, at=NOW + 65535 * 1285)
    assert [sum(d["count"] for d in r["deliveries"]) for r in gateway.records()] == [2, 1]
