"""Trips and idle periods, against journeys whose truth is known."""

import math
import random
from itertools import pairwise

import msgspec
import pytest

from tests.support.deriving import afresh, deliver_unruly, essence, shrink_steps
from tests.support.inline import NOW, InlineGateway, InlineReceiver, message
from waystation import geo
from waystation.derive.tracks import TrackRules
from waystation.errors import UserError
from waystation.model import Record
from waystation.times import DAY, HOUR, MINUTE, SECOND, format_time

DERIVE = "[derive]\ntracks = true\n"
START = NOW - NOW % DAY - 60 * DAY
DEGREE = geo.RADIUS * math.pi / 180


class Journey:
    """Metres east and north of its home, and what a receiver makes of them."""

    def __init__(self, every, jitter=0, memory=0, seed=0, home=(-24, 31), **stated):
        self.every, self.jitter, self.memory, self.stated = every, jitter, memory, stated
        self.home, self.chance = home, random.Random(seed)
        self.time, self.place, self.heading, self.distance = START, 0j, 1, 0
        self.error, self.bodies = self._noise(), []
        self._note()

    def go(self, duration, speed=0, turn=0, seen=True):
        self.heading *= 1j ** (turn / 90)
        for _ in range(duration // self.every):
            step = speed * self.every / SECOND
            self.time, self.distance = self.time + self.every, self.distance + step
            self.place += self.heading * step
            if seen:
                self._note()
        return self

    def spoil(self, index, metres, **stated):
        self.bodies[index] |= {"lat": self.bodies[index]["lat"] + metres / DEGREE, **stated}
        return self

    def _noise(self):
        return complex(self.chance.gauss(0, self.jitter), self.chance.gauss(0, self.jitter))

    def _note(self):
        self.error = self.memory * self.error + (1 - self.memory**2) ** 0.5 * self._noise()
        seen, (lat, lon) = self.place + self.error, self.home
        lon = (lon + seen.real / DEGREE / math.cos(math.radians(lat)) + 180) % 360 - 180
        place = {"lat": round(lat + seen.imag / DEGREE, 7), "lon": round(lon, 7)}
        self.bodies.append({"ts": self.time, **place, **self.stated})


def records(bodies):
    return [Record(1, "position", b["ts"], 0, b["ts"], "true", b["ts"], b, []) for b in bodies]


def segments(bodies, interval=None):
    fold = TrackRules().fold(interval)
    state = fold.state_type()
    results = fold.feed(state, records(bodies)) + fold.finish(state, NOW).results
    assert all(one.form.end == other.start for one, other in pairwise(results))
    return results


def kinds(results):
    return " ".join(each.kind for each in results)


def distance(results):
    return sum(each.form.distance for each in results)


def drive(**options):
    journey = Journey(SECOND, **{"jitter": 3, **options}).go(10 * MINUTE)
    for turn in (0, 90, -90, 45, 90, -30) * 3:
        journey.go(MINUTE, 14, turn).go(20 * SECOND, 4).go(30 * SECOND)
    return journey.go(10 * MINUTE)


def walk(every=SECOND, **options):
    journey = Journey(every, **options).go(20 * MINUTE)
    for turn in (0, 60, -90, 30) * 3:
        journey.go(5 * MINUTE, 1.3, turn)
    return journey.go(20 * MINUTE)


def roam(**options):
    journey = Journey(HOUR, **{"jitter": 10, **options}).go(6 * HOUR)
    for _ in range(40):
        journey.go(HOUR, journey.chance.uniform(0.05, 1), journey.chance.uniform(90, 270))
    return journey.go(6 * HOUR)


def unruly_journey(seed):
    chance = random.Random(seed)
    journey = Journey(SECOND, 6, seed=seed)
    for _ in range(10):
        journey.every = chance.choice([SECOND, 30 * SECOND, 2 * MINUTE, HOUR])
        journey.stated = chance.choice([{}, {"accuracy": 8}, {"accuracy": 300}])
        duration, speed = journey.every * chance.choice([1, 4, 25]), chance.choice([0, 0, 1, 20])
        journey.go(duration, speed / (1 + (journey.every == HOUR) * 50), 70, chance.random() < 0.8)
        if chance.random() < 0.3:
            journey.spoil(-1, 9000)
    return journey.bodies


@pytest.mark.parametrize(
    ("places", "metres"),
    [
        ((0, 0, 0, 1), 111_195),
        ((0, 179.5, 0, -179.5), 111_195),
        ((89.5, 0, 89.5, 180), 111_195),
        ((90, 0, 90, 77), 0),
        ((-12.3, 10, 12.3, -170), 20_015_114),
    ],
)
def test_distance_is_along_the_great_circle(places, metres):
    assert geo.distance(*places) == pytest.approx(metres, abs=1)


@pytest.mark.parametrize(
    ("make", "options", "error"),
    [
        (drive, {}, 0.03),
        (drive, {"home": (-17, 179.99)}, 0.03),
        (walk, {"jitter": 8}, 0.04),
        (walk, {"jitter": 8, "memory": 0.98}, 0.05),
        (walk, {"every": 10 * SECOND, "jitter": 10}, 0.06),
        (walk, {"jitter": 3, "accuracy": 4}, 0.01),
        (roam, {}, 0.01),
    ],
)
def test_a_trip_has_its_true_distance(make, options, error):
    journey = make(**options)
    results = segments(journey.bodies)
    assert kinds(results) == "idle trip idle"
    assert distance(results) == pytest.approx(journey.distance, rel=error)
    assert [each.form.ongoing for each in results] == [False, False, True]
    assert not any(each.form.inferred or each.form.inferred_distance for each in results)


@pytest.mark.parametrize(
    "options",
    [
        {"jitter": 15},
        {"jitter": 12, "memory": 0.99},
        {"jitter": 10, "home": (0, 180)},
        {"jitter": 100, "memory": 0.9, "accuracy": 140},
    ],
)
def test_a_parked_receiver_is_idle_and_goes_nowhere(options):
    (idle,) = segments(Journey(SECOND, **options).go(3 * HOUR).bodies)
    assert (idle.kind, idle.start, idle.form.end) == ("idle", START, START + 3 * HOUR)
    assert idle.form.distance == 0


def test_jitter_around_a_pole_is_idle():
    bodies = [{"ts": n * MINUTE, "lat": 89.9999, "lon": n * 97 % 360 - 180} for n in range(30)]
    assert kinds(segments(bodies)) == "idle"


@pytest.mark.parametrize(
    ("make", "index", "metres"),
    [
        *((drive, index, 3000) for index in (0, 1, 300, 630, -2, -1)),
        (drive, 640, 150),
        (roam, 3, 40_000),
        (roam, 20, 40_000),
        (roam, 0, 900_000),
    ],
)
def test_a_wild_fix_changes_nothing(make, index, metres):
    journey = make()
    results = segments(journey.spoil(index, metres).bodies)
    del journey.bodies[index]
    assert kinds(results) == "idle trip idle"
    assert distance(results) == pytest.approx(distance(segments(journey.bodies)), rel=0.001)


def test_a_wild_first_fix_after_a_gap_makes_no_trip():
    journey = Journey(10 * SECOND, 3).go(HOUR).go(5 * HOUR, seen=False).go(HOUR)
    (idle,) = segments(journey.spoil(361, 300).bodies)
    assert idle.form.inferred == 5 * HOUR + 20 * SECOND


def test_one_slow_outing_counts_unless_its_fix_is_vague():
    journey = Journey(HOUR, 5).go(9 * HOUR).spoil(5, 3000)
    assert distance(segments(journey.bodies)) == pytest.approx(6000, rel=0.01)
    assert kinds(segments(journey.spoil(5, 0, accuracy=2000).bodies)) == "idle"


def test_a_fast_out_and_back_keeps_its_turning_point():
    journey = Journey(MINUTE).go(HOUR).go(2 * MINUTE, 25).go(2 * MINUTE, 25, 180).go(HOUR)
    assert distance(segments(journey.bodies)) == pytest.approx(6000, rel=0.001)


def test_a_vague_start_does_not_hide_a_later_walk():
    journey = Journey(MINUTE, accuracy=3000).go(10 * MINUTE)
    journey.stated = {"accuracy": 5}
    journey.go(10 * MINUTE).go(10 * MINUTE, 1).go(10 * MINUTE)
    assert distance(segments(journey.bodies)) == pytest.approx(600, rel=0.02)


def test_what_lies_in_a_gap_is_inferred():
    journey = Journey(SECOND).go(MINUTE, 20).go(10 * MINUTE, 20, seen=False).go(MINUTE, 20)
    (trip,) = segments(journey.bodies)
    assert (trip.form.end - trip.start, trip.form.inferred) == (12 * MINUTE, 601 * SECOND)
    assert (trip.form.distance, trip.form.inferred_distance) == pytest.approx((14400, 12020), abs=1)


def test_unusable_positions_are_passed_over_and_the_best_of_one_time_stands():
    bodies = Journey(MINUTE).go(20 * MINUTE, 5).bodies
    odd = [{}, {"lat": 1}, {"lat": "1", "lon": 2}, {"lat": 91, "lon": 0}, {"lat": True, "lon": 1}]
    clean = segments(bodies)
    bodies[3] |= {"accuracy": "good", "alt": [1]}
    bodies[9] |= {"accuracy": 5}
    twin = bodies[9] | {"lat": -24.002, "accuracy": 20}
    for pair in ([twin, bodies[9]], [bodies[9], twin]):
        unusable = [{"ts": bodies[9]["ts"] + 1, **each} for each in odd]
        assert segments(bodies[:9] + pair + unusable + bodies[10:]) == clean


@pytest.mark.parametrize("seed", range(40))
def test_the_cut_into_calls_does_not_matter(seed):
    bodies, chance, fold = unruly_journey(seed), random.Random(seed), TrackRules().fold(None)
    rest, state, results = records(bodies), fold.state_type(), []
    while rest:
        count = chance.choice([0, 1, 2, 15])
        results, rest = results + fold.feed(state, rest[:count]), rest[count:]
        saved = msgspec.msgpack.encode(state)
        state = msgspec.msgpack.decode(saved, type=fold.state_type)
        assert len(saved) < 1500 and all(each.start < fold.settled(state) for each in results)
    assert results + fold.finish(state, NOW).results == segments(bodies)
    for each in segments(bodies):
        assert 0 <= each.form.inferred <= each.form.end - each.start
        assert 0 <= each.form.inferred_distance <= each.form.distance


@pytest.mark.parametrize("late", [100, 3500])
def test_a_late_fix_in_a_long_idle_period_leaves_later_states_alone(late):
    bodies, fold = Journey(SECOND, 8).go(HOUR).bodies, TrackRules().fold(None)
    whole, lacking = fold.state_type(), fold.state_type()
    fold.feed(whole, records(bodies))
    fold.feed(lacking, records(bodies[:late] + bodies[late + 1 :]))
    assert whole == lacking


@pytest.mark.parametrize("seed", range(12))
def test_results_equal_a_fresh_computation_whatever_the_order(tmp_path, monkeypatch, seed):
    shrink_steps(monkeypatch)
    bodies = unruly_journey(seed)
    since = format_time(bodies[len(bodies) // 2]["ts"])
    owned = f'[devices.probe]\nassignments = [{{ entity = "rhino-14", from = {since} }}]'
    with InlineGateway(tmp_path, DERIVE + owned) as gateway:
        deliver_unruly(gateway, [("probe", body) for body in bodies], seed, monkeypatch)
        assert gateway.results("trip", "idle")
        assert essence(gateway) == afresh(gateway)


def test_buffered_movement_revises_an_idle_period_here_and_at_the_receiver(tmp_path, database_url):
    journey = Journey(MINUTE).go(2 * HOUR).go(10 * MINUTE, 5).go(10 * MINUTE, 5, 180)
    first, *between, last = journey.go(220 * MINUTE).bodies
    with (
        InlineGateway(tmp_path, DERIVE + '[devices.probe]\nfix_interval = "1m"') as gateway,
        InlineReceiver(tmp_path, url=database_url) as receiver,
    ):
        receiver.config.plan = gateway.config.plan

        def results_after(*bodies):
            gateway.take(*map(message, bodies))
            gateway.derive()
            gateway.deliver(receiver)
            receiver.derive()
            assert essence(receiver) == essence(gateway)
            return gateway.results("idle", "trip")

        (idle,) = results_after(first, last)
        assert (idle.kind, idle.form.end, idle.form.inferred) == ("idle", last["ts"], 6 * HOUR)
        morning, afternoon, trip = results_after(*between[119:140])
        assert (morning.start, morning.revision, morning.form.end) == (START, 2, START + 2 * HOUR)
        assert (trip.start, trip.form.end) == (morning.form.end, afternoon.start)
        assert (trip.form.distance, trip.form.inferred) == (pytest.approx(6000, abs=1), 0)


def test_a_change_of_entity_ends_a_segment_and_the_way_between_is_nobodys(tmp_path):
    moment = format_time(START + 270 * MINUTE)
    owners = f'{{ entity = "a", until = {moment} }}, {{ entity = "b", from = {moment} }}'
    with InlineGateway(tmp_path, f"{DERIVE}[devices.probe]\nassignments = [{owners}]") as gateway:
        gateway.publish(*Journey(HOUR).go(4 * HOUR).go(HOUR, 9).go(4 * HOUR).bodies)
        gateway.derive()
        found = [(r.kind, r.entity, r.start, r.form.end) for r in gateway.results("idle", "trip")]
    assert found == [
        ("idle", "a", START, START + 4 * HOUR),
        ("idle", "b", START + 5 * HOUR, START + 9 * HOUR),
    ]


def test_changed_rules_go_over_what_is_stored(tmp_path):
    with InlineGateway(tmp_path, DERIVE) as gateway:
        gateway.publish(*Journey(HOUR).go(3 * HOUR).go(HOUR, 0.05).go(3 * HOUR).bodies)
        gateway.derive()
        assert kinds(gateway.results("idle", "trip")) == "idle idle trip"
        gateway.restart(DERIVE + "idle_radius = 200")
        gateway.derive()
        assert kinds(gateway.results("idle", "trip")) == "idle"


@pytest.mark.parametrize(
    "line", ["idle_radius = 0", 'idle_radius = "50m"', 'idle_after = "1s"', "wild_speed = -1"]
)
def test_a_bad_rule_is_named(gateway, line):
    with pytest.raises(UserError, match=f"derive.{line.split()[0]}: "):
        gateway.restart(DERIVE + line)
