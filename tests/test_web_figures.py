"""What charts and tracks read, and what they draw of it."""

import random
import re
from itertools import pairwise
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.inline import NOW, InlineGateway, InlineReceiver, message
from waystation.derive.tracks import TrackRules
from waystation.store import filling, recent, timeline
from waystation.store.recent import Recent, Sample
from waystation.times import DAY, HOUR, MINUTE, SECOND, parse_moment
from waystation.web import drawing, figures, traces
from waystation.web.traces import Point


def lines_of(svg):
    paths = ElementTree.fromstring(svg).findall(".//g[@class='line']/path")
    pairs = (re.findall(r"[ML] (\S+) (\S+)", path.get("d")) for path in paths)
    return [[(float(x), float(y)) for x, y in line] for line in pairs]


def recent_of(daemon, name="probe"):
    (device,) = daemon.store.devices.with_name(name)
    return Recent(daemon.store, device.id), device


def fill_out_of_order(gateway):
    """Some are days late, and some are dated by a clock that is a month slow."""
    gateway.store.connection.execute("UPDATE block_sizes SET size = size / 1024")
    chance = random.Random(1)
    for step in range(200):
        came = NOW + step * MINUTE
        body = {"ts": came - chance.choice([0, 0, 0, 2 * DAY]), "values": {"level": step}}
        if step % 7 == 0:
            body |= {"ts": came - 30 * DAY, "true_ts": came}
        if step % 5 == 0:
            body["values"] = {"note": "x" * 50, "level": "high"}
        gateway.take(message(body), message({"level": -1}, "other"), at=came)
    filling.fill_all(gateway.store)


def check_every_span(daemon):
    known = [each for each in daemon.records() if each["device"] == "probe"]
    levels = {parse_moment(each["time"]): each["values"]["level"] for each in known}
    finder, chance, cuts = recent_of(daemon)[0], random.Random(2), 0
    for _ in range(40):
        after = NOW + chance.choice([0, -2 * DAY]) + chance.randrange(-HOUR, 3 * HOUR)
        through, limit = after + chance.choice([HOUR, 3 * DAY]), chance.choice([5, 1000])
        found, cut_at = finder.samples("level", after, through, limit)
        start = after if cut_at is None else cut_at
        wanted = [(t, None if v == "high" else v) for t, v in sorted(levels.items())]
        shown = [(each.time, each.value) for each in found if each.time > start]
        assert shown == [each for each in wanted if start < each[0] <= through]
        assert len(shown) <= limit
        cuts += cut_at is not None
    assert 0 < cuts < 40
    assert [each.time for each in finder.records(3)] == sorted(levels, reverse=True)[:3]


@pytest.mark.parametrize("has_index", [False, True])
@pytest.mark.parametrize("bound", [160, 10**6])
def test_a_span_is_whole_from_where_it_is_cut(gateway, monkeypatch, has_index, bound):
    monkeypatch.setattr(recent, "MAX_SCANNED", bound)
    monkeypatch.setattr(recent, "MAX_VISITED", bound // 4)
    fill_out_of_order(gateway)
    timeline.keep_index(gateway.store, is_wanted=has_index)
    check_every_span(gateway)


def test_and_so_it_is_at_a_receiver(gateway, tmp_path, database_url):
    fill_out_of_order(gateway)
    with InlineReceiver(tmp_path, url=database_url) as receiver:
        gateway.deliver(receiver)
        check_every_span(receiver)


def test_a_gap_is_judged_by_readings_from_before_the_span(gateway):
    times = [NOW - DAY - n * MINUTE for n in range(1, 10)] + [NOW - DAY + 1, NOW]
    gateway.publish(*({"ts": time, "level": 1} for time in times))
    chart = figures.chart(gateway.config, *recent_of(gateway), "level", NOW - DAY, NOW)
    assert (chart.count, chart.gaps, chart.late) == (2, 1, 1)
    assert [len(line) for line in lines_of(chart.svg)] == [1, 1]


def test_a_rare_metric_has_its_own_rhythm():
    samples = [
        Sample(n * MINUTE, 0, 1.0 if n % 10 == 0 and not 200 < n < 300 else None)
        for n in range(500)
    ]
    ((before, after),) = traces.gaps(traces.of_metric(samples, MINUTE))
    assert (before.time, after.time) == (200 * MINUTE, 300 * MINUTE)


def test_a_track_crosses_the_antimeridian_to_scale(tmp_path):
    with InlineGateway(tmp_path, "") as gateway:
        for step, lon in enumerate([179.998, 179.999, -180, -179.999]):
            gateway.publish({"ts": NOW + step * MINUTE, "lat": 60, "lon": lon})
        records, _ = recent_of(gateway)[0].positions(0, NOW + HOUR, 10)
    svg = drawing.track(traces.of_positions(records, TrackRules().sieve(None)), "")
    ((west, *_, east),) = lines_of(svg)
    bar = float(re.search(r"v6h([\d.]+)", svg)[1])
    assert ">50 m<" in svg and (east[0] - west[0]) / bar * 50 == pytest.approx(166.8, rel=0.01)


@pytest.mark.parametrize("gap_chance", [0, 0.0005, 0.5])
def test_thinning_keeps_spikes_and_joins_no_gap(gap_chance):
    chance, points, line = random.Random(3), [], 0
    for n in range(10_000):
        line += chance.random() < gap_chance
        points.append(Point(n, n, {777: 50, 4321: -50}.get(n, chance.random()), line, n == 99))
    kept = traces.thin(points, lambda each: each.time // 100)
    assert len(kept) <= 1000 and {777, 4321, 99} <= {each.time for each in kept}
    assert bool(traces.gaps(kept)) == bool(gap_chance)
    for one, other in pairwise(kept):
        between = {each.line for each in points[one.time : other.time + 1]}
        assert (one.line == other.line) == (len(between) == 1)


@settings(max_examples=100)
@given(st.lists(st.floats(-1e299, 1e299), min_size=1, max_size=4), st.sampled_from([1, DAY]))
def test_any_numbers_are_drawn_within_the_chart(values, span):
    points = [Point(NOW + n * span, NOW + n * span, y, 0, False) for n, y in enumerate(values)]
    svg = drawing.chart(points, NOW - 1, NOW + len(values) * span + SECOND, '"><script>')
    assert "<script>" not in svg
    assert all(0 <= x <= drawing.WIDTH and 0 <= y <= 180 for x, y in lines_of(svg)[0])
