"""The `influxdb` upstream, against a real server."""

import itertools
import json
from urllib.parse import unquote

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.inline import NOW
from tests.support.targets.influxdb import OWN_FIELDS, Server, Version2
from tests.support.targets.web import ask, configure, connected, deliver, page, record, reply
from waystation import times
from waystation.config.table import ConfigError
from waystation.errors import BusyError, RefusedError
from waystation.model import UNSYNCED_CLOCK, Device, digest
from waystation.upstreams import influxdb
from waystation.upstreams.interface import Answer

PIECES = [*'\\", =#_/%é🦏a', "%5C", "2F", "time", "key", "device", "values", "_name", "exact"]
NAMES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join)
TEXTS = st.lists(st.sampled_from([*PIECES, "\n", "\r", "\t", "\0"]), max_size=6).map("".join)
NUMBERS = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(2**53), 2**53)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("influxdb")) as server:
        yield server


@pytest.fixture
def server(running):
    running.empty()
    return running


def upstream(server, more=""):
    return configure(influxdb, server.settings() + more, server.folder)


@pytest.mark.parametrize("more", ["", "gzip = false"])
async def test_a_point_has_both_times_and_a_revision_replaces_it(server, more):
    first = record(
        1, {"lat": -23.9871234, "lon": 31}, "position", flags=UNSYNCED_CLOCK, project="p"
    )
    revised = record(1, {"lat": -23.9871234, "lon": 31.5}, "position", revision=2, entity="rhino")
    for each in (first, revised, revised):
        assert await deliver(upstream(server, more), page(each)) == Answer()
    assert server.points("position") == [
        (
            {"device": "probe", "site": "north"},
            {
                "time": (NOW - 1000) * 10**6,
                "ingested_at": NOW,
                "key": f"00000000aa-p{NOW - 1000}",
                "revision": 2,
                "time_source": "device",
                "flags": "",
                "project": "",
                "entity": "rhino",
                "lat": -23.9871234,
                "lon": 31.5,
            },
        )
    ]


async def test_records_of_one_millisecond_stay_apart_and_repeats_do_not(server):
    events = [record(n, None, "event", time=NOW, fingerprint=digest(n)) for n in range(1500)]
    shifted = [record(2000, time=NOW), record(2001, time=NOW, key_time=NOW - times.HOUR)]
    for records in (events + shifted, events[::-7]):
        await deliver(upstream(server), page(*records))
    assert sorted(each.values["n"] for each in server.readings()) == [*range(1500), 2000, 2001]
    assert {each.time for each in server.readings()} == {NOW}


async def test_liveness_is_no_reading(server):
    await deliver(upstream(server), page(record(1, {"liveness": "dark"}, "liveness")))
    assert [fields["liveness"] for _, fields in server.points("liveness")] == ["dark"]
    assert server.readings() == []


async def test_every_kind_of_value_has_a_field(server):
    values = {
        "on": True,
        "nothing": None,
        "serial": 2**64 - 1,
        "axis": {"x": 1, "deep": {"a\nb": "c"}},
        "axis/x": 2,
        "bands": [1, {"a": None}],
        "time": 3,
        "_name": 4,
        "ingested_at": "soon",
        "values": {"time": 5},
        "c:\\": 6,
        "c:%5C": 7,
        "%RH": 8,
    }
    await deliver(upstream(server), page(record(1, values), record(2, {"nothing": None})))
    empty, full = server.readings()
    assert json.loads(full.values.pop("bands")) == values["bands"]
    assert (empty.values, full.ingested_at) == ({}, NOW)
    assert full.values == {
        "on": True,
        "serial": pytest.approx(2**64),
        "serial/exact": "18446744073709551615",
        "axis/x": 1,
        "axis/deep/a%0Ab": "c",
        "axis%2Fx": 2,
        "values/time": 3,
        "values/_name": 4,
        "values/ingested_at": "soon",
        "values/values/time": 5,
        "c:%5C": 6,
        "c:%255C": 7,
        "%RH": 8,
    }


def test_any_name_and_text_come_back_from_the_server(server):
    serials, sent = itertools.count(), {}

    @settings(max_examples=25)
    @given(
        st.lists(st.tuples(NAMES, st.dictionaries(NAMES, TEXTS, max_size=4), NUMBERS), min_size=4)
    )
    def send(cases):
        records, devices = [], []
        for name, texts, number in cases:
            serial = next(serials)
            devices.append(Device(serial, "00000000aa", name))
            records.append(record(serial, texts | {"n": number}, device=serial, project=name))
            spelt = {k: v.replace("\n", r"\n").replace("\r", r"\r") for k, v in texts.items()}
            sent[records[-1].time * 10**6] = (name, name, spelt | {"n": number})
        assert trio.run(deliver, upstream(server), page(*records, devices=devices)) == Answer()

    send()
    stored = {}
    for tags, fields in server.points("measurement"):
        time, own = fields.pop("time"), {name: fields.pop(name) for name in OWN_FIELDS}
        values = {unquote(key.removeprefix("values/")): value for key, value in fields.items()}
        values["n"] = float(values["n"])
        stored[time] = (unquote(tags["device"]), own["project"], values)
    assert stored == sent


async def test_a_rejection_says_why_without_quoting_the_line(server):
    async with connected(upstream(server)) as link:
        await ask(link, page(record(1)))
        conflict = await ask(link, page(record(2, server.poison), record(3)))
        beyond = await ask(link, page(record(4, {"lat": 12.345}, time=times.LATEST)))
    assert conflict.rejection == "HTTP 400: a field already has another type"
    assert beyond.rejection == "HTTP 400: the server does not accept it"


async def test_a_request_that_the_server_cannot_read_rejects_no_record(server):
    cut = upstream(server)
    whole = cut.api.request
    cut.api.request = lambda *them: replace(sent := whole(*them), body=sent.body[:-20])
    with pytest.raises(RefusedError, match="HTTP 400"):
        await deliver(cut, page(record(1)))


async def test_a_named_retention_policy_is_used(server):
    server.query('CREATE RETENTION POLICY "week" ON "field" DURATION 1w REPLICATION 1')
    old = record(1, time=times.now() - 30 * times.DAY)
    answer = await deliver(upstream(server, 'retention_policy = "week"'), page(old))
    assert answer.rejection == "HTTP 400: it is older than the server keeps"


async def test_a_wrong_setting_rejects_no_record(server):
    good = server.settings()
    for wrong, fix in [
        (good.replace('"field"', '"meadow"'), "404: check url, database"),
        (good.replace(f'{server.port}"', f'{server.port}/influx"'), "404: check url"),
        (good + 'retention_policy = "month"', "500: check url, database and retention_policy"),
        (good.replace('"ridge-1"', '"ridge-2"'), "401: check the credentials"),
    ]:
        with pytest.raises(RefusedError, match=fix):
            await deliver(configure(influxdb, wrong, server.folder), page(record(1)))


async def test_version_2_over_tls_with_a_client_certificate(server, tmp_path, certificates):
    tls = f'ca_file = "{certificates}/ca.pem"\ncert_file = "{certificates}/client.pem"\n'
    with Version2(tmp_path, server, certificates=certificates) as front:
        async with connected(upstream(front, tls)) as link:
            assert await ask(link, page(record(1))) == Answer()
            conflict = await ask(link, page(record(2, server.poison)))
        assert front.requests[0].headers["Content-Encoding"] == "gzip"
    assert conflict.rejection == "HTTP 422: a field already has another type"
    assert server.readings() == [("probe", NOW - 1000, NOW, {"n": 1})]


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (reply(200, b"Welcome aboard"), RefusedError),
        (reply(400, b"Client sent an HTTP request to an HTTPS server."), RefusedError),
        (reply(429, {"code": "too many requests"}, retry_after=30), BusyError),
    ],
    ids=["portal", "proxy", "quota"],
)
async def test_only_influxdb_itself_accepts_or_rejects(tmp_path, response, kind):
    with Version2(tmp_path, None) as front, pytest.raises(kind):
        front.script.append(response)
        await deliver(upstream(front), page(record(1)))


@pytest.mark.parametrize(
    "message",
    [
        "catalog update error: Adding a new database would exceed limit of 5 databases",
        "cannot write to soft-deleted database 'field' - it is marked for deletion",
        "db name with invalid retention policy",
    ],
)
async def test_what_version_3_says_of_the_database_rejects_no_record(tmp_path, message):
    with Version2(tmp_path, None) as front, pytest.raises(RefusedError, match="org and bucket"):
        front.script.append(reply(400, {"code": "invalid", "message": message}))
        await deliver(upstream(front), page(record(1)))


async def test_version_3_rejects_a_field_of_another_type(tmp_path):
    message = "write buffer error: line protocol parse failed: invalid column type for column 'n'"
    with Version2(tmp_path, None) as front:
        front.script.append(reply(400, {"code": "invalid", "message": message}))
        answer = await deliver(upstream(front), page(record(1)))
    assert answer.rejection == "HTTP 400: a field already has another type"


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ("", "bucket: is missing"),
        ('bucket = "b"\norg = "o"', "token_file: is missing"),
        ('database = "d"\nbucket = "b"', "bucket: is mixed with keys for InfluxDB 1.x"),
        ('database = "d"\nusername = "u"', "password_file: is missing"),
        ('database = "d"\npassword_file = "p"', "username: is missing"),
        ('database = "d"\nusername = "u:v"\npassword_file = "p"', "username: holds a colon"),
    ],
)
def test_a_config_fault_names_its_key(tmp_path, keys, fault):
    (tmp_path / "p").write_text("password")
    with pytest.raises(ConfigError, match=fault):
        configure(influxdb, f'[upstreams.hq]\nurl = "https://example.org"\n{keys}', tmp_path)
