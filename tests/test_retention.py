"""What a gateway removes as it ages or runs short of space, and what must outlive that."""

import json
import random
import shutil
from itertools import islice

import pytest
from msgspec.structs import replace

from tests.support import collar
from tests.support.deriving import curate, essence, note_liveness
from tests.support.faketime import set_clock, wrong_clock
from tests.support.inline import COLLAR, InlineReceiver, message
from tests.support.processes import Site, wait_until, waystation
from tests.support.retaining import START, RetainingGateway
from waystation import times
from waystation.clock import ClockSpan, Stamp
from waystation.config.table import ConfigError, Table
from waystation.errors import UserError
from waystation.exporting import ending_at
from waystation.intake.redecoding import Redecoding
from waystation.retention import pruning, sweeping
from waystation.retention.ageing import AgeClock, Mark, needless
from waystation.retention.rules import read_retention
from waystation.spans import Spans
from waystation.store import space
from waystation.store.outbox import Outbox, Refusal, saved_progress
from waystation.store.progress import Replay
from waystation.store.timeline import Timeline
from waystation.times import DAY, HOUR, MINUTE, SECOND
from waystation.upstreams.interface import Traits
from waystation.views.devices import list_devices, sightings, state
from waystation.views.retention import show_retention
from waystation.views.trace import trace

AGES = '[retention]\nraw = "10d"\nkeys = "40d"\nresults = "80d"\n'
PLAIN = f"{AGES}follow_lateness = false\n{COLLAR}"
ROLLUPS = '[derive]\nrollups = ["1m", "1h", "1d"]\n'
HOT = '[alarms.hot]\ntype = "threshold"\nmetric = "t"\nabove = 30\n'
PAST_RAW = 11 * DAY


@pytest.fixture
def gateway(tmp_path):
    with RetainingGateway(tmp_path, PLAIN) as gateway:
        yield gateway


def readings(count, end=START, step=MINUTE):
    return [{"ts": end - n * step, "t": n} for n in range(count, 0, -1)]


def retention(gateway):
    return show_retention(gateway.config, gateway.store, Stamp(gateway.now, gateway.span))


def state_of(gateway):
    fields = state(gateway.config, gateway.store, gateway.store.devices.with_name("probe")[0])
    return {name: field["value"] for name, field in fields.items()}


def redecode(gateway):
    run = Redecoding(None, gateway.store.records.head(), gateway.store.events.last_id())
    while run.remaining:
        run = gateway.pipeline.redecode(run)
    return run.new, run.revised, run.retracted


def counts(gateway, window):
    rollups = gateway.results("rollup")
    return [r.form.metrics["t"][0] for r in rollups if r.form.end - r.start == window]


def test_each_kind_goes_at_its_own_age_and_no_id_is_used_again(gateway):
    gateway.restart(PLAIN + ROLLUPS)
    gateway.hear(b"{broken", *readings(5))
    gateway.wait(9 * DAY)
    head, last_event = gateway.store.records.head(), gateway.store.events.last_id()
    assert (len(gateway.records()), gateway.count("events")) == (5, 6)
    gateway.wait(2 * DAY)
    assert (gateway.records(), gateway.count("expired"), len(gateway.problems())) == ([], 5, 1)
    assert counts(gateway, MINUTE) == [1] * 5
    gateway.wait(39 * DAY)
    assert (gateway.count("expired"), gateway.problems(), counts(gateway, MINUTE)) == (0, [], [])
    assert counts(gateway, HOUR) == [5]
    gateway.wait(40 * DAY)
    gateway.restart()
    assert gateway.count("records") == 0
    assert (gateway.store.records.head(), gateway.store.events.last_id()) == (head, last_event)
    assert retention(gateway)["removed"] == {"records": 5, "events": 5, "keys": 5, "results": 7}


@pytest.mark.parametrize(
    "upstreams",
    [
        {},
        {"hq": Traits(mirrors=True, sketches=True)},
        {"hq": Traits(mirrors=False)},
        dict.fromkeys(["hq", "dead"], Traits(mirrors=True)),
    ],
)
def test_nothing_goes_unless_every_upstream_has_it_and_one_has_it_whole(gateway, upstreams):
    gateway.upstreams = upstreams
    gateway.hear(*readings(5))
    gateway.wait(1000 * DAY)
    assert (len(gateway.records()), gateway.count("events")) == (5, 5)


def test_what_waits_was_refused_has_changed_or_is_replayed_stays_until_it_is_delivered(gateway):
    gateway.hear(*readings(5))
    gateway.sweep()
    gateway.now += PAST_RAW
    gateway.hear(readings(5)[2] | {"rh": 1})
    gateway.acknowledge(places=Spans.of([2, 3, 4, 5]), verdicts={2: Refusal(2, "no", START)})
    gateway.sweep()
    assert [each["t"] for each in gateway.values()] == [5, 4, 3]
    gateway.acknowledge(verdicts={2: None})
    progress = saved_progress(gateway.store, "hq").replaying(Replay((0, START), 6))
    Outbox(gateway.store, "hq", mirrors=True).save(progress, {})
    gateway.sweep()
    assert len(gateway.values()) == 3
    gateway.wait(0)
    assert (gateway.values(), gateway.count("spared")) == ([], 0)


@pytest.mark.parametrize(
    ("voucher", "stamps", "days"),
    [
        (None, [("a", START, 0), ("a", START + 900 * DAY, 1), ("b", START + 2000 * DAY, 0)], 1),
        ("operator", [("a", START, 0), ("a", START + 900 * DAY, 1)], 1),
        ("system", [("a", 5, 0), ("a", START, 1), ("b", 5, 0), ("b", START + 3 * DAY, 1)], 4),
        ("ntp", [("a", START, 0), ("b", START - 90 * DAY, 0), ("b", START + 20 * DAY, 1)], 20),
    ],
)
def test_only_uptime_and_trusted_time_make_data_older(voucher, stamps, days):
    clock = AgeClock()
    for boot, at, days_up in stamps:
        clock = clock.at(Stamp(at, ClockSpan(boot, at - days_up * DAY, voucher)))
    assert clock.reading == days * DAY


def test_marks_are_few_and_close_enough():
    marks = []
    for hour in range(1, 20_000):
        marks.append(Mark(hour, hour, hour * HOUR))
        if hour % 100 == 0:
            marks = sorted(set(marks) - set(needless(marks, hour * HOUR)))
    assert len(marks) < 800
    near_raw_age = [each.place for each in marks if abs(20_000 - 90 * 24 - each.place) < 240]
    assert len(near_raw_age) >= 14


@pytest.mark.parametrize("offset", [-START + HOUR, 0])
def test_a_gateway_that_never_has_a_trusted_clock_expires_by_uptime(gateway, offset):
    gateway.span, gateway.now = ClockSpan("boot", offset, None), START + offset
    gateway.hear(*readings(3), {"ts": START + 9 * DAY, "t": 0})
    gateway.wait(9 * DAY)
    gateway.hear(*readings(3, START + 8 * DAY))
    gateway.wait(2 * DAY)
    assert len(gateway.records()) == 3
    device = gateway.store.devices.with_name("probe")[0]
    assert Timeline(gateway.store, device.id).horizon == START - MINUTE


def test_a_log_that_comes_again_in_either_form_makes_no_records(gateway):
    def log(port, fix, delay):
        moments = [START // 1000 - 3600 * n for n in range(1, 9)]
        stored = [collar.stored(port, fix(t + delay, -23.9, 31.5), t + 9) for t in moments]
        return [message(collar.log_frame(each), "collar-7", "file") for each in stored]

    short, full = log(13, collar.short_fix, 4), log(2, collar.full_fix, 0)
    assert gateway.arrive(*short).new == 8
    gateway.wait(PAST_RAW)
    for download in (short, full, full, short):
        gateway.restart()
        tally = gateway.arrive(*download)
        assert (tally.new, tally.known) == (0, 8)
    assert gateway.count("events") == 1 + 8  # the fuller frames, once
    assert (redecode(gateway), gateway.count("records")) == ((0, 0, 0), 0)
    gateway.wait(40 * DAY)
    assert gateway.count("twins") == gateway.count("expired") == 0


def test_further_metrics_for_an_expired_record_count_once(gateway, tmp_path):
    gateway.restart(PLAIN + ROLLUPS)
    copy = {"ts": START - HOUR}
    with InlineReceiver(tmp_path) as receiver:
        for name in ("t", "rh", "wind"):
            copy[name] = 1
            assert gateway.hear(copy, copy).new == 1
            assert redecode(gateway) == (0, 0, 0)
            gateway.wait(PAST_RAW, receiver)
        assert gateway.hear(copy).new == 0
        assert sorted(map(list, receiver.values())) == [["rh"], ["t"], ["wind"]]
    for rollup in gateway.results("rollup"):
        assert {n: m[0] for n, m in rollup.form.metrics.items()} == {"t": 1, "rh": 1, "wind": 1}


def test_a_late_record_adds_to_a_full_rollup_or_leaves_it_alone(gateway):
    gateway.restart(PLAIN + ROLLUPS)
    gateway.hear(*readings(6, step=10 * SECOND))
    gateway.wait(PAST_RAW)
    gateway.hear({"ts": START - 5 * SECOND, "t": 9}, *readings(6, step=10 * SECOND))
    gateway.wait(PAST_RAW)
    assert [counts(gateway, window) for window in (MINUTE, HOUR, DAY)] == [[7]] * 3
    gateway.wait(41 * DAY)
    gateway.hear(*readings(2, step=10 * SECOND))  # no longer known as repeats
    gateway.wait(0)
    assert [counts(gateway, window) for window in (MINUTE, HOUR, DAY)] == [[], [7], [7]]


def test_a_rollup_whose_readings_have_gone_still_closes(gateway):
    gateway.restart('[retention]\nraw = "1h"\n' + ROLLUPS)
    gateway.now = START - START % DAY + DAY + 2 * HOUR
    gateway.hear(*readings(10, gateway.now))
    gateway.wait(0)
    gateway.wait(3 * HOUR)
    (day,) = [each.form for each in gateway.results("rollup") if each.form.open]
    assert gateway.records() == []
    gateway.wait(DAY)
    assert replace(day, open=False) in [each.form for each in gateway.results("rollup")]


@pytest.mark.parametrize("raw", ["30h", "1h"])
@pytest.mark.parametrize("seed", range(3))
def test_results_carry_on_across_the_horizon_whenever_a_pass_is_cut(
    tmp_path, seed, raw, monkeypatch
):
    monkeypatch.setattr(sweeping, "ROWS_PER_STEP", 7)
    derived = ROLLUPS + "tracks = true\n" + HOT
    chance, at, lat, t = random.Random(seed), START, 0.0, 20
    (tmp_path / "all").mkdir()
    with (
        RetainingGateway(tmp_path, f'[retention]\nraw = "{raw}"\n' + derived) as gateway,
        RetainingGateway(tmp_path / "all", derived) as keeper,
    ):
        for _ in range(40):
            at += chance.choice([0, 0, 0, 9 * HOUR])
            speed, t, bodies = chance.choice([0, 0.01]), chance.choice([t, t, 20, 40]), []
            for _ in range(8):
                at, lat = at + 5 * MINUTE, lat + speed
                bodies.append({"ts": at, "lat": lat, "lon": 1.0, "t": t})
            for each in (gateway, keeper):
                each.now = at
                each.hear(*bodies)
                each.derive(at)
            gateway.acknowledge()
            list(islice(gateway.steps(), chance.choice([2, 4, 99, 99])))
        assert len(gateway.records()) < len(keeper.records()) / 2
        assert {each.kind for each in keeper.results()} >= {"alarm", "gap", "trip", "rollup"}
        assert essence(gateway) == essence(keeper)


def test_an_ongoing_result_and_an_open_alarm_outlive_every_age(gateway):
    gateway.restart(PLAIN + "[derive]\ntracks = true\n" + HOT)
    gateway.hear(*({"ts": r["ts"], "lat": 1.0, "lon": 1.0, "t": 40} for r in readings(60)))
    gateway.wait(100 * DAY)
    assert [each.kind for each in gateway.results()] == ["alarm", "idle"]
    gateway.hear({"ts": gateway.now, "t": 20})
    gateway.wait(0)
    assert [each.form.end for each in gateway.results("alarm")] == [gateway.now]


def test_a_silent_device_keeps_its_state_its_row_and_its_liveness(gateway):
    gateway.hear({"ts": START - DAY, "rh": 40, "t": 0}, *readings(5))
    note_liveness(gateway, START - MINUTE, "dark")
    note_liveness(gateway, START, "quiet")
    gateway.hear({"ts": START, "t": 1}, device="other")
    gateway.wait(100 * DAY)
    assert (gateway.count("records"), gateway.count("last_values")) == (1, 3)
    gateway.hear({"ts": START - HOUR, "t": 77, "wind": 3})
    for _ in range(2):
        assert state_of(gateway) == {"rh": 40, "t": 1, "wind": 3}
        gateway.wait(PAST_RAW)
    row = {each["device"]: each for each in list_devices(gateway.config, gateway.store)}["probe"]
    assert (row["records"], row["last_time"]) == (0, times.format_time(START - MINUTE))
    gateway.pipeline.close_liveness()
    assert gateway.count("records WHERE type = 4") == 2
    assert len(sightings(gateway.config, gateway.store)) == 1


def test_raw_data_is_kept_for_the_worst_lateness_that_no_curation_has_disproved(gateway):
    gateway.restart(AGES)
    gateway.hear({"ts": START - 30 * DAY, "t": 1}, {"ts": 5, "t": 1})
    gateway.hear({"ts": START - HOUR, "t": 1}, device="other")
    shown = retention(gateway)
    assert (shown["worst_lateness_device"], shown["raw_kept_ms"]) == ("probe", 30 * DAY)
    lateness = [each["worst_lateness_ms"] for each in list_devices(gateway.config, gateway.store)]
    assert lateness == [HOUR, 30 * DAY]
    gateway.wait(29 * DAY)
    assert len(gateway.records()) == 3
    curate(gateway, 30 * DAY, start=START - 31 * DAY)
    gateway.wait(0)
    assert (retention(gateway)["worst_lateness_ms"], gateway.records()) == (HOUR, [])


def test_commands_cope_with_what_is_gone(gateway):
    gateway.span = ClockSpan("boot", 0, None)
    gateway.hear(*readings(3))
    kept, gone, _ = (each["key"] for each in gateway.records())
    ending = ending_at(gateway.store, 3)
    gateway.acknowledge(verdicts={1: Refusal(1, "no", START)})
    gateway.wait(PAST_RAW)
    assert "retention" in trace(gateway.store, kept)["deliveries"][0]["note"]
    with pytest.raises(UserError, match="has expired"):
        trace(gateway.store, gone)
    assert (redecode(gateway), ending_at(gateway.store, 3)) == ((0, 0, 0), ending)
    gateway.span = replace(gateway.span, offset=HOUR, voucher="ntp")
    gateway.hear()
    gateway.correct()
    assert [each["key"] for each in gateway.records()] == [kept]


@pytest.mark.parametrize("limit", ["size", "disk"])
def test_short_of_space_the_oldest_delivered_data_goes_first(gateway, limit, monkeypatch):
    if limit == "size":
        gateway.restart(AGES + 'max_size = "500kB"\n')
    else:
        disk = shutil.disk_usage(gateway.config.data_dir)

        def usage(_):
            return disk._replace(free=1_000_000 - gateway.config.store_path.stat().st_size)

        monkeypatch.setattr(space, "_STEP", 1)
        monkeypatch.setattr(space, "_MARGINS", {space.Pressure.SHORT: (500_000, 1)})
        monkeypatch.setattr("waystation.views.retention._LEAST_FREE", 0)
        monkeypatch.setattr(shutil, "disk_usage", usage)
    for _ in range(20):
        gateway.now += HOUR
        gateway.hear(*(each | {"note": "x" * 400} for each in readings(100, gateway.now, SECOND)))
        gateway.sweep()
    assert len(gateway.records()) == 2000 and retention(gateway)["short_of_space"]
    gateway.wait(0)
    kept, shown = gateway.records(), retention(gateway)
    assert 100 <= len(kept) < 500 and kept[-1]["time"] == times.format_time(gateway.now - SECOND)
    assert gateway.count("expired") > len(kept)
    assert gateway.config.store_path.stat().st_size <= 500_000
    assert 0 < shown["raw_kept_ms"] < 5 * HOUR and not shown["short_of_space"]


def test_a_year_leaves_the_store_flat_and_the_receiver_whole(tmp_path):
    chance, late, sizes, total = random.Random(1), [], [], 0
    with (
        RetainingGateway(tmp_path, AGES + ROLLUPS) as gateway,
        InlineReceiver(tmp_path) as receiver,
    ):
        for period in range(73):
            for device in ("probe", "mast", "buoy"):
                bodies = readings(10, gateway.now, 12 * HOUR)
                late.append((device, bodies.pop(chance.randrange(10))))
                total += gateway.hear(*bodies, device=device).new
            while len(late) > 3:
                device, body = late.pop(0)
                total += gateway.hear(body, body, device=device).new
            if period % 10 == 0:
                gateway.restart()
            gateway.wait(5 * DAY, receiver)
            sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name != 'marks'"
            rows = sum(map(gateway.count, gateway.store.connection.execute(sql).get))
            sizes.append((rows, sum(gateway.store.removal.bytes_used_and_free())))
        for measure in zip(*sizes, strict=True):
            assert max(measure[48:]) < max(measure[24:48]) * 1.03
        assert len(receiver.records()) == total == 73 * 30 - 3
        assert counts(gateway, DAY)[:150] == [2] * 150


def test_the_daemon_expires_what_its_receiver_has_when_trusted_time_has_passed(tmp_path):
    lines = tmp_path / "probe.jsonl"
    lines.write_text("\n".join(map(json.dumps, readings(20, times.now()))))
    with Site(tmp_path) as site:
        site.receiver().start()
        gateway = site.gateway('[devices.probe]\nprofile = "json"\n' + site.upstream())
        gateway.start(env=wrong_clock(tmp_path, 0))
        gateway.ask("import", lines, "--device", "probe", "--json")
        gateway.wait_until_delivered()
        set_clock(tmp_path, 91 * 86_400)
        assert gateway.ask("import", lines, "--device", "probe", "--json")[0]["known"] == 20
        wait_until(lambda: gateway.status()["retention"]["removed"]["records"] == 20)
        assert waystation("status", "-c", gateway.config).returncode == 0
        gateway.stop()


@pytest.mark.parametrize(
    ("table", "fault"),
    [
        ({"raw": "30d", "keys": "7d"}, "retention.keys: is shorter than raw"),
        ({"raw": "30d", "results": "7d"}, "retention.results: is shorter than raw"),
        ({"max_size": "1kB"}, "retention.max_size: is too small"),
        ({"row": "1d"}, "Did you mean raw"),
    ],
)
def test_a_config_fault_names_the_key(table, fault):
    with pytest.raises(ConfigError, match=fault):
        read_retention(Table(table, "retention"))


def test_ages_that_are_not_set_give_way():
    assert read_retention(Table({"raw": "4000d"})).ages == (4000 * DAY,) * 3
    assert read_retention(Table({"results": "30d"})).ages == (30 * DAY,) * 3


def test_shapes_that_never_repeat_go_with_their_keys(gateway, monkeypatch):
    monkeypatch.setattr(pruning, "WORTH_A_SCAN", 10)
    gateway.restart('[retention]\nraw = "1h"\nkeys = "2h"\n')
    chance, most = random.Random(0), 0
    for _ in range(30):
        names = [chance.sample("abcdefghijklmnop", 4) for _ in range(20)]
        gateway.hear(*({"ts": gateway.now - n} | dict.fromkeys(e, 1) for n, e in enumerate(names)))
        gateway.acknowledge()
        for step, _ in enumerate(gateway.steps()):  # an old shape comes back in mid-pass
            gateway.hear({"ts": gateway.now - 100 - step % 2, "a": 1, "bc"[step % 2]: 1})
        gateway.now += HOUR
        most = max(most, gateway.count("shapes"))
        for table in "records", "expired", "last_values":
            assert not gateway.count(f"{table} WHERE shape NOT IN (SELECT id FROM shapes)")
    assert most < 200
