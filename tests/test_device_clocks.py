"""A wrong device clock is corrected, and a delay is never taken for one."""

import json
import shlex
import signal
import time

import pytest

from tests.support import collar
from tests.support.inline import NOW, message
from tests.support.mqtt_wire import publish_all
from tests.support.processes import source, wait_until, waystation
from tests.test_near_twins import PLACE, T, by_radio
from tests.test_redecode import redecode
from waystation import times
from waystation.liveness.clocks import DeviceClock, measure
from waystation.times import DAY, HOUR, MINUTE, parse_moment

SLOW = -3 * HOUR


def heard(*beats):
    """A clock from heartbeats, each how long ago and how far off."""
    clock = None
    for ago, error in beats:
        clock = measure(clock, NOW - ago + error, NOW - ago)
    return clock


def stale(clock):
    return DeviceClock(clock.now, False, clock.before)


CASES = {
    "sent_ts": ({"ts": SLOW - MINUTE, "sent_ts": SLOW}, {}, -MINUTE),
    "a few seconds are left alone": ({"ts": -4000, "sent_ts": -4000}, {}, None),
    "waited in a broker": ({"ts": -HOUR, "sent_ts": -HOUR}, {"waited": True}, None),
    "resent": ({"ts": -HOUR, "sent_ts": -HOUR}, {"resent": True}, None),
    "retained": ({"ts": -HOUR, "sent_ts": -HOUR}, {"retained": True}, None),
    "by satellite": ({"ts": -HOUR, "sent_ts": -HOUR}, {"path": "satellite"}, None),
    "in a file": ({"ts": -HOUR, "sent_ts": -HOUR}, {"path": "file"}, None),
    "held by a network": (
        {"ts": -HOUR, "sent_ts": -HOUR},
        {"path": "lorawan", "path_time": NOW - HOUR},
        None,
    ),
    "heartbeat": ({"ts": SLOW - DAY}, {"clock": heard((0, SLOW))}, -DAY),
    "heartbeat, though it waited": (
        {"ts": SLOW - HOUR},
        {"clock": heard((0, SLOW)), "waited": True},
        -HOUR,
    ),
    "a fresh heartbeat overrules": (
        {"ts": -HOUR, "sent_ts": -HOUR},
        {"clock": heard((0, 0))},
        None,
    ),
    "a stale one does not": ({"ts": SLOW, "sent_ts": SLOW}, {"clock": stale(heard((DAY, 0)))}, 0),
    "set since its heartbeat": ({"ts": -1000}, {"clock": heard((MINUTE, 2 * HOUR))}, None),
    "would be in the future": ({"ts": -MINUTE}, {"clock": heard((MINUTE, SLOW))}, None),
    "after a step": ({"ts": -30_000}, {"clock": heard((HOUR, 2 * HOUR), (MINUTE, 0))}, None),
    "from before a step": ({"ts": -DAY}, {"clock": heard((HOUR, 0), (MINUTE, SLOW))}, None),
    "read by the clock before its step": (
        {"ts": SLOW - 30 * MINUTE},
        {"clock": heard((HOUR, SLOW), (MINUTE, 0))},
        -30 * MINUTE,
    ),
    "set since, by its sent_ts": (
        {"ts": -MINUTE, "sent_ts": 0},
        {"clock": heard((MINUTE, 2 * HOUR))},
        None,
    ),
    "stepped forward, by its sent_ts": (
        {"ts": HOUR - DAY, "sent_ts": HOUR},
        {"clock": heard((MINUTE, 0))},
        -DAY,
    ),
    "rebooted": (
        {"ts": 3000 - NOW, "sent_ts": 4000 - NOW},
        {"clock": heard((0, DAY - NOW))},
        -1000,
    ),
    "lost its date": ({"ts": 4000 - NOW, "sent_ts": 4000 - NOW}, {"clock": heard((0, 0))}, 0),
    "from early in this boot": ({"ts": 1500 - NOW}, {"clock": heard((0, DAY - NOW))}, 1500 - DAY),
    "drift": (
        {"ts": SLOW - 5 * DAY - 50_000},
        {"clock": heard(*((d * DAY, SLOW - d * 10_000) for d in range(10, -1, -1)))},
        -5 * DAY,
    ),
}


@pytest.mark.parametrize(("stated", "facts", "truth"), CASES.values(), ids=CASES)
def test_when_a_time_is_derived(gateway, stated, facts, truth):
    gateway.take(
        message({name: NOW + offset for name, offset in stated.items()} | {"a": 1}, **facts)
    )
    (record,) = gateway.records()
    expected = (stated["ts"], "device") if truth is None else (truth, "derived")
    assert (parse_moment(record["time"]) - NOW, record["time_source"]) == expected
    assert parse_moment(record["device_time"]) == NOW + stated["ts"]
    assert redecode(gateway) == (0, 0, 0)


def test_a_message_sent_again_with_its_old_sent_ts_is_not_shifted(gateway):
    for at in (NOW, NOW + HOUR):
        gateway.publish({"ts": NOW, "sent_ts": NOW, "a": 1}, at=at)
    (record,) = gateway.records()
    assert (record["time_source"], record["revision"]) == ("device", 1)


def test_a_clock_that_counts_from_boot_is_enough_with_sent_ts(gateway):
    for sent in (6000, 6000 + HOUR):
        gateway.publish({"ts": 5000, "sent_ts": sent, "a": 1}, at=NOW + sent)
    gateway.publish({"ts": 5000, "sent_ts": 6000, "a": 1}, at=NOW + DAY + 6000)
    assert [parse_moment(r["time"]) - NOW for r in gateway.records(False)] == [5000, DAY + 5000]


@pytest.mark.parametrize(
    ("body", "clock"),
    [
        ({"ts": 0}, heard((0, SLOW))),
        ({"ts": 0, "sent_ts": NOW}, None),
        ({"ts": 4000}, heard((MINUTE, DAY - NOW))),
    ],
)
def test_a_time_since_boot_that_nothing_places_stays_bad(gateway, body, clock):
    gateway.take(message(body | {"a": 1}, clock=clock))
    assert gateway.records()[0]["flags"] == ["bad_ts"]


def test_a_stall_on_an_open_connection_is_not_skew(site, broker):
    gateway = site.gateway(source("mqtt", broker.url)).start("hears")
    gateway.wait_for_log("subscribed")
    publish_all(broker.port, [reading("first")])
    gateway.wait_for_records(1)
    gateway.process.send_signal(signal.SIGSTOP)
    now = times.now()
    beat = "devices/probe/heartbeat", now.to_bytes(8)
    publish_all(broker.port, [beat, reading("probe", ts=now, sent_ts=now), reading("clockless")])
    time.sleep(11)
    gateway.process.send_signal(signal.SIGCONT)
    found = {r["device"]: (r["time_source"], *r["flags"]) for r in gateway.wait_for_records(3)}
    assert (found["probe"], found["clockless"]) == (("device",), ("gateway", "queued"))
    assert gateway.ask("attention")[0] == []


def test_sent_ts_does_not_excuse_a_time_in_the_wrong_unit(gateway):
    gateway.publish({"ts": NOW // 1000 - 60, "sent_ts": NOW // 1000, "a": 1})
    assert gateway.records()[0]["flags"] == ["bad_ts"]


def test_a_collars_own_fix_shows_its_clocks_lead(gateway):
    status, lead = collar.status(), 900
    gateway.take(by_radio(4, status, T - 37))
    records = (
        collar.stored(4, status, T - 40 + lead),
        collar.stored(2, collar.full_fix(T, *PLACE), T + lead),
    )
    gateway.take(message(collar.log_frame(*records), "collar-7", "file"))
    assert [(parse_moment(r["time"]) // 1000 - T, r["time_source"]) for r in gateway.records()] == [
        (-40, "derived"),
        (0, "true"),
    ]


def reading(device, **body):
    return f"devices/{device}/telemetry", json.dumps(body | {"a": 1})


def test_slow_delayed_and_fast_devices_through_the_real_daemons(site, broker):
    receiver = site.receiver().start()
    gateway = site.gateway(source("mqtt", broker.url) + site.upstream()).start("hears")
    gateway.wait_for_log("subscribed")
    now = times.now()
    publish_all(broker.port, [("devices/beating/heartbeat", (now + SLOW).to_bytes(8))])
    publish_all(broker.port, [reading("slow", ts=now + SLOW, sent_ts=times.now() + SLOW)])
    publish_all(
        broker.port, [reading("beating", ts=now + SLOW), reading("fast", ts=now + 2 * HOUR)]
    )
    gateway.wait_for_records(3)
    gateway.stop()
    waiting = [reading("delayed", ts=now - HOUR + n, sent_ts=now - HOUR + n) for n in range(5000)]
    publish_all(
        broker.port, [*waiting, reading("clockless"), reading("beating", ts=now + SLOW + 1)]
    )
    gateway.start().wait_for_records(5005)
    publish_all(broker.port, [reading("caught-up")])

    records = receiver.wait_for_records(5006)
    for record in records:
        device, error = record["device"], parse_moment(record["time"]) - now
        if device in ("slow", "beating"):
            assert (abs(error) < 2000, record["time_source"]) == (True, "derived")
        elif device == "delayed":
            assert (record["time"], record["time_source"]) == (record["device_time"], "device")
        else:
            assert record["flags"] == {"fast": ["clock_ahead"], "clockless": ["queued"]}.get(
                device, []
            )

    items = {item["device"]: item for item in gateway.ask("attention")[0]}
    assert items.keys() == {"slow", "beating", "fast"}
    assert items["slow"]["clock_ahead_ms"] == pytest.approx(SLOW, abs=2000)
    assert waystation(*shlex.split(items["fast"]["command"])[1:], "--yes").returncode == 0
    (mended,) = wait_until(lambda: receiver.records("--device", "fast"))
    assert abs(parse_moment(mended["time"]) - now) < 5000 and mended["time_source"] == "curated"
