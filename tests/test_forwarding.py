"""The forwarding engine over simulated links, in virtual time."""

import itertools
import math
import random

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from tests.support import collar
from tests.support.forwarding import Rig, Wire, pending
from tests.support.inline import COLLAR, NOW, message
from waystation import control, curating, supervisor
from waystation.derive.fold import Subject
from waystation.derive.forms import Alarm, Result
from waystation.errors import BusyError, LinkError
from waystation.model import INVALID, UNSYNCED_CLOCK, Delivery, Record
from waystation.spans import Spans
from waystation.store import progress
from waystation.store.results import Results
from waystation.timekeeping.correcting import Curation
from waystation.times import DAY, EARLIEST, HOUR, LATEST, MINUTE
from waystation.upstreams import planning
from waystation.upstreams.interface import Answer
from waystation.views.results import facts_of

MIDNIGHT = NOW - NOW % DAY
_runs = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=6)


@pytest.fixture
async def rig(gateway, monkeypatch):
    monkeypatch.setattr(supervisor, "random", random.Random(1))
    return Rig(gateway, monkeypatch, MIDNIGHT)


def old(rig, count, first=0):
    return [{"ts": rig.now - 9 * DAY + n, "n": n} for n in range(first, first + count)]


def fix(at, n):
    return {"ts": at, "lat": -23.5, "lon": 31.5, "n": n}


def raise_alarm(rig, n):
    store, came = rig.gateway.store, [Delivery("mqtt", "sensors", rig.now)]
    with store.transaction():
        siren = store.devices.with_uid("0" * 10) or store.devices.create("0" * 10, "siren", ())
        ledger = store.ledger()
        ledger.add(Record(siren.id, "event", rig.now, n, rig.now, "gateway", None, {"n": n}, came))
        ledger.flush()
    rig.announce()


def curate(rig, shift):
    device = rig.gateway.store.devices.with_name("probe")[0].id
    curation = Curation(device, EARLIEST, LATEST, shift, "a test", "a tester", rig.now)
    curating.carry_out(rig.gateway.store, control.Curate(curation))
    rig.gateway.correct()
    rig.announce()


@given(_runs, _runs, st.integers(0, 30), st.integers(0, 30))
def test_spans_are_sets(added, removed, after, through):
    def places(runs):
        return {place for first, last in runs for place in range(first + 1, last + 1)}

    spans, expected = (Spans() | added) - removed, places(added) - places(removed)
    clip = places([(after, through)])
    assert spans == Spans.of(expected) and spans.size == len(expected)
    assert {place for place in range(32) if place in spans} == expected
    assert spans.within(after, through) == Spans.of(expected & clip)
    assert spans.gaps(after, through) == Spans.of(clip - expected)


async def test_records_go_in_order_while_the_link_keeps_up(rig, autojump_clock):
    async with rig.running(rig.forwarder(wire := Wire())):
        for first in range(0, 300, 10):
            rig.publish(*old(rig, 10, first))
            await trio.sleep(1)
    assert wire.values() == list(range(300))


async def test_events_then_newest_positions_then_live_data_then_backlog(rig, autojump_clock):
    for n in range(100):
        rig.publish(fix(rig.now - DAY - abs(3 * n - 121), 1000 + n), device=f"collar-{n % 2}")
    rig.publish({"ts": rig.now - MINUTE, "n": 2000}, device="weather")
    raise_alarm(rig, 3000)
    rig.publish(*old(rig, 500))
    async with rig.running(rig.forwarder(wire := Wire(100))):
        await trio.sleep(60)
    order = wire.values()
    assert order[0] == 3000 and order[1:3] == [1040, 1041]
    assert order.index(499) < order.index(2000) < order.index(1000) < order.index(0)
    assert sorted(order) == [*range(500), *range(1000, 1100), 2000, 3000]


@pytest.mark.parametrize(("rate", "window"), [(16, 4), (16, 2), (150, 4)])
async def test_a_slow_link_that_is_cut_is_kept_full_and_live_data_prompt(
    rig, autojump_clock, rate, window
):
    wire, sent_at = Wire(rate, round_trip=0.6, window=window), {}
    wire.cut_every = 60
    rig.publish(*old(rig, rate * 130))
    async with rig.running(rig.forwarder(wire)):
        for n in range(-1, -93, -1):
            await trio.sleep(1.3)
            rig.publish({"ts": rig.now, "n": n})
            sent_at[n] = trio.current_time()
        assert len(wire.arrived) > 0.85 * rate * trio.current_time()
        await trio.sleep(60)
    # These are the times of the answers, which follow the arrivals by half a round trip.
    delays = [at - sent_at[r.values["n"]] for at, r in wire.arrived if r.values["n"] < 0]
    assert len(delays) == 92 and max(delays) < 5.3


async def test_pages_follow_a_link_that_changes(rig, autojump_clock):
    rig.publish(*old(rig, 30_000))
    async with rig.running(rig.forwarder(wire := Wire(10_000, 0.01))):
        await trio.sleep(1)
        assert len(wire.pages[-1].records) > 1000
        wire.rate, wire.round_trip = 20, 3
        await trio.sleep(400)
        before = len(wire.arrived)
        await trio.sleep(100)
    assert len(wire.arrived) - before > 0.8 * 20 * 100 and len(wire.pages[-1].records) < 50


async def test_thirty_days_offline(rig, autojump_clock):
    wire = Wire()
    wire.is_up = False
    async with rig.running(forwarder := rig.forwarder(wire, 'monthly_budget = "5MB"')):
        for n in range(720):
            rig.publish({"ts": rig.now, "n": n})
            await trio.sleep(3600)
        assert pending(forwarder) == 720 and wire.bytes < 1_300_000
        wire.is_up = True
        await trio.sleep(3600)
    assert sorted(wire.values()) == list(range(720))


async def test_connecting_does_not_reset_the_back_off_but_delivering_does(rig, autojump_clock):
    def hang_up(page):
        raise BusyError("not now", 0 if trio.current_time() < 900 else 200)

    wire = Wire()
    wire.judge = hang_up
    rig.publish(*old(rig, 1))
    async with rig.running(rig.forwarder(wire)):
        await trio.sleep(1500)
        waits = [later - earlier for earlier, later in itertools.pairwise(wire.attempts)]
        assert min(waits[7:]) > 45 and waits[-1] > 200
        wire.judge, wire.cut_every = lambda page: Answer(), 50
        while not wire.arrived:
            await trio.sleep(0.1)
        await trio.sleep(50)
    assert wire.attempts[-1] % 50 <= 0.51


async def test_a_culprit_is_found_set_aside_and_can_be_retried(rig, autojump_clock):
    wire = Wire()
    wire.judge = lambda page: Answer(
        rejection="no" if any(each.values["n"] in (7, 612) for each in page.records) else None
    )
    rig.publish(*old(rig, 1000))
    async with rig.running(forwarder := rig.forwarder(wire)):
        await trio.sleep(60)
        outbox = forwarder.account.outbox
        assert [(r.values["n"], why.reason) for r, why in outbox.set_aside()] == [
            (7, "no"),
            (612, "no"),
        ]
        assert (len(wire.values()), pending(forwarder)) == (998, 0) and len(wire.pages) < 60
        wire.judge = lambda page: Answer()
        assert await forwarder.replay(None) == 2
        await trio.sleep(60)
    assert sorted(wire.values()) == list(range(1000)) and outbox.count_set_aside() == 0


async def test_a_replay_sends_its_range_once_more_and_outlives_a_crash(rig, autojump_clock):
    rig.publish(*(bodies := old(rig, 100)))
    async with rig.running(forwarder := rig.forwarder(Wire())):
        await trio.sleep(60)
    assert await forwarder.replay((bodies[10]["ts"], bodies[20]["ts"])) == 10
    async with rig.running(forwarder := rig.forwarder(wire := Wire())):
        await trio.sleep(60)
    assert wire.values() == list(range(10, 20)) and wire.pages[0].replay
    assert not forwarder.progress.replays


async def test_a_kept_page_is_the_same_after_a_crash_though_more_has_come(rig, autojump_clock):
    mute = Wire(keeps_pages=True, round_trip=1)
    rig.publish(*old(rig, 3))
    async with rig.running(rig.forwarder(mute)):
        await trio.sleep(3.5)
    rig.publish(*old(rig, 3, first=3))
    async with rig.running(rig.forwarder(wire := Wire(keeps_pages=True))):
        await trio.sleep(60)
    assert [[r.values["n"] for r in page.records] for page in mute.pages + wire.pages] == [
        [0, 1, 2],
        [3, 4, 5],
        [0, 1, 2],
    ]


async def test_an_alarm_is_backfill_only_to_one_who_missed_all_of_it(rig, autojump_clock):
    def save(end):
        store = rig.gateway.store
        with store.transaction():
            results = Results(Subject(store, store.devices.with_name("probe")[0], None, rig.now))
            alarm = Alarm(end, "hot", "threshold", MIDNIGHT, 41, False, MIDNIGHT, 5 * MINUTE)
            results.replace(
                0, results.between(["alarm"], 0, 0, LATEST), [Result("alarm", MIDNIGHT, alarm)]
            )
            results.flush()
        rig.announce()

    told, cut_off = Wire(), Wire()
    cut_off.is_up = False
    rig.publish(*old(rig, 1))
    async with rig.running(rig.forwarder(told), rig.forwarder(cut_off, name="other")):
        save(None)
        await trio.sleep(3600)
        save(rig.now)
        cut_off.is_up = True
        await trio.sleep(100)
    assert [
        [facts_of(r, rig.now)["backfill"] for _, r in wire.arrived if r.type == "alarm"]
        for wire in (told, cut_off)
    ] == [[False, False], [True]]


async def test_what_each_kind_of_upstream_hears_of_changes(rig, autojump_clock):
    wires = Wire(mirrors=True), Wire(), Wire(revises=False)
    forwarders = [rig.forwarder(wire, name=str(n)) for n, wire in enumerate(wires)]

    async def heard():
        await trio.sleep(60)
        told = [[(r.values["n"], not r.flags & INVALID) for _, r in w.arrived] for w in wires]
        for wire in wires:
            wire.arrived.clear()
        return told

    now, ahead = {"ts": rig.now, "n": 1}, {"ts": rig.now + 2 * DAY, "n": 2}
    async with rig.running(*forwarders):
        rig.publish(now, ahead)
        assert await heard() == [[(1, True), (2, False)], [(1, True)], [(1, True)]]
        rig.publish(now, ahead | {"more": 1})
        assert await heard() == [[(1, True), (2, False)], [], []]
        curate(rig, DAY)
        assert await heard() == [[(1, False), (2, False)], [(1, False)], []]
        curate(rig, -3 * DAY)
        assert await heard() == [[(1, True), (2, True)]] * 3
    assert list(map(pending, forwarders)) == [0, 0, 0]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ('devices = ["pro*", "dev_eui:00-11-22-33-44-55-66-77"]', {"probe", "collar-7"}),
        ('devices = "tag[1]"', {"tag[1]"}),
        ('types = ["position"]', {"collar-7", "tag1"}),
        ('projects = ["north"]', {"collar-7"}),
    ],
)
async def test_filters(rig, autojump_clock, rules, expected):
    rig.gateway.restart(COLLAR + 'assignments = [{ project = "north" }]')
    rig.publish(*old(rig, 6000))
    rig.publish(fix(rig.now, 1), device="tag1")
    rig.publish({"ts": rig.now, "n": 1}, device="tag[1]")
    frame = collar.short_fix(rig.now // 1000, -23.5, 31.5)
    rig.take(message(frame, "dev_eui:0011223344556677", "lorawan", port=13))
    async with rig.running(forwarder := rig.forwarder(wire := Wire(), rules)):
        await trio.sleep(60)
    assert {each.name for page in wire.pages for each in page.devices.values()} == expected
    assert pending(forwarder) == 0


@pytest.mark.parametrize("is_vouched", [True, False])
async def test_one_that_cannot_revise_waits_a_while_for_our_clock(
    gateway, monkeypatch, autojump_clock, is_vouched
):
    rig, patient, eager = Rig(gateway, monkeypatch, NOW, trusted=False), Wire(revises=False), Wire()
    rig.publish({"n": 1})
    async with rig.running(rig.forwarder(patient), rig.forwarder(eager, name="eager")):
        await trio.sleep(590)
        assert (patient.values(), eager.values()) == ([], [1])
        if is_vouched:
            rig.clock.vouch(rig.now + 3 * DAY, "operator")
            rig.take()
            await trio.sleep(1)
            gateway.correct()
            rig.announce()
        await trio.sleep(20)
    ((_, record),) = patient.arrived
    expected = (NOW + 3 * DAY, 0) if is_vouched else (NOW, UNSYNCED_CLOCK)
    assert (record.time, record.flags) == expected


async def test_a_budget_holds_across_crashes_and_keeps_room_for_what_matters(rig, autojump_clock):
    wire = Wire(heartbeat=MINUTE)
    rig.publish(*old(rig, 5000))
    for hour in range(23):
        async with rig.running(rig.forwarder(wire, 'daily_budget = "200kB"')):
            await trio.sleep(3000)
            rig.publish({"ts": rig.now, "n": 10_000 + hour}, fix(rig.now, 20_000 + hour))
            raise_alarm(rig, 30_000 + hour)
            await trio.sleep(5)
            assert {10_000 + hour, 20_000 + hour, 30_000 + hour} <= set(wire.values())
            await trio.sleep(595)
    assert 100_000 < wire.bytes <= 200_000 and len(wire.pulses) < 70
    async with rig.running(forwarder := rig.forwarder(wire, 'daily_budget = "200kB"')):
        await trio.sleep(3500)
        assert wire.bytes <= 200_000
        await trio.sleep(5 * 24 * 3600)
    assert pending(forwarder) == 0


async def test_a_flood_of_live_data_leaves_room_for_positions_and_events(rig, autojump_clock):
    async with rig.running(rig.forwarder(wire := Wire(), 'daily_budget = "100kB"')):
        for n in range(200):
            rig.publish(*({"ts": rig.now - k, "flood": n} for k in range(20)))
            await trio.sleep(10)
        rig.publish(fix(rig.now - HOUR, 1), fix(rig.now, 2))
        raise_alarm(rig, 3)
        await trio.sleep(5)
    assert wire.values() == [3, 2] and 50_000 < wire.bytes < 75_000


@pytest.mark.parametrize("trouble", ["outage", "cuts"])
async def test_a_bad_link_does_not_use_up_what_alarms_need(rig, autojump_clock, trouble):
    wire, raised = Wire(heartbeat=MINUTE), {}
    wire.cut_every = 60 if trouble == "cuts" else math.inf
    async with rig.running(rig.forwarder(wire, 'daily_budget = "100kB"')):
        for minute in range(1430):
            wire.is_up = trouble == "cuts" or not 300 <= minute < 1140
            rig.publish(fix(rig.now, -1))
            if minute % 60 == 30 and wire.is_up:
                raise_alarm(rig, minute)
                raised[minute] = trio.current_time()
            await trio.sleep(60)
    delays = [at - raised[r.values["n"]] for at, r in wire.arrived if r.type == "event"]
    assert len(delays) == len(raised) and max(delays) < 300 and wire.bytes <= 100_000


async def test_a_full_disk_does_not_stop_a_budgeted_upstream(rig, autojump_clock):
    def fail(*_):
        raise LinkError("the disk is full")

    rig.publish(*old(rig, 100))
    forwarder = rig.forwarder(wire := Wire(keeps_pages=True), 'daily_budget = "200kB"')
    forwarder.account.outbox.save = fail
    async with rig.running(forwarder):
        await trio.sleep(10)
    assert len(wire.arrived) == 100


async def test_many_newest_positions_go_once_each(rig, autojump_clock, monkeypatch):
    for module, name, value in (progress, "MAX_RUNS", 60), (planning, "_RUNS_OUT_OF_TURN", 20):
        monkeypatch.setattr(module, name, value)
    for n in range(300):
        rig.publish(fix(rig.now - DAY, n), *old(rig, 1, 1000 + n), device=f"tag-{n}")
    async with rig.running(rig.forwarder(wire := Wire())):
        await trio.sleep(60)
    assert sorted(wire.values()) == [*range(300), *range(1000, 1300)]


async def test_a_fault_at_the_end_of_a_window_does_not_start_the_standby(rig, autojump_clock):
    wifi, cellular = Wire(), Wire()
    hq = rig.forwarder(wifi, 'windows = ["00:00-00:30"]')
    standby = rig.forwarder(cellular, 'standby_for = "hq"\nafter = "2h"', name="cellular")
    standby.gate.primary = hq
    async with rig.running(hq, standby):
        await trio.sleep(1600)
        wifi.is_up = False
        rig.publish(*old(rig, 1))
        await trio.sleep(24 * 3600 - 1600)
        assert not cellular.attempts
        await trio.sleep(3 * 3600)
    assert cellular.values() == [0]


async def test_an_unvouched_clock_does_not_renew_a_budget(gateway, monkeypatch, autojump_clock):
    wire = Wire()
    for boot, trusted in enumerate([True, False, False, True]):
        rig = Rig(gateway, monkeypatch, MIDNIGHT + (0 if trusted else boot * 9 * DAY), trusted)
        rig.publish(*({"ts": NOW - DAY + n, "n": n} for n in range(1000 * boot, 1000 * boot + 999)))
        async with rig.running(rig.forwarder(wire, 'daily_budget = "50kB"')):
            await trio.sleep(60)
    assert 15_000 < wire.bytes < 50_000


@pytest.mark.parametrize("events_any_time", ["false", "true"])
async def test_windows(rig, autojump_clock, events_any_time):
    rules = 'windows = ["23:00-01:00", "9:00 - 9:30"]\ntimezone = "Africa/Nairobi"\n'
    wire = Wire()
    async with rig.running(rig.forwarder(wire, f"{rules}events_any_time = {events_any_time}")):
        raise_alarm(rig, -1)
        for n in range(48):
            rig.publish({"ts": rig.now, "n": n})
            await trio.sleep(1800)
    hours = {record.values["n"]: round(at / 3600, 1) for at, record in wire.arrived}
    assert hours.pop(-1) == (0 if events_any_time == "true" else 6)
    assert sorted(set(hours.values())) == [6, 20, 20.5, 21, 21.5] and len(hours) == 44
    assert events_any_time == "true" or len(wire.attempts) == 2


async def test_a_standby_takes_over_only_what_the_other_cannot_deliver(rig, autojump_clock):
    wifi, cellular = Wire(), Wire()
    hq = rig.forwarder(wifi)
    standby = rig.forwarder(cellular, 'standby_for = "hq"\nafter = "10m"', name="cellular")
    standby.gate.primary = hq
    async with rig.running(hq, standby):
        for minute in range(60):
            wifi.is_up = not 20 <= minute < 40
            rig.publish({"ts": rig.now, "n": minute})
            await trio.sleep(60)
    assert sorted(wifi.values()) == list(range(60)) and pending(standby) == 0
    assert set(range(20, 40)) <= set(cellular.values()) <= set(range(20, 42))
    assert 1800 <= cellular.attempts[0] <= 1865 and len(cellular.attempts) == 1


async def test_no_sketch_is_spent_on_revising_what_went_over_ip(rig, autojump_clock):
    wifi, sky = Wire(mirrors=True), Wire(sketches=True)
    hq, standby = rig.forwarder(wifi), rig.forwarder(sky, 'standby_for = "hq"', name="sky")
    standby.gate.primary = hq
    async with rig.running(hq, standby):
        rig.publish(fix(rig.now, 1))
        await trio.sleep(60)
        wifi.is_up = False
        rig.publish(fix(rig.now, 2))
        curate(rig, -HOUR)
        await trio.sleep(3600)
    assert sky.values() == [2]


async def test_a_revised_backlog_that_never_went_over_ip_is_sketched(rig, autojump_clock):
    wifi, sky = Wire(mirrors=True), Wire(sketches=True)
    hq, standby = rig.forwarder(wifi), rig.forwarder(sky, 'standby_for = "hq"', name="sky")
    standby.gate.primary = hq
    rig.publish(*(fix(rig.now - DAY + n, n) for n in range(500)))
    curate(rig, -HOUR)
    async with rig.running(hq, standby):
        while len(wifi.arrived) < 20:
            await trio.sleep(0.01)
        wifi.is_up = False
        await trio.sleep(3600)
    assert sorted(wifi.values() + sky.values()) == list(range(500))


@pytest.mark.parametrize("seed", range(12))
async def test_whatever_happens_the_latest_revision_of_each_record_arrives_last(
    rig, autojump_clock, monkeypatch, seed
):
    monkeypatch.setattr(progress, "MAX_RUNS", 8)
    chance = random.Random(seed)
    wire = Wire(chance.choice([20, 500]), mirrors=seed % 2 == 0, keeps_pages=seed % 3 == 0)
    wire.cut_every = chance.choice([7, 31])
    wire.judge = lambda page: chance.choice(
        [Answer()] * 5
        + [Answer(left=frozenset({page.records[-1].id}))]
        + [Answer(rejection="no")] * (len(page.records) > 1)
    )
    for _ in range(8):
        async with rig.running(rig.forwarder(wire)):
            for _ in range(6):
                wire.is_up = chance.random() < 0.8
                for _ in range(chance.choice([1, 3, 40])):
                    at, n = MIDNIGHT - chance.randrange(100), chance.randrange(4)
                    body = {"ts": at, f"v{n}": 1} if chance.random() < 0.7 else fix(at, 0)
                    rig.publish(body, device=f"tag-{chance.randrange(9)}")
                await trio.sleep(chance.choice([0.05, 1, 9]))
    wire.is_up = True
    async with rig.running(forwarder := rig.forwarder(wire)):
        await trio.sleep(900)
    stored = {r.id: r.revision for r in rig.gateway.stored(invalid_too=True)}
    assert {record.id: record.revision for _, record in wire.arrived} == stored
    assert pending(forwarder) == 0 and len(forwarder.progress.done[1].edges) == 2
