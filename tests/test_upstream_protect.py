"""The `protect` upstream, against a simulated server."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.inline import NOW
from tests.support.targets.protect import SOURCE, Server
from tests.support.targets.web import PROBE, configure, deliver, page, record, reply
from waystation.config.table import ConfigError
from waystation.errors import RefusedError
from waystation.model import Device, digest
from waystation.upstreams import protect
from waystation.upstreams.interface import Answer

COLLAR = Device(2, "00000000bb", "collar-7", ("dev_eui:0011223344556677", "imei:300000000000001"))


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as server:
        yield server


def upstream(server, more=""):
    return configure(protect, server.settings() + more, server.folder)


async def test_each_type_reaches_its_table_with_both_times(server):
    fix = {"lat": -23.98, "lon": 31.55, "alt": 300, "speed": 1.5, "course": 90, "accuracy": 5}
    records = [
        record(1, fix | {"satellites": 8, "pdop": 2}, "position", device=2),
        record(2, {"firmware": "7.3"}, "state", device=2),
        record(3, {"event": "boot", "reset_cause": "watchdog"}, "event", device=2),
        record(4, {"wind": 3.5, "time": "noon", "latitude": 1, "longitude": 2}),
    ]
    for _ in range(2):
        assert await deliver(upstream(server), page(*records, devices=[PROBE, COLLAR])) == Answer()
    assert server.table("positions") == [(None, fix | {"satellites": 8})]
    assert server.table("states") == [(None, {"firmware": "7.3"})]
    assert [kind for kind, _ in server.table("events")] == ["boot"]
    assert sorted(server.readings(), key=lambda each: -each.time) == [
        ("probe" if each.device == 1 else "0011223344556677", each.time, NOW, each.values)
        for each in records
    ]


def test_liveness_is_not_sent(tmp_path):
    assert "liveness" not in upstream(Server(tmp_path)).traits.types


async def test_a_revision_adds_values_and_changes_none(server):
    for each in (record(1, {"a": 1}), record(1, {"a": 1.25, "b": 2}, revision=2)):
        await deliver(upstream(server), page(each))
    assert server.table("measurements") == [("a", 1), ("b", 2)]


async def test_events_of_one_type_and_millisecond_stay_apart(server):
    seen = [
        record(n, {"event": "ble_seen", "n": n}, "event", time=NOW, fingerprint=digest(n))
        for n in range(900, 1100)
    ]
    for records in (seen, seen[::-3]):
        await deliver(upstream(server), page(*records))
    assert sorted(each.values["n"] for each in server.readings()) == [*range(900, 1100)]
    assert {each.time for each in server.readings()} == {NOW}


async def test_what_protect_cannot_store_does_not_cost_the_position(server):
    long = "x" * 100
    extras = {"alt": "high", "speed": True, "satellites": 2**40, "serial": 2**60 + 1, "no": None}
    texts = {f"{long}1": 1, f"{long}2": 2, "log": long * 20, "raw": "a\0b"}
    values = {"lat": 1, "lon": 2} | extras | texts
    await deliver(upstream(server), page(record(1, values, "position")))
    assert (server.failed, server.table("positions")) == ([], [(None, {"lat": 1, "lon": 2})])
    stored = dict(server.table("measurements"))
    assert [stored.pop(name) for name in list(stored) if name.startswith("xxx")] == [1, 2]
    assert stored == {
        "alt": "high",
        "speed": True,
        "satellites": 2**40,
        "serial": str(2**60 + 1),
        "log": {"text": long * 20},
        "raw": "a\ufffdb",
    }


@given(st.lists(st.sampled_from(["\\", "\0", "u0000", "u005c", '"', "é"])).map("".join))
def test_only_a_nul_is_changed_in_text(text):
    [message] = json.loads(protect.encode(page(record(1, {"a": [text]}, "state"))))["messages"]
    assert message["state"] == {"a": [text.replace("\0", "\ufffd")]}


def test_pages_take_devices_in_one_order():
    records = [record(1), record(2, device=2), record(3)]
    forwards, backwards = (
        page(*each, devices=[PROBE, COLLAR]) for each in (records, records[::-1])
    )
    assert protect.encode(forwards) == protect.encode(backwards)


@pytest.mark.parametrize(("batch_field", "count"), [(None, 2), ("items", 2), ("items", 1)])
async def test_a_source_that_does_not_read_batches_loses_nothing(server, batch_field, count):
    server.batch_field = batch_field
    with pytest.raises(RefusedError, match='batch_field to "messages"'):
        await deliver(upstream(server), page(*map(record, range(count))))


async def test_a_lone_record_that_such_a_source_accepts_has_arrived(server):
    server.batch_field = None
    assert await deliver(upstream(server), page(record(1))) == Answer()
    assert server.table("measurements") == [("n", 1)]


@pytest.mark.parametrize(
    "response",
    [
        *[reply(status, {"detail": "no"}) for status in (400, 404, 409, 422)],
        reply(200, b"<!doctype html>", content_type="text/html"),
        reply(200, {"status": "ok"}),
        reply(200, b'{"a":' + b"[" * 50_000),
    ],
    ids=lambda response: response[9:12].decode(),
)
async def test_a_wrong_source_or_server_rejects_no_record(server, response):
    server.script.append(response)
    with pytest.raises(RefusedError, match="check"):
        await deliver(upstream(server), page(record(1)))


async def test_tls_takes_a_private_authority_and_a_client_certificate(tmp_path, certificates):
    tls = f'ca_file = "{certificates}/ca.pem"\ncert_file = "{certificates}/client.pem"\n'
    with Server(tmp_path, certificates=certificates) as server:
        await deliver(upstream(server, tls), page(record(1)))
    assert server.table("measurements") == [("n", 1)]


def test_the_url_must_name_a_data_source(tmp_path):
    settings = Server(tmp_path).settings().replace(SOURCE, "collars")
    with pytest.raises(ConfigError, match="url: does not name a data source"):
        configure(protect, settings, tmp_path)
