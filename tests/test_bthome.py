import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import vectors
from tests.support.inline import NOW
from tests.support.processes import waystation
from tests.support.sensor_frames import PORTS, heard, keyed, profile, values_of
from waystation.config.table import ConfigError
from waystation.profile import BLE_CHARACTERISTIC
from waystation.transport import Arrival

PORT = PORTS["bthome"]
# The worked example of BTHome's specification.
KEY, ADDRESS = "231d39c1d7cc1ab1aee224cd096db932", "54:48:E6:8F:80:A5"
SEALED, OPENED = "41e445f3c9962b332211006c7c4519", {"temperature": 25.06, "humidity": 50.55}

ERRORS = {
    "version": "version",
    "no_key": "it is encrypted",
    "decrypt": "does not decrypt",
    "plaintext_with_key": "not encrypted",
    "unknown_id": "not known",
    "truncated": "cut short",
}
TO_COMMON_UNIT = {"04": 100, "07": 0.45359237, "40": 0.001, "48": 0.001, "4b": 1000, "4c": 1000}
# Where our names are not those of bthome-ble, which named the vectors.
OUR_NAMES = {
    "battery": "battery_level",
    "carbon_dioxide": "co2",
    "gas": "gas_volume",
    "gyroscope": "angular_speed",
    "volatile_organic_compounds": "tvoc",
    "volume_flow_rate": "flow_rate",
    "volume_storage": "stored_volume",
    "water": "water_volume",
    "binary.battery": "battery_low",
    "binary.battery_charging": "charging",
    "binary.carbon_monoxide": "carbon_monoxide_detected",
    "binary.connectivity": "connected",
    "binary.door": "door_open",
    "binary.garage_door": "garage_door_open",
    "binary.gas": "gas_detected",
    "binary.generic": "active",
    "binary.heat": "hot",
    "binary.light": "light_detected",
    "binary.lock": "unlocked",
    "binary.moisture": "wet",
    "binary.motion": "motion_detected",
    "binary.occupancy": "occupied",
    "binary.opening": "open",
    "binary.plug": "plugged_in",
    "binary.power": "power_on",
    "binary.presence": "present",
    "binary.problem": "problem_detected",
    "binary.safety": "safe",
    "binary.smoke": "smoke_detected",
    "binary.sound": "sound_detected",
    "binary.tamper": "tampered",
    "binary.vibration": "vibration_detected",
    "binary.window": "window_open",
}


def check_values(case, decoded):
    found = {n: v for r in decoded.readings if r.type != "event" for n, v in r.values.items()}
    wanted = [
        pytest.approx(value * TO_COMMON_UNIT[id_], abs=5e-4) if id_ in TO_COMMON_UNIT else value
        for id_, value in case["expect"].get("objects", [])
        if id_ not in ("00", "3a", "3b", "3c")
    ]
    assert list(found.values()) == wanted, case
    names = {name.removesuffix("_1") for name in case["named"] if not name.startswith("event.")}
    names = {OUR_NAMES.get(name, name.removeprefix("binary.")) for name in names - {"packet_id"}}
    assert found.keys() - {"firmware", "device_type"} == names, case


def check_events(case, decoded):
    wanted = []
    for name, event in case["named"].items():
        if match := re.fullmatch(r"event\.([a-z]+)_?(\d*)", name):
            values = {"event": match[1], match[1]: int(match[2] or 1), "action": event["type"]}
            details = {"steps": event.get("steps"), "arguments": event.get("args")}
            wanted.append(values | {name: value for name, value in details.items() if value})
    assert [reading.values for reading in decoded.readings if reading.type == "event"] == wanted, (
        case
    )


@vectors.needs_vectors
@pytest.mark.parametrize("name", ["bthome", "ble-sensor"])
def test_the_public_vectors(name, tmp_path):
    cases = vectors.load("ble/bthome_v2.json")
    assert len(cases) > 100
    for case in cases:
        expect, key = case["expect"], case.get("key")
        decoder = keyed(name, tmp_path, key, case["mac"]) if key else profile(name)
        decoded = heard(decoder, PORT, case["service_data"])
        fault = expect.get("error") or expect.get("stopped")
        assert [ERRORS[fault] in each for each in decoded.problems] == [True] * bool(fault)
        check_values(case, decoded)
        check_events(case, decoded)
        number = dict(expect.get("objects", [])).get("00", expect.get("counter"))
        for reading in decoded.readings:
            assert (reading.message_id and int(reading.message_id.split()[1])) == number


@given(st.integers(-(2**15), 2**15 - 1))
def test_a_scaled_value_is_the_clean_decimal(raw):
    payload = "4002" + raw.to_bytes(2, "little", signed=True).hex()
    assert values_of(heard(profile("bthome"), PORT, payload)) == [
        {"temperature": float(f"{raw}e-2")}
    ]


def test_a_packet_cut_anywhere_keeps_the_objects_before_the_cut():
    objects = ["0155", "02ca09", "53026869", "3e01000000"]
    values = [("battery_level", 85), ("temperature", 25.06), ("text", "hi"), ("count", 1)]
    for whole, last in enumerate(objects):
        for length in range(2, len(last), 2):
            decoded = heard(
                profile("bthome"), PORT, "".join(["40", *objects[:whole], last[:length]])
            )
            assert values_of(decoded) == ([dict(values[:whole])] if whole else [])
            assert decoded.problems == [f"object {last[:2].upper()} is cut short"]


def test_no_bit_of_an_encrypted_packet_can_be_changed(tmp_path):
    decoder = keyed("bthome", tmp_path, KEY, ADDRESS)
    assert values_of(heard(decoder, PORT, SEALED)) == [OPENED]
    forgeries = [f"{int(SEALED, 16) ^ 1 << bit:030x}" for bit in range(120)]
    for payload in forgeries + [SEALED[:length] for length in range(2, 30, 2)]:
        decoded = heard(decoder, PORT, payload)
        assert decoded.problems and not decoded.readings


@pytest.mark.parametrize("other", [*PORTS, "gatt"])
def test_a_device_with_a_key_is_believed_in_no_plain_format(tmp_path, other):
    if other == "gatt":
        port, payload = BLE_CHARACTERISTIC + 0x2A6E, "ca09"
    else:
        port, payload = PORTS[other], profile(other).sample("ble", NOW).payload.hex()
    decoded = heard(keyed("ble-sensor", tmp_path, KEY, ADDRESS), port, payload)
    assert not decoded.readings
    assert "not encrypted" in decoded.problems[0]


def test_the_samples_of_a_device_with_a_key_are_encrypted(tmp_path):
    decoder, plain = keyed("ble-sensor", tmp_path, KEY, ADDRESS), profile("bthome")
    frame = decoder.sample("ble", NOW)
    assert values_of(decoder.decode(frame)) == values_of(plain.decode(plain.sample("ble", NOW)))
    assert "it is encrypted" in plain.decode(frame).problems[0]


@pytest.mark.parametrize(
    ("key", "address", "fault"),
    [(KEY[1:], ADDRESS, "32 hex digits"), (KEY, None, "address"), (KEY, "54:48", "address")],
)
def test_a_fault_in_the_options_names_the_key_but_not_the_secret(tmp_path, key, address, fault):
    with pytest.raises(ConfigError, match=f"key_file: .*{fault}") as raised:
        keyed("bthome", tmp_path, key, address)
    assert key not in str(raised.value)


def test_the_installed_command_decrypts(tmp_path):
    (tmp_path / "sensor.key").write_text(KEY)
    options = ["--set", 'key_file = "sensor.key"', "--set", f'ble_address = "{ADDRESS}"']
    done = waystation("decode", "bthome", SEALED, "--json", *options, cwd=tmp_path)
    assert json.loads(done.stdout)["readings"][0]["values"] == OPENED


def test_a_burst_is_one_press_and_its_id_may_come_round(gateway):
    gateway.restart(f'[devices.switch]\nprofile = "bthome"\nble_address = "{ADDRESS}"\n')
    for delay, packet_id in ((0, 7), (100, 7), (900, 7), (2000, 8), (60_000, 7)):
        both_buttons = bytes([0x44, 0x00, packet_id, 0x3A, 1, 0x3A, 1])
        arrival = Arrival("ble", "ble_address:5448e68f80a5", both_buttons, port=PORT)
        gateway.take(arrival, at=NOW + delay)
    assert [values["button"] for values in gateway.values()] == [1, 2] * 3
