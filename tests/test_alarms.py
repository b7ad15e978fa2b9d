"""Alarm rules, and which of their alarms are news."""

import json
import random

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
from waystation import clock
from waystation.config.table import ConfigError, Table
from waystation.derive.alarms import fences
from waystation.derive.alarms.outgoing import Outgoing
from waystation.errors import UserError
from waystation.store import notices
from waystation.store.results import Results
from waystation.times import DAY, HOUR, MINUTE, SECOND

PAGER = '[notify.pager]\ntype = "command"\ncommand = ["true"]\n'
HOT = '[alarms.hot]\ntype = "threshold"\nmetric = "t"\nabove = 40\n'
DARK = '[alarms.dark]\ntype = "dark"\n'
STALE = '[alarms.stale]\ntype = "stale"\nfield = "t"\nfor = "10m"\n'
FENCE = '[alarms.out]\ntype = "geofence"\nfile = "fence.geojson"\nwhen = "outside"\n'
METRE = 1 / 111_195  # in degrees


def square(west, south, size):
    corners = [(0, 0), (size, 0), (size, size), (0, size), (0, 0)]
    return [[west + x, south + y] for x, y in corners]


RESERVE = {"type": "Polygon", "coordinates": [square(0, 0, 1), square(0.4, 0.4, 0.2)]}


@pytest.fixture
def start(gateway, tmp_path):
    """The gateway under these rules, as if it had been running for long."""
    (tmp_path / "fence.geojson").write_text(json.dumps(RESERVE))

    def start(rules, uptime=999 * DAY, now=NOW):
        gateway.restart(rules if "[notify" in rules else rules + PAGER)
        run_for(gateway, uptime)
        gateway.derive(now)
        return gateway

    return start


def run_for(holder, uptime):
    holder.config.plan.alarms.uptime.began = clock.time.monotonic() - uptime / SECOND


def live(gateway, offset, t, **options):
    gateway.publish({"ts": NOW + offset, "t": t}, at=NOW + offset, **options)
    gateway.derive(NOW + offset)


def late(gateway, arrival, readings, **options):
    gateway.publish(*({"ts": NOW + at, "t": t} for at, t in readings), at=NOW + arrival, **options)
    gateway.derive(NOW + arrival)


def spans(holder):
    forms = [(each.start, each.form) for each in holder.results("alarm")]
    return [(at - NOW, f.raised_at - NOW, f.end and f.end - NOW) for at, f in forms]


def marks(holder):
    forms = [each.form for each in holder.results("alarm")]
    return [(f.backfill, f.announced_at and f.announced_at - NOW) for f in forms]


def outgoing(holder, channel="pager"):
    return Outgoing(holder.store, channel, holder.config.plan.alarms.origin)


def letters(holder, channel="pager", now=0):
    """Take all that waits. By default none has waited long."""
    queue, taken = outgoing(holder, channel), []
    while queue.is_due(now) and (each := queue.take(now, SECOND)):
        queue.settle(each[0])
        taken.append(each[1].facts)
    return taken


def told(holder, channel="pager", now=0):
    return [each["state"] for each in letters(holder, channel, now)]


def test_a_threshold_has_hysteresis_and_a_duration_on_either_side(start):
    gateway = start(HOT + 'below = 0\nhysteresis = 2\nfor = "2s"\n')
    values = [41, 40, 41, 42, 43, 39, "broken", 41, 38, 20, -1, -2, -3, 1]
    late(gateway, HOUR, [(n * SECOND, t) for n, t in enumerate(values)])
    assert spans(gateway) == [(2000, 4000, 8000), (10_000, 12_000, None)]
    assert [each.form.value for each in gateway.results("alarm")] == [43, -3]


@pytest.mark.parametrize(
    ("when", "expected"),
    [("outside", [(3, 3, 5), (6, 6, None)]), ("inside", [(0, 0, 3), (5, 5, 6)])],
)
def test_jitter_at_a_fence_does_not_flap(start, when, expected):
    gateway = start(FENCE.replace("outside", when))
    lats = [5 * METRE, -25 * METRE, 5 * METRE, -35 * METRE, -5 * METRE, 0.2, 0.5]
    gateway.publish(*({"ts": NOW + n, "lat": lat, "lon": 0.5} for n, lat in enumerate(lats)))
    gateway.derive()
    assert spans(gateway) == expected


def fence(folder, content):
    text = content if isinstance(content, bytes) else json.dumps(content).encode()
    (folder / "f.json").write_bytes(b"\xef\xbb\xbf" + text)
    return fences.read_fence(Table({"file": "f.json"}, "alarms.a", folder), "file")


def test_a_fence_is_all_the_polygons_in_its_file(tmp_path):
    overlapping = [[[[*corner, 9] for corner in square(0.9, 0, 1)]], [square(179, 60, 2)[:-1]]]
    shapes = [
        {"type": "GeometryCollection", "geometries": [RESERVE]},
        {"type": "MultiPolygon", "coordinates": overlapping},
        {"type": "Point", "coordinates": [5, 5]},
        None,
    ]
    features = [{"type": "Feature", "properties": {"type": 1}, "geometry": g} for g in shapes]
    area = fence(tmp_path, {"type": "FeatureCollection", "crs": {}, "features": features})
    inside = [(0.1, 0.1), (0.4, 0.95), (0.5, 1.5), (61, 179.5), (61, -179.5)]
    outside = [(0.5, 0.5), (5, 5), (-1, 0.5), (0.4, -0.1), (61, -178), (90, 0), (1.0001, 0.5)]
    assert [area.contains(*each) for each in inside + outside] == [True] * 5 + [False] * 7
    assert [area.is_near(60.0001, -179 + 40 * METRE, m) for m in (19, 21)] == [False, True]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"<kml/>", "not GeoJSON"),
        (b'{"type": "\xff"}', "not GeoJSON"),
        ({"type": "Polygon", "coordinates": [[1, 2]]}, "not GeoJSON"),
        (b'{"type":"Feature","geometry":' * 99_999, "not GeoJSON"),
        ({"type": "LineString", "coordinates": square(0, 0, 1)}, "no polygon"),
        ({"type": "Polygon", "coordinates": [square(500_000, 7_000_000, 9)]}, "EPSG:4326"),
        ({"type": "Polygon", "coordinates": [square(0, 0, 1) * 10_001]}, "corners"),
        (b" " * fences.MAX_BYTES, "MiB"),
    ],
    ids=range(8),
)
def test_a_bad_fence_is_explained(tmp_path, content, words):
    with pytest.raises(ConfigError, match=f"alarms.a.file: .*{words}"):
        fence(tmp_path, content)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("[alarms.a]", "alarms.a.type: is missing"),
        (HOT.replace("above", "abov"), "Did you mean above"),
        (HOT + "below = 50", "alarms.hot.below: "),
        (HOT + "below = 30\nhysteresis = 6", "alarms.hot.hysteresis: "),
        (HOT + 'notify = ["pagr"]\n' + PAGER, "Did you mean pager"),
        (HOT + "margin = 5", "alarms.hot.margin: unknown key"),
        (STALE.replace('for = "10m"', ""), "alarms.stale.for: is missing"),
        (FENCE, "alarms.out.file: cannot read"),
        (PAGER.replace('["true"]', '"echo hot"'), "notify.pager.command: .*apart"),
        ('[notify.a]\ntype = "http"\nurl = "http://hooks.example"', "notify.a.url: would expose"),
    ],
)
def test_a_config_fault_names_its_key(gateway, settings, words):
    with pytest.raises(UserError, match=words):
        gateway.restart(settings)


def test_unknown_neither_raises_nor_clears_a_dark_alarm(start):
    gateway = start(DARK + 'for = "5m"\n')
    verdicts = {0: "dark", 2: "live", 10: "dark", 11: "unknown", 20: "dark", 21: "unknown"}
    for minute, verdict in (verdicts | {30: "quiet", 40: "dark"}).items():
        note_liveness(gateway, NOW + minute * MINUTE, verdict)
    gateway.derive(NOW + 44 * MINUTE)
    assert (spans(gateway), told(gateway)) == ([(10 * MINUTE, 20 * MINUTE, 30 * MINUTE)], [])
    gateway.derive(NOW + 45 * MINUTE)
    assert (spans(gateway)[1], told(gateway)) == ((40 * MINUTE, 45 * MINUTE, None), ["raised"])


def test_the_liveliest_gateway_counts_at_a_receiver(start, tmp_path, database_url):
    one = start(DARK)
    with (
        InlineGateway(tmp_path, "", "ridge-2") as other,
        InlineReceiver(tmp_path, url=database_url) as receiver,
    ):
        receiver.config.plan = one.config.plan
        receiver.derive()
        steps = [(one, "live"), (other, "dark"), (one, "dark"), (other, "quiet")]
        for at, (gateway, verdict) in enumerate(steps, -9):
            note_liveness(gateway, NOW + at, verdict)
            gateway.deliver(receiver)
            receiver.derive()
        assert (spans(receiver), told(receiver)) == ([(-7, -7, -6)], ["raised", "cleared"])


def test_a_stale_field_is_announced_on_time_and_late_data_retracts_it(start):
    gateway = start(STALE)
    live(gateway, 0, 1)
    gateway.publish({"rh": 1}, at=NOW + 9 * MINUTE)
    gateway.derive(NOW + 10 * MINUTE - 1)
    assert spans(gateway) == []
    gateway.derive(NOW + 10 * MINUTE)
    assert (spans(gateway), marks(gateway)) == ([(0, 10 * MINUTE, None)], [(False, 10 * MINUTE)])
    for minute in range(5, 60, 5):
        late(gateway, HOUR, [(minute * MINUTE, 1)])
    raised, retracted = letters(gateway)
    assert (spans(gateway), retracted["state"], retracted["retracted"]) == ([], "retracted", True)
    assert raised["alarm_id"] == retracted["alarm_id"]


def test_a_silence_is_believed_only_a_ttl_after_our_start_or_a_replay(start):
    live(start(STALE), 0, 1)
    gateway = start(STALE, uptime=0, now=NOW + DAY)
    assert marks(gateway) == [(True, None)]
    run_for(gateway, 4 * MINUTE)
    late(gateway, DAY + 4 * MINUTE, [(5 * MINUTE, 1)])
    run_for(gateway, 8 * MINUTE)
    gateway.derive(NOW + DAY + 8 * MINUTE)
    assert told(gateway) == []
    run_for(gateway, 9 * MINUTE)
    gateway.derive(NOW + DAY + 9 * MINUTE)
    assert (told(gateway), marks(gateway)) == (["raised"], [(True, DAY + 9 * MINUTE)])


@pytest.mark.parametrize("error", [30 * DAY, -30 * DAY])
@pytest.mark.parametrize("has_own_time", [True, False])
def test_a_wrong_clock_neither_makes_alarms_nor_silences_them(start, error, has_own_time):
    gateway = start(STALE + HOT)
    for minute, t in [(0, 20), (6, 50), (12, 20)]:
        body = {"t": t, "ts": NOW + minute * MINUTE} if has_own_time else {"t": t}
        gateway.publish(body, at=NOW + error + minute * MINUTE, trusted=False)
        gateway.derive(NOW + error + minute * MINUTE)
    assert told(gateway) == ["raised", "cleared"]
    gateway.derive(NOW + error + 22 * MINUTE)
    assert [each["rule"] for each in letters(gateway)] == ["stale"]


def test_a_boot_into_the_future_makes_nothing_stale(start, monkeypatch):
    live(start(STALE), 0, 1)
    monkeypatch.setattr(clock, "kernel_is_synchronised", lambda: False)
    token = clock.current.set(clock.Clock(trust_system=False))
    try:
        gateway = start(STALE, uptime=9 * MINUTE, now=NOW + DAY)
        assert spans(gateway) == []
        gateway.publish({"t": 1}, at=NOW + DAY, trusted=False, boot="next")
        gateway.derive(NOW + DAY + MINUTE)
    finally:
        clock.current.reset(token)
    assert (spans(gateway), told(gateway)) == ([], [])


def test_a_boot_into_the_past_does_not_silence_a_threshold(start):
    gateway = start(HOT)
    for minute in range(10):
        live(gateway, minute * MINUTE, 20)
    for minute in (2, 3, 4):
        gateway.publish({"t": 50}, at=NOW + minute * MINUTE + 1, trusted=False, boot="next")
        gateway.derive(NOW + minute * MINUTE + 1)
    assert told(gateway) == ["raised"]


def test_a_live_alarm_is_told_as_it_is_stored_however_short(start):
    gateway = start(HOT + '[devices.probe]\nassignments = [{ entity = "rhino-14" }]\n')
    live(gateway, 0, 50)
    late(gateway, 9, [(1, 20), (2, 51), (3, 20), (4, 52)])
    found = letters(gateway)
    assert [(each["state"], each["value"], each["revision"]) for each in found] == [
        *[("raised", 50, 1), ("cleared", 50, 2), ("raised", 51, 1)],
        *[("cleared", 51, 1), ("raised", 52, 1)],
    ]
    assert {(e["entity"], e["site"], e["gateway"]) for e in found} == {
        ("rhino-14", "north", "ridge-1")
    }
    assert marks(gateway) == [(False, 0), (False, 9), (False, 9)]


@pytest.mark.parametrize("cause", ["overtaken", "old", "queued", "downtime", "rule", "curation"])
def test_backfill_tells_nobody_until_live_data_finds_its_alarm_open(start, cause):
    gateway = start(DARK if cause == "rule" else HOT)
    if cause == "overtaken":
        live(gateway, -1, 20)
        late(gateway, 0, [(-2, 50)])
        assert (marks(gateway), told(gateway)) == ([(True, None)], [])
        return
    if cause == "queued":
        gateway.take(message({"t": 50}, waited=True))
    elif cause == "downtime":
        gateway.publish({"t": 50}, at=NOW - 6 * MINUTE)
    else:
        gateway.publish({"ts": NOW - (0 if cause == "rule" else HOUR), "t": 50}, at=NOW - 1)
    if cause == "curation":
        curate(gateway, HOUR)
    start(HOT)
    assert (marks(gateway), told(gateway)) == ([(True, None)], [])
    gateway.publish({"rh": 1}, at=NOW + 1)
    gateway.derive(NOW + 1)
    assert told(gateway) == []
    for at in (2, 3):
        live(start(HOT), at, 50)
    assert (marks(gateway), told(gateway)) == ([(True, 2)], ["raised"])


@pytest.mark.parametrize(("step", "trusted"), [(2, True), (7, True), (999, True), (7, False)])
def test_a_replayed_day_notifies_nobody(start, step, trusted):
    gateway = start(HOT + STALE)
    day = [(n * 10 * MINUTE - DAY, 50 if n % 6 < 3 else 20) for n in range(145) if n % 50 != 9]
    for n in range(0, len(day) - 1, step):
        late(gateway, n, day[:-1][n : n + step], trusted=trusted)
    live(gateway, SECOND, 20)
    assert (set(marks(gateway)), told(gateway)) == ({(True, None)}, [])
    assert len(marks(gateway)) >= 27


def test_an_announcement_follows_its_alarm_through_late_data_and_crashes(start, monkeypatch):
    shrink_steps(monkeypatch)
    gateway = start(HOT)
    gateway.publish({"t": 50})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Results, "flush", lambda _: 1 / 0)
        gateway.derive()
    assert told(start(HOT)) == ["raised"]
    late(gateway, 1, [(-n * MINUTE, 50) for n in range(1, 100)])
    assert (spans(gateway)[0][0], marks(gateway)) == (-99 * MINUTE, [(False, 0)])
    late(start(HOT), 2, [(-98 * MINUTE + 1, 20)])
    live(gateway, 3, 50)
    assert (len(spans(gateway)), marks(gateway)[1], told(gateway)) == (2, (False, 0), [])
    late(gateway, HOUR, [(4, 20)])
    assert told(gateway) == ["cleared"]


@pytest.mark.parametrize(
    "rules",
    [DARK, HOT + 'devices = ["other"]\n', DARK.replace("alarms.dark", "alarms.hot"), ""],
    ids=["gone", "narrowed", "of another type", "none left"],
)
def test_an_alarm_that_loses_its_rule_is_closed(start, rules):
    gateway = start(HOT)
    live(gateway, 0, 50)
    start(rules, now=NOW + 5)
    assert (spans(gateway), told(gateway)) == ([(0, 0, 5)], ["raised", "withdrawn"])


def test_a_changed_fence_file_is_applied_to_history(start, tmp_path):
    gateway = start(FENCE)
    gateway.publish({"lat": 1.5, "lon": 0.5})
    gateway.derive()
    (tmp_path / "fence.geojson").write_text(
        json.dumps(RESERVE | {"coordinates": [square(0, 0, 2)]})
    )
    start(FENCE)
    assert (spans(gateway), told(gateway)) == ([], ["raised", "retracted"])


def test_after_an_outage_only_what_is_still_open_is_sent(start):
    gateway = start(HOT + PAGER + PAGER.replace("pager", "siren"))
    live(gateway, 0, 50)
    assert told(gateway, "siren") == ["raised"]
    for at, t in [(1, 20), (2, 51), (3, 20), (4, 52)]:
        live(gateway, at, t)
    sent = {name: letters(gateway, name, NOW + HOUR) for name in ("pager", "siren")}
    assert {name: [(e["state"], e["value"]) for e in each] for name, each in sent.items()} == {
        "pager": [("raised", 52)],
        "siren": [("cleared", 50), ("raised", 52)],
    }
    live(gateway, HOUR, 52)
    assert marks(gateway) == [(False, 0), (True, None), (False, 4)]


def test_a_channel_that_may_have_had_the_raising_hears_of_the_end(start):
    gateway = start(HOT)
    live(gateway, 0, 50)
    assert outgoing(gateway).take(NOW, SECOND)
    live(start(HOT), 1, 20)
    assert told(gateway, now=NOW + HOUR) == ["cleared"]


def test_a_full_queue_takes_only_ends_and_a_passed_over_alarm_comes_later(start, monkeypatch):
    monkeypatch.setattr(notices, "MAX_WAITING", 3)
    gateway = start(HOT)
    for n in range(9):
        live(gateway, n, 20 if n % 2 else 50)
    assert told(gateway) == ["raised", "cleared"] * 2
    live(gateway, 9, 50)
    assert told(gateway) == ["raised"]


def unruly_day(chance):
    readings, liveness = [], []
    for device in ("probe", "mast"):
        at, t, lat = NOW - 15 * DAY, 38, 0.0
        for _ in range(45):
            at += chance.choice([SECOND, MINUTE, 4 * MINUTE, 10 * MINUTE, 3 * HOUR])
            t, lat = t + chance.choice([-2, 0, 2]), chance.choice([lat, 9, -9, -99]) * 1.0
            readings.append((device, {"ts": at, chance.choice(["t", "t", "t", "rh"]): t}))
            if chance.random() < 0.5:
                readings.append((device, {"ts": at, "lat": lat * METRE, "lon": 0.5}))
            if chance.random() < 0.4:
                liveness.append((device, (at, chance.choice(["dark", "dark", "unknown", "live"]))))
    return readings, liveness


@pytest.mark.parametrize("seed", range(6))
def test_alarms_equal_a_fresh_computation_whatever_the_order(start, monkeypatch, seed):
    shrink_steps(monkeypatch)
    duration = f'for = "{seed % 3}m"\n'
    gateway = start(
        f"{HOT}below = 34\nhysteresis = 1\n{duration}{FENCE}{duration}{DARK}{duration}{STALE}"
    )
    readings, liveness = unruly_day(random.Random(seed))
    deliver_unruly(gateway, readings, seed, monkeypatch, liveness)
    found = essence(gateway)
    assert len({each.form.type for each in found}) >= 3
    assert {each["rule"] for each in letters(gateway)} <= {"dark"}  # its verdicts came on time
    assert found == afresh(gateway)


@pytest.mark.parametrize("seed", range(3))
def test_channels_end_up_knowing_exactly_what_is_open(start, monkeypatch, seed):
    shrink_steps(monkeypatch)
    chance, gateway, now, believed = random.Random(seed), start(HOT + STALE), 0, {}
    for _ in range(30):
        now += chance.choice([SECOND, MINUTE, 20 * MINUTE])
        gateway.derive(NOW + now)
        ages = [chance.randrange(1, now) for _ in range(chance.choice([0, 1, 8]))]
        late(gateway, now, [(now - age, chance.choice([20, 50, 50])) for age in ages])
        live(gateway, now, t := chance.choice([20, 50, 50]))
        for each in letters(gateway):
            if each["state"] == "raised":
                assert believed.setdefault(each["rule"], each) is each
            else:
                assert believed.pop(each["rule"])["alarm_id"] == each["alarm_id"]
        assert list(believed) == ["hot"] * (t == 50)


def test_one_reading_dated_ahead_hides_no_live_alarm(start):
    gateway = start(HOT + STALE)
    late(gateway, 0, [(0, 20), (30 * MINUTE, 20)])
    live(gateway, SECOND, 50)
    live(gateway, 2 * SECOND, 20)
    gateway.derive(NOW + 11 * MINUTE)
    said = [(each["rule"], each["state"]) for each in letters(gateway)]
    assert said == [("hot", "raised"), ("hot", "cleared"), ("stale", "raised")]
    gateway.derive(NOW + 31 * MINUTE)
    assert essence(gateway) == afresh(gateway, NOW + 31 * MINUTE)
    assert spans(gateway)[-1] == (2 * SECOND, 602 * SECOND, 30 * MINUTE)


def test_a_device_whose_clock_is_a_little_fast_raises_live_alarms(start):
    gateway = start(HOT)
    for at, t in enumerate([20, 20, 50, 20]):
        late(gateway, at * 4 * MINUTE, [((10 + at * 4) * MINUTE, t)])
    assert told(gateway) == ["raised", "cleared"]


def test_a_channel_that_is_gone_is_owed_nothing(start):
    gateway = start(HOT)
    live(gateway, 0, 50)
    start(HOT + PAGER.replace("pager", "radio"))
    live(gateway, SECOND, 20)
    assert told(start(HOT)) == []


def test_an_alarm_ends_when_its_device_is_renamed_out_of_the_rule(start):
    rule = HOT + 'devices = ["probe"]\n'
    gateway = start(rule)
    live(gateway, 0, 50)
    gateway.restart(rule + PAGER + '[devices.oven]\ntopic_id = "probe"\n')
    gateway.take()
    gateway.derive(NOW + SECOND)
    assert (told(gateway), spans(gateway)) == (["raised", "withdrawn"], [(0, 0, SECOND)])


def test_a_retired_device_has_its_alarm_withdrawn_and_raises_no_other(start):
    gateway = start(HOT)
    live(gateway, 0, 50)
    start(HOT + PAGER + "[devices.probe]\nretired = 2026-01-01\n")
    for at, t in enumerate([20, 50], 1):
        live(gateway, at * SECOND, t)
    assert told(gateway) == ["raised", "withdrawn"]
