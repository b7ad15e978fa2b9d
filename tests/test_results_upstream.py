"""Derived results at third parties: revised, retracted, and never taken for readings."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import asdict

from tests.support.forwarding import Rig, pending
from tests.support.inline import NOW, InlineGateway
from tests.support.processes import wait_until
from tests.support.results import START, alarm, minutes, trip
from tests.support.targets import server_of
from tests.support.targets.web import configure, deliver, page, record
from tests.test_contract import until
from tests.test_upstream_mqtt import guarded
from waystation import times
from waystation.cli import main
from waystation.clock import ClockSpan, Stamp
from waystation.derive.forms import Result, Rollup
from waystation.model import READING_TYPES, RETRACTED
from waystation.times import HOUR, MINUTE
from waystation.upstreams import http, influxdb, thingsboard

DERIVE = '[derive]\nrollups = ["1m", "1h", "1d"]\n'
PAGE = Path(__file__).parents[1] / "docs/upstreams/influxdb.md"
WITH_GAP, LATE = minutes([*range(20), *range(50, 60)]), minutes(range(20, 50))


class StoppedClock:
    def __init__(self, at):
        self.stamp = lambda: Stamp(at, ClockSpan("boot", 0, "system"))


def as_record(number, result, **fields):
    return record(number, asdict(result.form), result.kind, time=result.start, **fields)


@pytest.fixture
def forward(tmp_path, monkeypatch):
    """Runs the forwarder of a config until it has sent all that these readings lead to."""
    with ExitStack() as stack:

        async def run(settings, readings, name="ridge-1"):
            if name not in run.gateways:
                gateway = InlineGateway(tmp_path, DERIVE + settings, name)
                run.gateways[name] = stack.enter_context(gateway)
            gateway = run.gateways[name]
            gateway.publish(*readings)
            gateway.derive()
            upstream, rules = gateway.config.upstreams["hq"]
            rig = Rig(gateway, monkeypatch, times.now())
            forwarder = rig.forwarder(upstream, rules)
            async with rig.running(forwarder):
                await until(lambda: not pending(forwarder))
                await forwarder.account.save()
            return gateway

        run.gateways = {}
        yield run


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with server_of("influxdb")(tmp_path_factory.mktemp("influxdb")) as server:
        yield server


@pytest.fixture
def influx(running, tmp_path):
    running.empty()
    running.folder = tmp_path
    return running


async def test_a_late_reading_revises_and_retracts_at_a_broker(tmp_path, forward):
    with server_of("mqtt")(tmp_path) as server:
        settings = server.settings() + 'rollups = ["1h"]'
        await forward(settings, WITH_GAP)
        await forward(settings, LATE)
        wait_until(lambda: len(server.bodies("/derived/")) == 4)
        before, after = server.bodies("waystation/ridge-1/derived/probe/rollup")
        assert [(v["revision"], v["metrics"]["t"]["count"]) for v in (before, after)] == [
            (1, 30),
            (2, 60),
        ]
        gap, gone = server.bodies("waystation/ridge-1/derived/probe/gap")
        assert (before["key"], gap["key"]) == (after["key"], gone["key"])
        assert (gap["retracted"], gone["retracted"], gone["revision"]) == (False, True, 2)
        assert {each["type"] for each in server.bodies()} == {"measurement"}


async def test_a_broker_can_take_rollups_in_place_of_readings(tmp_path, forward):
    with server_of("mqtt")(tmp_path) as server:
        await forward(server.settings() + 'types = ["rollup"]\nrollups = ["1h"]', WITH_GAP)
        (rollup,) = wait_until(lambda: server.bodies("/derived/"))
        assert (rollup["window"], server.bodies()) == ("1h", [])


async def test_a_refused_topic_sets_results_aside_and_blocks_no_reading(tmp_path, forward):
    with guarded(tmp_path, "topic write waystation/+/records/#") as server:
        gateway = await forward(server.settings() + 'rollups = ["1h"]', WITH_GAP)
        wait_until(lambda: len(server.readings()) == 30)
    done = CliRunner().invoke(main, ["set-aside", "-c", str(gateway.config.path)])
    gap, rollup = sorted(map(json.loads, done.stdout.splitlines()), key=lambda each: each["kind"])
    assert (gap["duration_s"], rollup["metrics"]["t"]["count"]) == (1860, 30)
    assert "access list" in gap["refusal"] and "values" not in gap


async def test_a_late_reading_overwrites_a_rollup_and_a_gap_in_influxdb(influx, forward):
    settings = influx.settings() + 'rollups = ["1h"]'
    await forward(settings, WITH_GAP)
    ((tags, gap),) = influx.points("gap")
    assert (gap["time"], gap["end"]) == ((START + 19 * MINUTE) * 10**6, START + 50 * MINUTE)
    assert (gap["retracted"], gap["duration_s"], gap["computed_at"]) == (False, 1860, NOW)
    await forward(settings, LATE)
    ((_, gap),) = influx.points("gap")
    assert (gap["retracted"], gap["duration_s"], gap["revision"]) == (True, 0, 2)
    ((series, rollup),) = influx.points("rollup")
    assert tags == {"device": "probe", "site": "north", "gateway": "ridge-1"}
    assert series == tags | {"window": "1h", "metric": "t"}
    assert [rollup[name] for name in ("revision", "count", "mean", "observed")] == [2, 60, 29.5, 1]
    assert len(influx.readings()) == 60
    documented = PAGE.read_text().split("```sql")[1].split("```")[0].replace("weather", "probe")
    assert influx.query(documented.replace("temperature", "t"))[0]["values"][0][1] == 29.5


async def test_influxdb_can_take_rollups_in_place_of_readings(influx, forward):
    await forward(influx.settings() + 'types = ["rollup"]\nrollups = ["1h"]', WITH_GAP)
    assert influx.query("SHOW MEASUREMENTS")[0]["values"] == [["rollup"]]
    assert [tags["window"] for tags, _ in influx.points("rollup")] == ["1h"]


async def test_influxdb_keeps_names_as_text_and_forgets_the_end_of_a_reopened_alarm(influx):
    upstream, name = configure(influxdb, influx.settings(), influx.folder), "a b,c=d\\"
    rollup = Result("rollup", START, Rollup(START + HOUR, 1.0, False, {name: (1, 2, 2, 2, 2, 0)}))
    results = [rollup, alarm(START, START + HOUR, name), alarm(START, START + HOUR), trip()]
    await deliver(upstream, page(*map(as_record, range(1, 5), results)))
    await deliver(upstream, page(as_record(3, alarm(START, None), revision=2)))
    assert influx.points("rollup")[0][0]["metric"] == "a b,c=d%5C"
    assert {
        t["rule"]: (f["end"], f["ongoing"], f["backfill"]) for t, f in influx.points("alarm")
    } == {
        "a b,c=d%5C": (START + HOUR, False, True),
        "hot": (0, True, False),
    }
    assert influx.points("trip")[0][1]["distance_m"] == 1500.5


async def test_http_has_lists_for_results_and_one_id_as_an_alarm_turns_into_backfill(tmp_path):
    raised, gone = as_record(1, alarm(NOW, NOW + MINUTE)), as_record(2, trip(), flags=RETRACTED)
    with server_of("http")(tmp_path) as server:
        upstream = configure(http, server.settings() + 'format = "msgpack"', tmp_path)
        batches = []
        for passed in (5 * MINUTE, 5 * MINUTE + 1):
            await deliver(upstream, page(raised, gone), StoppedClock(NOW + passed))
            batches.append(server.batches.popitem())
    (key, prompt), (same_key, late) = batches
    assert key == same_key and prompt["records"] == prompt["retractions"] == []
    assert [each["derived"][0]["backfill"] for each in (prompt, late)] == [False, True]
    (retraction,) = late["derived_retractions"]
    assert retraction["key"] == f"00000000aa-t{START}" and "start_lat" not in retraction


async def test_thingsboard_keeps_results_under_keys_that_no_reading_can_take(tmp_path):
    forged = record(1, {"derived.trip.distance_m": 7, "t": 1}, time=START)
    rollup = Result("rollup", START, Rollup(START + HOUR, 1.0, False, {"t": (2, 1, 4, 5, 4, 0)}))
    results = list(map(as_record, (2, 3, 4), (trip(), rollup, alarm(START, START + MINUTE))))
    with server_of("thingsboard")(tmp_path) as server:
        upstream = configure(thingsboard, server.settings(), tmp_path)
        await deliver(upstream, page(forged, *results))
        ((where, points),) = server.telemetry.items()
        assert (where, points["t"], points["ingested_at"]) == (("probe", START), 1, NOW)
        assert (points["derived.trip.distance_m"], points["derived.trip.distance_m_"]) == (
            1500.5,
            7,
        )
        assert (points["derived.rollup.1h.t.mean"], points["derived.alarm.hot.backfill"]) == (
            2.5,
            1,
        )
        await deliver(upstream, page(as_record(2, trip(), flags=RETRACTED, revision=2)))
        assert (points["derived.trip.distance_m"], points["derived.trip.retracted"]) == (0, True)


async def test_protect_gets_no_result(tmp_path, forward):
    with server_of("protect")(tmp_path) as server:
        gateway = await forward(server.settings(), WITH_GAP)
        assert gateway.config.upstreams["hq"][1].types == set(READING_TYPES)
        assert len(server.readings()) == 30
