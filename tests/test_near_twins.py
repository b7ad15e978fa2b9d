"""A collar's copies of one reading differ in form and time, and still make one record."""

import itertools
import random

import pytest

from tests.support import collar, multipath
from tests.support.chirpstack import uplink
from tests.support.inline import NOW, InlineGateway, InlineReceiver, message
from tests.support.vectors import needs_vectors
from waystation.times import format_time
from waystation.transports.lorawan.chirpstack import read_uplink

EUI = "0011223344556677"
T = NOW // 1000 - 7200
PLACE = (-23.9871234, 31.5512345)


def by_radio(port, payload, at, counter=1):
    return read_uplink(uplink(EUI, port, payload, counter, format_time(at * 1000))[1])


def in_log(port, payload, at, path="file"):
    return message(collar.log_frame(collar.stored(port, payload, at)), "collar-7", path)


def arrival_of(delivery):
    payload, path = bytes.fromhex(delivery["hex"]), delivery["path"]
    if path == "lorawan":
        event = uplink(EUI, delivery["port"], payload, delivery["f_cnt"], delivery["received_at"])
        return read_uplink(event[1])
    path, sender = {
        "ble": ("ble", "ble_address:d4e2330a1b2c"),
        "iridium": ("satellite", "imei:300000000000001"),
        "rawlog": ("file", "collar-7"),
    }[path]
    return message(payload, sender, path, path_time=multipath.received_at(delivery))


@needs_vectors
@pytest.mark.parametrize("seed", range(10))
def test_the_multipath_case_gives_its_records_in_any_order_and_by_any_gateway(tmp_path, seed):
    chance = random.Random(seed)
    for round_ in range(10):
        deliveries = multipath.deliveries()
        if seed or round_:
            chance.shuffle(deliveries)
        folder = tmp_path / str(round_)
        (folder / "alone").mkdir(parents=True)
        with (
            InlineGateway(folder / "alone") as alone,
            InlineGateway(folder, name="east", site="east") as east,
            InlineGateway(folder, name="west", site="west") as west,
            InlineReceiver(folder) as receiver,
        ):
            for delivery in deliveries:
                hearers = chance.choice([[east], [west], [east, west]])
                for gateway in (alone, *hearers):
                    gateway.take(arrival_of(delivery), at=multipath.received_at(delivery))
                if chance.random() < 0.5:
                    chance.choice([east, west]).deliver(receiver)
            east.deliver(receiver)
            west.deliver(receiver)
            multipath.check(alone.records())
            multipath.check(receiver.records())


def test_a_full_fix_completes_the_short_one_and_keeps_its_key(gateway):
    gateway.take(by_radio(13, collar.short_fix(T + 2, *PLACE), T + 9))
    (short,) = gateway.records()
    gateway.take(in_log(2, collar.full_fix(T, *PLACE, alt=301.25), T + 3))
    (full,) = gateway.records()
    assert (full["key"], full["revision"], full["values"]["alt"]) == (short["key"], 2, 301.25)
    assert (full["time"], full["time_source"]) == (format_time(T * 1000), "true")


@pytest.mark.parametrize(("port", "fix"), [(2, collar.full_fix), (13, collar.short_fix)])
def test_two_fixes_of_one_form_on_one_spot_stay_two(gateway, port, fix):
    gateway.take(*(in_log(port, fix(time, *PLACE), time + 1) for time in (T, T + 10)))
    assert len(gateway.values()) == 2


def test_one_time_with_two_places_is_a_conflict(gateway):
    gateway.take(*(in_log(13, collar.short_fix(T, lat, 31.5), T) for lat in (-23.9, -24.1)))
    assert [record["flags"] for record in gateway.records()] == [[], ["conflict"]]


def test_a_live_status_takes_the_time_of_its_logged_twin_and_no_other(gateway):
    status = collar.status()
    gateway.take(by_radio(4, status, T + 3, counter=1), by_radio(4, status, T + 33, counter=2))
    assert [record["time_source"] for record in gateway.records()] == ["network", "network"]
    gateway.take(in_log(4, status, T))
    assert [(r["time"], r["time_source"]) for r in gateway.records()] == [
        (format_time(T * 1000), "device"),
        (format_time((T + 33) * 1000), "network"),
    ]


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_a_fix_from_a_collar_whose_clock_is_far_ahead_ends_as_one_record(gateway, receiver, order):
    """A logged short form and a live full one are linked only by a third copy."""
    ahead = T + 900
    full, short = collar.full_fix(T, *PLACE), collar.short_fix(ahead, *PLACE)
    copies = [
        by_radio(2, full, T + 4, counter=1),
        by_radio(13, short, T + 9, counter=2),
        in_log(2, full, ahead + 1),
        in_log(13, short, ahead + 3, path="ble"),
    ]
    for index in order:
        gateway.take(copies[index])
        gateway.deliver(receiver)
    for store in (gateway, receiver):
        (record,) = store.records()
        assert (record["time"], len(record["deliveries"])) == (format_time(T * 1000), 4)
    assert gateway.records()[0]["key"] == receiver.records()[0]["key"]
