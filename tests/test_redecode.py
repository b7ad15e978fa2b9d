"""Stored frames, run through a new or mended profile."""

import random

import pytest

from tests.support import collar, multipath
from tests.support.chirpstack import uplink
from tests.support.inline import COLLAR, NOW, InlineGateway, message
from tests.support.mqtt_wire import publish_all
from tests.support.processes import source, wait_until, waystation
from tests.support.vectors import needs_vectors
from tests.test_near_twins import arrival_of
from waystation.intake import redecoding
from waystation.intake.redecoding import Redecoding
from waystation.profile import Decoded, Profile, Reading
from waystation.store import inbox
from waystation.times import format_time

TS = NOW - 10**6
EUI = "0011223344556677"


def redecode(gateway, device=None):
    store = gateway.store
    chosen = device and [store.devices.with_name(device)[0].id]
    run = Redecoding(chosen, store.records.head(), store.events.last_id())
    while run.remaining:
        run = gateway.pipeline.redecode(run)
    return run.new, run.revised, run.retracted


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(redecoding, "_ROWS_PER_STEP", 3)


class Bytes(Profile):
    """A frame is a time, a metric's number and a value. Each option is a way to misread it."""

    def __init__(self, shift=0, scale=1, lowest=0, timed=True):
        self.shift, self.scale, self.lowest, self.timed = shift, scale, lowest, timed

    def decode(self, frame):
        time, metric, value = frame.payload
        if value < self.lowest:
            return Decoded(problems=["too low"])
        time = TS + time + self.shift if self.timed else None
        return Decoded([Reading("measurement", {f"m{metric}": value * self.scale}, time)])


def use(gateway, profile):
    gateway.restart("[devices.probe]")
    gateway.config.devices["probe"].profile = profile


def essence(store):
    return sorted(
        (r["time"], sorted(r["values"].items()), r["flags"], len(r["deliveries"]))
        for r in store.records()
    )


@pytest.mark.parametrize("seed", range(40))
def test_the_result_is_as_if_the_profile_had_always_been_right(tmp_path, gateway, receiver, seed):
    chance = random.Random(seed)
    frames = [bytes(chance.randrange(n) for n in (8, 3, 3)) for _ in range(chance.randint(1, 25))]
    wrong, right = (
        Bytes(
            *(
                chance.choice(options)
                for options in ([0, 1], [1, 2, 0], [0, 1], [True, True, False])
            )
        )
        for _ in range(2)
    )
    use(gateway, wrong)
    gateway.publish(*frames)
    gateway.deliver(receiver)
    use(gateway, right)
    redecode(gateway)
    gateway.deliver(receiver)
    with InlineGateway(tmp_path, name="fresh") as fresh:
        use(fresh, right)
        fresh.publish(*frames)
        assert essence(gateway) == essence(receiver) == essence(fresh)
        assert gateway.problems() == fresh.problems()
    assert (redecode(gateway), gateway.deliver(receiver)) == ((0, 0, 0), 0)


@needs_vectors
def test_with_nothing_mended_nothing_changes_and_nothing_is_sent(gateway, receiver):
    for delivery in multipath.deliveries() * 2:
        gateway.take(arrival_of(delivery), at=multipath.received_at(delivery))
    gateway.publish(*({"id": n % 256, "rain": 0} for n in range(600)), *[{"ts": TS, "a": 1}] * 20)
    gateway.deliver(receiver)
    before = gateway.records()
    assert (redecode(gateway), gateway.deliver(receiver)) == ((0, 0, 0), 0)
    assert gateway.records() == before


def test_a_configured_unit_mends_one_devices_bad_times(gateway):
    gateway.take(*(message({"ts": TS // 1000, "a": 1}, name) for name in ("one", "two")))
    gateway.restart('[devices.one]\nts_unit = "s"\n[devices.two]\nts_unit = "s"')
    assert redecode(gateway, "two") == (1, 0, 1)
    assert [(r["device"], r["valid"]) for r in gateway.records()] == [("one", False), ("two", True)]


def test_a_device_that_left_the_config_keeps_its_records(gateway):
    gateway.take(message(b"\x0d" + collar.short_fix(TS // 1000, -23.5, 31.5), "collar-7"))
    gateway.restart("")
    assert (redecode(gateway), len(gateway.values())) == ((0, 0, 0), 1)


def test_a_profile_that_fails_retracts_nothing(gateway):
    use(gateway, Bytes())
    gateway.publish(bytes(3))
    use(gateway, Bytes(scale=None))
    assert (redecode(gateway), len(gateway.values())) == ((0, 0, 0), 1)


def test_a_strangers_frames_wait_in_a_bounded_inbox_until_it_is_named(gateway, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_FRAMES_PER_SOURCE", 300)
    gateway.restart("")
    for number in range(500):
        sender = f"dev_eui:{EUI if number % 2 else f'{number:016x}'}"
        gateway.take(message({"n": number}, sender, unvouched=True), at=NOW + number)
    store = gateway.store
    assert (store.inbox.count(), store.inbox.count_dropped()) == (300, 200)
    assert (store.devices.count(), store.events.last_id()) == (0, 0)

    gateway.restart(f'[devices.tag]\ndev_eui = "{EUI}"')
    place = None
    while place := gateway.pipeline.review_inbox(place):
        pass
    assert [(r["values"]["n"], r["time"]) for r in gateway.records()] == [
        (number, format_time(NOW + number)) for number in range(201, 500, 2)
    ]
    assert gateway.store.inbox.count() == 150


@pytest.mark.parametrize("running", [True, False])
def test_frames_heard_before_their_device_had_a_profile_become_records(site, broker, running):
    receiver, links = site.receiver().start(), source("chirpstack", broker.url) + site.upstream()
    gateway = site.gateway(links).start("subscribed")
    publish_all(broker.port, [uplink(EUI, 13, collar.short_fix(1778392840, -23.5, 31.5))])
    wait_until(lambda: gateway.status()["undecodable"] == 1)
    if not running:
        gateway.stop()
    site.gateway(links + COLLAR)
    done = waystation("redecode", "-c", gateway.config, "--device", "colar-7")
    assert done.returncode == 1 and "Did you mean collar-7?" in done.stderr
    (counts,) = gateway.ask("redecode", "--device", "collar-7")
    assert counts.pop("new") == 1 or running  # a gateway does it by itself, and may be first
    assert counts == {"frames": 1, "revised": 0, "retracted": 0, "damaged": 0}
    assert gateway.status()["undecodable"] == 0
    if not running:
        gateway.start()
    assert receiver.wait_for_records(1)[0]["device"] == "collar-7"
