"""The `thingsboard` upstream against a simulated server."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.inline import NOW
from tests.support.mqtt_wire import publish_all
from tests.support.processes import source, wait_until
from tests.support.targets.thingsboard import Server, cast, parse
from tests.test_upstream_mqtt import configure, deliver, page, record
from waystation.config.table import ConfigError
from waystation.errors import BusyError, LinkError, RefusedError
from waystation.model import UNSYNCED_CLOCK
from waystation.upstreams import thingsboard
from waystation.upstreams.interface import Answer
from waystation.upstreams.thingsboard.limits import Limits, Stated
from waystation.upstreams.thingsboard.parcels import Packer
from waystation.upstreams.thingsboard.points import Timeline, protect

INGESTED = NOW + 60_000


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as server:
        yield server


def upstream_of(server, keys=""):
    return configure(server.settings() + keys, server.folder, thingsboard.build)


def stored(value):
    return cast(parse(msgspec.json.encode(protect(value))))


def feed(site, broker, server, readings, keys=""):
    gateway = site.gateway(source("mqtt", broker.url) + server.settings() + keys).start()
    gateway.wait_for_log("subscribed")
    body = json.dumps([{"ts": NOW + n, "values": values} for n, values in enumerate(readings)])
    publish_all(broker.port, [("devices/probe/telemetry", body)])
    wait_until(lambda: [r.values for r in sorted(server.readings())] == readings)
    return gateway


@given(st.floats(allow_nan=False, allow_infinity=False) | st.floats(-2, 2))
def test_a_float_stays_a_float(value):
    assert type(stored(value)) is float
    assert abs(stored(value) - value) < 2e-16


@given(st.text("0123456789.-'e٣", max_size=5), st.text("01.-'", max_size=3))
def test_text_stays_text_and_stays_distinct(text, other):
    assert stored(text) in (text, f"'{text}")
    assert (stored(text) == stored(other)) == (text == other)


def test_a_reading_has_both_times_and_its_own_values(server):
    values = {"id": "0042", "sum": 0.1 + 0.2, "gone": None, "big": 2**63, "tags": [1, "2"]}
    clashing = {"ingested_at": "mine", "ingested_at_": True}
    upstream = upstream_of(server, 'device_profile = "collar"\ndevice_prefix = "north/"')
    deliver(upstream, page(record(1, values | clashing, flags=UNSYNCED_CLOCK)))
    assert server.profiles == {"north/probe": "collar"}
    assert server.telemetry["north/probe", NOW + 1] == {
        "id": "'0042",
        "sum": 0.3,
        "big": f"'{2**63}",
        "tags": [1, "2"],
        "ingested_at": INGESTED,
        "ingested_at_": "mine",
        "ingested_at__": True,
        "time_flags": "unsynced_clock",
    }


def test_readings_of_one_millisecond_all_survive_and_resending_adds_none(server):
    upstream = upstream_of(server)
    position = record(9, {"lat": 1.5}, kind="position", at=NOW)
    deliver(upstream, page(record(1, at=NOW), position, record(2, at=NOW)), page(record(3, at=NOW)))
    deliver(upstream, page(record(3, at=NOW), record(2, at=NOW)))
    assert [(each.time, each.values) for each in server.readings()] == [
        (NOW, {"n": 1, "lat": 1.5}),
        (NOW, {"n": 2}),
        (NOW, {"n": 3}),
    ]


@given(st.lists(st.integers(0, 8), max_size=30))
def test_no_two_readings_of_one_value_share_a_timestamp(offsets):
    timeline = Timeline()
    records = [record(n, at=NOW + offset) for n, offset in enumerate(offsets, 1)]
    places = list(map(timeline.place, records))
    assert len(set(places)) == len(records)
    assert all(0 <= ts - each.time < len(records) for ts, each in zip(places, records, strict=True))
    assert list(map(timeline.place, reversed(records))) == places[::-1]


def test_liveness_is_an_attribute_that_older_changes_leave_alone(server):
    live, dark = (
        record(n, {"liveness": state}, kind="liveness") for n, state in ((1, "live"), (2, "dark"))
    )
    deliver(upstream_of(server), page(live, dark), page(live))
    assert server.attributes == {
        "probe": {"liveness": "dark", "liveness_since": NOW + 2, "liveness_ingested_at": INGESTED}
    }
    assert not server.telemetry


def test_messages_stay_within_the_stated_size(tmp_path):
    wide = {f"value-{n}": n for n in range(500)}
    with Server(tmp_path, max_payload=1024) as server:
        records = record(1, wide), record(2, {"n": "x" * 1000}), *map(record, range(3, 200))
        (answer,) = deliver(upstream_of(server), page(*records))
        assert list(answer.refused) == [2]
        assert (server.oversized, len(server.readings())) == (0, 198)
        assert server.readings()[0].values == wide


def test_a_bad_payload_is_pinned_on_its_record_or_else_on_its_page(server):
    poison = record(2, Server.poison, device=2)
    pages = page(record(1), poison), page(poison, record(3, device=2))
    alone, among_others = deliver(upstream_of(server), *pages)
    assert (list(alone.refused), alone.rejection) == ([2], None)
    assert among_others.rejection and not among_others.refused


def test_an_internal_error_and_a_wrong_token_refuse_no_record(server):
    server.failures_due = 1
    with pytest.raises(LinkError, match="0x80"):
        deliver(upstream_of(server), page(record(1)))
    stranger = configure(server.settings(authorised=False), server.folder, thingsboard.build)
    with pytest.raises(RefusedError, match="credentials"):
        deliver(stranger, page(record(1)))


def test_a_device_beyond_the_tenants_quota_holds_up_no_other(tmp_path):
    with Server(tmp_path, max_devices=1) as server:
        upstream = upstream_of(server)
        pages = [page(record(2 * n), record(2 * n + 1, device=2)) for n in range(1, 150)]
        answers = deliver(upstream, *pages)
        assert [list(each.refused) for each in answers] == [[2 * n + 1] for n in range(1, 150)]
        server.max_devices = 2
        assert deliver(upstream, page(record(3, device=2))) == [Answer()]


def test_devices_deleted_from_a_full_tenant_do_not_pass_for_a_rate_for_ever(tmp_path):
    with Server(tmp_path, max_devices=2) as server:
        upstream = upstream_of(server)
        assert deliver(upstream, page(record(1), record(2, device=2))) == [Answer()]
        server.profiles = {"another": "default", "and another": "default"}
        later = page(record(3), record(4, device=2))
        with pytest.raises(BusyError):
            deliver(upstream, later)
        assert list(deliver(upstream, later)[0].refused) == [3, 4]


def test_a_rate_refusal_refuses_no_record(tmp_path):
    with Server(tmp_path, rates={"telemetryDataPoints": "10:1"}) as server:
        upstream = upstream_of(server, 'point_rate = "none"')
        with pytest.raises(BusyError):
            deliver(upstream, page(*map(record, range(1, 20))))


def test_a_backlog_and_a_record_wider_than_the_rate_are_paced(site, broker):
    rates = {"telemetryMessages": "20:1", "telemetryDataPoints": "200:1,20000:60"}
    readings = [{f"v{n}": n for n in range(260)}] + [{"n": n} for n in range(60)]
    with Server(site.folder, rates=rates) as server:
        gateway = feed(site, broker, server, readings)
        gateway.wait_until_delivered()
        assert server.rate_refusals == 0
        assert server.own_telemetry[0]["clock"] == "system"
        gateway.stop()


def test_an_old_server_with_rates_that_it_does_not_state_still_gets_everything(site, broker):
    with Server(site.folder, rates={"telemetryDataPoints": "100:1"}, states_limits=False) as server:
        gateway = feed(site, broker, server, [{"n": n} for n in range(55)])
        assert server.rate_refusals > 0
        assert gateway.status()["upstreams"]["hq"]["set_aside"] == 0


def test_a_device_that_is_no_gateway_is_pointed_out(server, caplog):
    server.is_gateway = False
    deliver(upstream_of(server))
    assert "Is gateway" in caplog.text


def test_an_hour_of_backlog_keeps_within_every_rate():
    limits = Limits(Stated())
    rates = {
        "telemetryMessages": "50:1,600:60,7000:3600",
        "telemetryDataPoints": "100:1,15000:3600",
    }
    limits.hear(json.dumps({"gatewayRateLimits": rates}).encode())
    packer, sent, now = Packer(limits, "", "default"), 0, 0.0
    while now < 3600:
        shipment = packer.pack(page(*map(record, range(sent + 1, sent + 21))), now, NOW)
        sent += 20 - len(shipment.left)
        assert 2 * sent <= min(100 * (now + 1), 15_000 * (now / 3600 + 1))
        now = max(now, limits.devices.ready_at(40))
    assert 2 * sent > 0.75 * 30_000


@pytest.mark.parametrize(
    "answer",
    [b"", b"\xff", b'{"error":"timeout"}', b'{"rateLimits":{"messages":"0:0"}}', b"[" * 9999],
)
def test_an_odd_answer_about_limits_sets_none(answer):
    limits = Limits(Stated())
    limits.hear(answer)
    assert (limits.is_paced, limits.max_payload) == (False, 65_536)


@pytest.mark.parametrize(
    "keys", ['point_rate = "100/s"', 'message_rate = "0:1"', "max_payload = 9"]
)
def test_bad_limits_name_their_key(tmp_path, keys):
    with pytest.raises(ConfigError, match=keys.split()[0]):
        upstream_of(Server(tmp_path), keys)
