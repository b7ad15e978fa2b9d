"""Rollups and gaps, and how late data, corrections and time itself reopen them."""

import random
import statistics
from collections import defaultdict

import pytest

from tests.support.deriving import (
    afresh,
    curate,
    deliver_unruly,
    essence,
    note_liveness,
    shrink_steps,
)
from tests.support.inline import NOW, InlineGateway, InlineReceiver, message
from waystation import control, curating
from waystation.derive.engine import Engine
from waystation.derive.plan import Lane
from waystation.times import DAY, HOUR, MINUTE, SECOND

DERIVE = '[derive]\nrollups = ["1m", "1h", "1d"]\n'
START = NOW - NOW % DAY - 15 * DAY


@pytest.fixture
def gateway(tmp_path):
    with InlineGateway(tmp_path, DERIVE) as gateway:
        yield gateway


def series(offsets):
    return [{"ts": START + offset, "t": 1} for offset in offsets]


def rollups(holder, window):
    return {r.start - START: r for r in holder.results("rollup") if r.form.end - r.start == window}


def gaps(holder):
    return [(each.start - START, each.form.end - START) for each in holder.results("gap")]


def unruly_day(chance):
    readings, liveness = [], []
    for device in ("probe", "mast"):
        at = START + 20 * HOUR
        for _ in range(5):
            interval = chance.choice([SECOND, 20 * SECOND, 5 * MINUTE, HOUR])
            for _ in range(chance.choice([1, 3, 30])):
                at += interval + chance.randrange(500)
                names = chance.sample(["t", "rh", "wind"], chance.choice([1, 2]))
                readings.append((device, {"ts": at, **dict.fromkeys(names, at % 97 / 10)}))
            liveness.append((device, (at + 7, chance.choice(["dark", "quiet", "unknown", "live"]))))
            at += chance.choice([0, 3 * MINUTE, 5 * HOUR])
    return readings, liveness


def test_statistics_of_each_window_and_none_of_an_empty_one(gateway):
    gateway.publish(
        {"ts": START + 50 * SECOND, "t": 3, "door": True, "note": "a"},
        {"ts": START + 10 * SECOND, "t": 1.5, "rh": 40},
        {"ts": START + 2 * HOUR, "t": "broken", "rh": 1e308},
        {"ts": START + 3 * HOUR, "t": -9},
    )
    gateway.derive()
    both = {"rh": (1, 40, 40, 40, 40, 10_000)}
    assert {start: each.form.metrics for start, each in rollups(gateway, MINUTE).items()} == {
        0: both | {"t": (2, 1.5, 3, 4.5, 3, 50_000)},
        3 * HOUR: {"t": (1, -9, -9, -9, -9, 0)},
    }
    assert list(rollups(gateway, HOUR)) == [0, 3 * HOUR]
    assert rollups(gateway, DAY)[0].form.metrics == both | {"t": (3, -9, 3, -4.5, -9, 3 * HOUR)}
    assert len(gateway.records()) == 4


def test_a_late_reading_revises_only_its_own_windows_and_closes_its_gap(gateway):
    gateway.publish(*series(n * MINUTE for n in range(300) if not 130 <= n < 160))
    gateway.derive()
    assert gaps(gateway) == [(129 * MINUTE, 160 * MINUTE)]
    assert [each.form.observed for each in rollups(gateway, HOUR).values()] == [1, 1, 0.5, 1, 1]
    gateway.publish(*series(n * MINUTE for n in range(130, 160)))
    gateway.derive()
    assert gaps(gateway) == []
    assert [each.revision for each in rollups(gateway, HOUR).values()] == [1, 1, 2, 1, 1]
    assert {each.revision for each in rollups(gateway, MINUTE).values()} == {1}
    assert rollups(gateway, DAY)[0].form.observed == round(300 / 1440, 4)


@pytest.mark.parametrize(
    ("offsets", "expected"),
    [
        ([n * HOUR for n in range(30) if n not in (5, 20, 21, 22)], [(19 * HOUR, 23 * HOUR)]),
        ([n * SECOND for n in (*range(30), *range(35, 60), *range(90, 99))], [(59_000, 90_000)]),
        ([n * HOUR + k * SECOND for n in range(20) for k in range(3)], []),
        ([*range(0, 60_000, SECOND), *range(HOUR, 20 * HOUR, HOUR)], []),
        ([0, 6 * HOUR], []),
    ],
    ids=["hourly", "every second", "in bursts", "changing pace", "nothing to learn from"],
)
def test_the_expected_interval_is_learnt(gateway, offsets, expected):
    gateway.publish(*series(offsets))
    gateway.derive()
    assert gaps(gateway) == expected


def test_a_changed_config_goes_over_what_is_stored(gateway):
    gateway.restart("")
    gateway.publish(*series([0, 6 * HOUR]))
    gateway.derive()
    assert gateway.results() == []
    gateway.restart('[derive]\n[devices.probe]\nreport_interval = "1h"')
    gateway.derive()
    assert (gaps(gateway), gateway.results("rollup")) == ([(0, 6 * HOUR)], [])
    gateway.restart('[derive]\nrollups = ["1d"]')
    gateway.derive()
    assert (gaps(gateway), rollups(gateway, DAY)[0].form.metrics["t"][0]) == ([], 2)


def test_a_gap_is_explained_also_when_liveness_comes_after_it(gateway):
    gateway.publish(*series(n * MINUTE for n in range(400) if n % 100 < 40))
    gateway.derive()
    for minute, state in [(100, "live"), (142, "quiet"), (242, "dark"), (290, "replaying")]:
        note_liveness(gateway, START + minute * MINUTE, state)
    gateway.derive()
    found = [each.form for each in gateway.results("gap")]
    assert [each.explanation for each in found] == ["unknown", "quiet", "dark"]
    assert (found[2].quiet, found[2].dark, found[2].unknown) == (13 * MINUTE, 48 * MINUTE, 0)


def test_curation_and_attribution_reopen_both_the_old_windows_and_the_new(gateway):
    gateway.publish(*series(n * MINUTE for n in range(3)))
    gateway.derive()
    before, number = essence(gateway), curate(gateway, DAY)
    gateway.derive()
    assert list(rollups(gateway, DAY)) == [DAY]
    curating.carry_out(gateway.store, control.Undo(number, NOW))
    gateway.derive()
    assert essence(gateway) == before and rollups(gateway, DAY)[0].revision == 3
    gateway.restart(DERIVE + '[devices.probe]\nassignments = [{ entity = "rhino-14" }]')
    gateway.publish()
    gateway.derive()
    assert {each.entity for each in gateway.results()} == {"rhino-14"}


def test_a_repaired_clock_moves_its_rollups(gateway):
    gateway.publish({"t": 1}, at=START, trusted=False)
    gateway.derive()
    gateway.publish(at=START + 2 * DAY, offset=2 * DAY)
    gateway.derive()
    assert list(rollups(gateway, DAY)) == [2 * DAY]


def test_an_open_window_stays_here_until_it_ends(gateway, receiver):
    def sent():
        gateway.deliver(receiver)
        return receiver.store.connection.execute("SELECT count(*) FROM records WHERE type > 4").get

    gateway.publish({"ts": NOW, "t": 1})
    gateway.derive()
    assert ([each.form.open for each in gateway.results()], sent()) == ([True] * 3, 0)
    assert Engine(gateway.store, gateway.config.plan).next_due(Lane.HISTORY) == NOW + 25 * SECOND
    for passed, closed in [(MINUTE, 1), (HOUR, 2), (DAY, 3)]:
        gateway.derive(NOW + passed)
        assert sent() == closed


@pytest.mark.parametrize("seed", range(25))
def test_results_equal_a_fresh_computation_whatever_the_order(gateway, monkeypatch, seed):
    shrink_steps(monkeypatch)
    readings, liveness = unruly_day(random.Random(seed))
    deliver_unruly(gateway, readings, seed, monkeypatch, liveness)
    expected = defaultdict(list)
    for record in gateway.stored():
        name = gateway.store.devices.get(record.device).name
        for window in (MINUTE, HOUR, DAY):
            for metric, value in record.values.items():
                expected[name, record.time // window * window, window, metric].append(value)
    found = {
        (each.device, each.start, each.form.end - each.start, name): (*s[:3], s[3] / s[0], s[4])
        for each in gateway.results("rollup")
        for name, s in each.form.metrics.items()
    }
    assert found == {
        key: pytest.approx((len(v), min(v), max(v), statistics.fmean(v), v[-1]))
        for key, v in expected.items()
    }
    assert essence(gateway) == afresh(gateway)


def test_a_receiver_derives_from_what_all_gateways_heard(tmp_path, database_url):
    readings, _ = unruly_day(random.Random(1))
    with (
        InlineGateway(tmp_path, DERIVE, "all") as whole,
        InlineReceiver(tmp_path, url=database_url) as receiver,
    ):
        receiver.config.plan = whole.config.plan
        for half in (0, 1):
            with InlineGateway(tmp_path, DERIVE, f"ridge-{half}") as gateway:
                for device, body in readings[half::2]:
                    for each in (gateway, whole):
                        each.take(message(body, device))
                gateway.derive()
                gateway.deliver(receiver)
                receiver.derive()
        whole.derive()
        assert sorted(essence(receiver), key=repr) == sorted(essence(whole), key=repr) != []
