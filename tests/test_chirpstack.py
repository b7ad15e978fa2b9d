"""The chirpstack source, and a collar's way from a real broker to a real receiver."""

import base64
import json
import math
import random
import struct

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import collar, multipath, vectors
from tests.support.chirpstack import uplink
from tests.support.inline import COLLAR, NOW
from tests.support.lorawan import damaged
from tests.support.mqtt_wire import publish_all
from tests.support.processes import source, wait_until
from tests.support.vectors import needs_vectors
from waystation.times import MINUTE, format_time
from waystation.transports.lorawan.chirpstack import read_event, read_message, read_uplink
from waystation.views.events import show_event

EUI = "0011223344556677"
FIX = (1778392840, -23.9871234, 31.5512345)


def field(number, content):
    """A protobuf field of under 128 bytes, encoded without the library."""
    return bytes([number << 3 | 2, len(content)]) + content


def protobuf_uplink(*fields):
    return field(3, field(8, EUI.encode())) + b"\x40\x02" + field(10, b"x") + b"".join(fields)


@needs_vectors
def test_published_events_are_read_alike_in_both_encodings():
    events = vectors.load("lorawan/chirpstack-v4.json")
    assert len(events) >= 12
    for event in events:
        expect, body = event["expect"], event["body"]
        arrival = read_message(event["topic"], json.dumps(body).encode())
        binary = read_message(event["topic"], bytes.fromhex(event["protobuf"]))
        for each in (arrival, binary):
            assert (each.sender, each.problem) == (f"dev_eui:{expect['dev_eui']}", None)
            assert each.path_time == expect["time_ns"] // 10**6
        if event["event"] != "up":
            assert arrival.note == binary.note == f"it is not an uplink, but {event['event']!r}"
            continue
        assert arrival == binary
        assert (arrival.port, arrival.payload.hex()) == (expect["f_port"], expect["payload"])
        assert arrival.link["f_cnt"] == expect["f_cnt"]
        assert arrival.link["radios"] == expect["gateways"]
        assert json.loads(arrival.as_json or "{}").get("values") == body.get("object")


def test_a_nan_from_the_codec_costs_only_its_value_in_protobuf():
    def entry(name, value):
        return field(1, field(1, name) + field(2, value))

    def number(value):
        return b"\x11" + struct.pack("<d", value)

    nested = field(5, entry(b"b", field(6, field(1, number(2)) + field(1, b"\x08\x00"))))
    decoded = entry(b"bad", number(math.nan)) + entry(b"ok", number(1.5)) + entry(b"a", nested)
    arrival = read_uplink(protobuf_uplink(field(11, decoded)))
    assert json.loads(arrival.as_json) == {"values": {"ok": 1.5, "a_b": [2, None]}}


KEYS = {"joinServerContext": {"appSKey": {"aesKey": "c2VjcmV0"}}}


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("up", uplink(EUI, 4, b"x", **KEYS)[1]),
        ("up", uplink(EUI, 4, b"x", **KEYS)[1][:-1]),
        ("join", uplink(EUI, 4, b"", **KEYS)[1]),
        ("up", protobuf_uplink(field(15, field(2, b"secret")))),
        ("join", field(3, field(8, EUI.encode())) + field(6, field(2, b"secret"))),
    ],
)
def test_a_body_that_may_hold_keys_is_never_shown(gateway, kind, body):
    gateway.take(read_event(kind, body))
    (event,) = gateway.store.events.newest_first(False)
    assert (show_event(gateway.store, event)["hex"], gateway.records()) == (None, [])


@pytest.mark.parametrize(
    ("topic", "is_uplink"),
    [
        ("application/1/device/2/event/integration", False),
        ("application/1/device/2/command/down", False),
        ("eu868/gateway/2/event/up", False),
        ("lora/2/status", False),
        ("lora/2/up", True),
        ("uplinks", True),
    ],
)
def test_the_topic_says_what_is_an_uplink(topic, is_uplink):
    arrival = read_message(topic, uplink(EUI, 4, b"x")[1])
    assert (arrival.problem, arrival.note is None) == (None, is_uplink)


@given(st.data())
def test_a_damaged_event_is_still_an_arrival_that_can_be_stored(data):
    sound = [uplink(EUI, 4, b"x", time=format_time(NOW))[1], protobuf_uplink(field(2, b"\x08\x01"))]
    body = data.draw(damaged(data.draw(st.sampled_from(sound))))
    arrival = read_event(data.draw(st.sampled_from(["up", "log", "join"])), body)
    assert arrival.sender or arrival.problem
    assert msgspec.msgpack.encode(arrival)


@pytest.mark.parametrize("claimed", ["2012-01-01T00:00:00Z", format_time(NOW + 30 * MINUTE)])
@pytest.mark.parametrize("server_says", [True, False])
def test_a_radios_wrong_time_is_not_believed(gateway, claimed, server_says):
    reception = {"gwTime": claimed} | ({"nsTime": format_time(NOW - 300)} if server_says else {})
    gateway.take(read_uplink(uplink(EUI, 4, collar.status(), 1, claimed, rxInfo=[reception])[1]))
    (record,) = gateway.records()
    expected = (NOW - 300, "network") if server_says else (NOW, "gateway")
    assert (record["time"], record["time_source"]) == (format_time(expected[0]), expected[1])


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"\x0a\x24\xff", "neither JSON nor protobuf"),
        (b'{"devEUI": "0011223344556677", "data": "AA=="}', "deviceInfo"),
        (uplink(EUI, 4, b"", data="***")[1], "base64"),
        (uplink(EUI, 4, b"", fCnt=2**70)[1], "fCnt"),
        (uplink(EUI, 4, b"", time="2026-07-02T06:00:40")[1], "time"),
        (uplink("0011", 4, b"")[1], "16 hex digits"),
        (uplink(EUI, 4, b"x", joinServerContext={"sessionKeyId": "1"})[1], "encrypted"),
        (uplink("ffffffffffffffff", 4, b"x")[1], "--dev-eui ffffffffffffffff"),
    ],
)
def test_an_unusable_event_is_kept_with_its_reason(gateway, body, reason):
    del gateway.config.default_profiles["sensors"]
    gateway.take(read_uplink(body))
    (problem,) = gateway.problems()
    assert reason in problem


def test_a_time_beyond_the_calendar_costs_only_itself(gateway, receiver):
    body = uplink(EUI, 4, collar.status(), time="9999-12-31T23:59:59-23:00")[1]
    gateway.take(read_uplink(body), trusted=False)
    gateway.deliver(receiver)
    assert receiver.records()[0]["time"] == format_time(NOW)


def test_an_uplink_and_the_same_fix_in_a_log_are_one_record_at_the_receiver(site, broker):
    receiver = site.receiver().start()
    gateway = site.gateway(source("chirpstack", broker.url) + site.upstream() + COLLAR)
    gateway.start("subscribed")
    heard_at = "2026-05-10T06:00:49.000Z"
    publish_all(broker.port, [uplink(EUI.upper(), 13, collar.short_fix(*FIX), time=heard_at)])
    (before,) = receiver.wait_for_records(1)

    log = site.folder / "log.txt"
    log.write_text(collar.log_lines([collar.stored(2, collar.full_fix(*FIX), FIX[0] + 1)])[0])
    assert gateway.ask("import", log, "--device", "collar-7")[0]["known"] == 1
    gateway.wait_until_delivered()

    (record,) = receiver.records("--all")
    assert (record["key"], record["revision"], record["device"]) == (before["key"], 2, "collar-7")
    assert record["time"] == record["device_time"] == "2026-05-10T06:00:40.000Z"
    assert (record["values"]["lat"], record["values"]["alt"]) == (FIX[1], 300.0)
    assert record["ingested_at"] == gateway.records()[0]["ingested_at"] > heard_at
    assert record["ingested_at"] <= record["collected_at"] <= record["loaded_at"]
    radio, file = record["deliveries"]
    assert (radio["path"], radio["first"], radio["network_received_at"]) == (
        "lorawan",
        True,
        heard_at,
    )
    assert (file["path"], file["first"], "file_uploaded_at" in file) == ("file", False, True)
    radio, file = gateway.trace(record["key"])["deliveries"]
    assert (radio["link"]["rssi"], radio["hex"]) == (-97, collar.short_fix(*FIX).hex())
    assert file["link"] == {"line": 1}


@needs_vectors
@pytest.mark.parametrize("seed", [None, 1])
def test_the_multipath_case_through_the_installed_command(site, broker, seed):
    """BLE and Iridium frames come in as the log lines that they would be saved as."""
    receiver = site.receiver().start()
    gateway = site.gateway(source("chirpstack", broker.url) + site.upstream() + COLLAR)
    gateway.start("subscribed")
    deliveries, log = multipath.deliveries(), site.folder / "log.txt"
    if seed:
        random.Random(seed).shuffle(deliveries)
    for each in deliveries:
        payload = bytes.fromhex(each["hex"])
        if each["path"] == "lorawan":
            event = uplink(EUI, each["port"], payload, each["f_cnt"], each["received_at"])
            publish_all(broker.port, [event])
        else:
            log.write_bytes(base64.b64encode(b"\x1d" * (each["path"] == "iridium") + payload))
            gateway.ask("import", log, "--device", "collar-7")
    uplinks = sum(each["path"] == "lorawan" for each in deliveries)
    wait_until(
        lambda: sum(event["path"] == "lorawan" for event in gateway.ask("events")) == uplinks
    )
    gateway.wait_until_delivered()
    for daemon in (gateway, receiver):
        multipath.check(daemon.records("--all"), {"ble": "file", "iridium": "file"})
