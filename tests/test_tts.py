"""The tts source's reading of messages."""

import json

import msgspec
import pytest
from hypothesis import given

from tests.support import collar, vectors
from tests.support.inline import NOW
from tests.support.lorawan import damaged, tts_uplink
from tests.support.vectors import needs_vectors
from waystation.times import HOUR, MINUTE, format_time
from waystation.transports.lorawan.tts import read_message

EUI = "0011223344556677"


@needs_vectors
def test_published_messages_are_read():
    messages = vectors.load("lorawan/tts-v3.json")
    assert len(messages) >= 8
    for message in messages:
        arrival, expect = read_message(json.dumps(message["body"]).encode()), message["expect"]
        name = message["body"]["end_device_ids"]["device_id"]
        sender = f"dev_eui:{expect['dev_eui']}" if expect["dev_eui"] else f"name:{name}"
        assert (arrival.sender, arrival.problem) == (sender, None)
        time = expect.get("ns_time_ns") or expect.get("as_time_ns")
        assert arrival.path_time == (time and time // 10**6)
        if "payload" in expect:
            assert (arrival.port, arrival.payload.hex()) == (expect["f_port"], expect["payload"])
            assert arrival.link["f_cnt"] == expect["f_cnt"]
            assert arrival.link["frequency"] > 800_000_000
        else:
            assert arrival.note == "it is not an uplink"


@pytest.mark.parametrize("claimed", ["2012-01-01T00:00:00Z", format_time(NOW + 30 * MINUTE)])
def test_a_radios_wrong_time_is_not_believed(gateway, claimed):
    at = format_time(NOW - 300)
    radios = [{"time": claimed, "gps_time": claimed}]
    arrival = read_message(tts_uplink(EUI, 4, collar.status(), time=at, rx_metadata=radios))
    gateway.take(arrival)
    (record,) = gateway.records()
    assert (record["time"], record["time_source"]) == (at, "network")
    assert arrival.link["disbelieved_time"][:19] == claimed[:19]


def test_a_retry_an_hour_later_is_no_new_reading(gateway):
    body = tts_uplink(EUI, 4, collar.status(), time=format_time(NOW))
    assert gateway.take(read_message(body)).new == 1
    assert gateway.take(read_message(body), at=NOW + HOUR).known == 1


@pytest.mark.parametrize("dev_eui", [None, "0000000000000000"])
def test_a_device_without_a_dev_eui_goes_by_its_id(gateway, dev_eui):
    gateway.take(read_message(tts_uplink(dev_eui, 1, b'{"t": 1}')))
    assert [record["device"] for record in gateway.records()] == ["probe"]


def test_the_servers_values_are_used_only_without_a_profile(gateway):
    del gateway.config.default_profiles["sensors"]
    decoded = {"ts": 5, "latitude": 1.5, "longitude": 2.5, "air": {"t": 20.0, "rh": None}}
    for dev_eui in (EUI, "00000000000000aa"):
        gateway.take(read_message(tts_uplink(dev_eui, 4, collar.status(), decoded_payload=decoded)))
    records = {record["device"]: record for record in gateway.records()}
    assert "lat" not in records["collar-7"]["values"]
    assert records["00000000000000aa"]["type"] == "position"
    assert records["00000000000000aa"]["values"] == {"ts": 5, "lat": 1.5, "lon": 2.5, "air_t": 20}


@pytest.mark.parametrize(("port", "payload"), [(0, b"\x02"), (1, b"")])
def test_an_empty_or_port_0_uplink_is_no_reading_and_no_problem(gateway, port, payload):
    del gateway.config.default_profiles["sensors"]
    body = tts_uplink(None, port, payload, decoded_payload={"temperature": -32})
    assert gateway.take(read_message(body)).damaged == 0
    assert gateway.records() == []


@pytest.mark.parametrize(
    ("body", "reason", "secret"),
    [
        (tts_uplink(EUI, 1, b"x", app_s_key={"key": "11" * 16}), "encrypted", True),
        (tts_uplink(EUI, 1, b"x", app_s_key={"key": "11" * 16})[:-1], "truncated", True),
        (b"\x0a\x24\xff", "in JSON", True),
        (tts_uplink("0011", 1, b"x"), "16 hex digits", False),
        (tts_uplink(EUI, 256, b"x"), "f_port", False),
        (tts_uplink(EUI, 1, b"", frm_payload=None, decoded_payload={"t": 1}), "filter", False),
    ],
)
def test_an_unusable_message_is_kept_with_its_reason(body, reason, secret):
    arrival = read_message(body)
    assert (reason in arrival.problem, arrival.payload, arrival.secret) == (True, body, secret)


def test_a_join_with_its_key_is_secret():
    join = {"end_device_ids": {"dev_eui": EUI}, "join_accept": {"app_s_key": {"key": "11" * 16}}}
    assert read_message(json.dumps(join).encode()).secret


FACTS = {"rx_metadata": [{"rssi": -1, "snr": 1}], "settings": {"frequency": "868100000"}}


@given(damaged(tts_uplink(EUI, 1, b"x", 1, format_time(NOW), decoded_payload={"t": 1}, **FACTS)))
def test_a_damaged_message_is_still_an_arrival_that_can_be_stored(body):
    arrival = read_message(body)
    assert arrival.sender or arrival.problem
    assert msgspec.msgpack.encode(arrival)
