"""Which advertisements reach the disk."""

import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import vectors
from tests.support.air import BTHOME, bthome
from waystation import plugins
from waystation.config.table import Table
from waystation.profile import BLE_SERVICE_DATA
from waystation.transports.ble import uuids
from waystation.transports.ble.adverts import Advert, Freshness
from waystation.transports.ble.settings import Peer, Rates
from waystation.transports.ble.sieve import Neighbours, Sieve

ADDRESS = "C0:00:00:00:01:01"
DAY = 86_400


def new_sieve(**rates):
    profile = plugins.load("profiles", "ble-sensor")(Table({}))
    return Sieve(Peer("shed", ADDRESS, None, profile, Rates(**rates)))


def play(timed_payloads, port=BTHOME, **rates):
    """When each arrival passed, as the listener would run the sieve."""
    sieve, passed = new_sieve(**rates), []

    def release(until):
        while (at := sieve.deadline()) < until:
            passed.extend((at, each) for each in sieve.release(at))

    for now, payload in timed_payloads:
        release(now)
        heard = sieve.hear(Advert(ADDRESS, None, -60, {port: payload}), now)
        passed.extend((now, each) for each in heard)
    release(10 * DAY)
    return passed


def when(timed_payloads, **options):
    return [at for at, _ in play(timed_payloads, **options)]


def test_a_steady_value_is_sampled_and_a_change_passes_at_once():
    packets = [(at, bthome(temperature=2000 + (at >= 700))) for at in range(1100)]
    assert when(packets) == [0, 300, 600, 700, 1000]


def test_a_tag_that_always_changes_is_thinned_and_says_by_how_much():
    passed = play((at, bthome(at % 256, at % 3000)) for at in range(3600))
    assert len(passed) == 70
    assert sum(1 + each.link.get("skipped", 0) for _, each in passed) == 3600
    assert passed[-1][1].payload == bthome(3599 % 256, 599)
    assert passed[-1][1].link["held_ms"] == 1000


def test_thinning_can_be_switched_off():
    packets = [(at / 100, bthome(temperature=at)) for at in range(500)]
    assert len(play(packets, change_interval=0)) == 500


def test_events_and_switches_do_not_wait_behind_chatter():
    packets = [(at, bthome(at, at, door=int(at >= 100))) for at in range(110)]
    packets.append((110.5, bthome(110, button=1)))
    assert {100, 110.5} <= set(when(packets))


def test_an_event_with_an_id_is_never_sampled_again():
    packets = [(at, bthome(7, 2000, button=1)) for at in range(0, 2000, 10)]
    assert when([*packets, (2000, bthome(8, 2000, button=1))]) == [0, 2000]


def test_an_event_without_an_id_is_one_for_each_burst():
    press = bthome(button=1)
    assert when([(0, press), (0.1, press), (1, press), (20, press), (20.1, press)]) == [0, 20]


def test_frames_that_take_turns_on_one_port_are_not_changes():
    turns = [bytes(18), bytes.fromhex("20000b1813000000146700002ac4")]
    packets = [(at, turns[at % 2]) for at in range(200)]
    assert when(packets, port=BLE_SERVICE_DATA + 0xFEAA) == [0, 1]


def test_what_the_profile_cannot_read_is_left_out_and_explained_once(caplog):
    assert play((at, b"\x41" + bytes([at]) * 14) for at in range(100)) == []
    (line,) = caplog.messages
    assert "shed" in line and "encrypted" in line


packets = st.binary(max_size=8) | st.builds(
    bthome, *(st.none() | st.integers(0, top) for top in (255, 3000, 1, 2))
)


@given(st.lists(packets, min_size=1, max_size=20))
def test_whatever_a_device_sends_its_rate_is_bounded(cycle):
    timed = [(n / 10, cycle[n % len(cycle)]) for n in range(600)]
    passed = [each.payload for at, each in play(timed) if at < 60]
    assert len(passed) <= 11 + 110
    assert set(passed) <= set(cycle)


def properties(address=ADDRESS, **more):
    return {"Address": address, **more}


def test_cached_data_is_not_fresh_but_a_repeat_is():
    freshness, first = Freshness(), properties(ManufacturerData={1: b"a"})
    assert freshness.fresh_data(first) == {1: b"a"}
    assert freshness.fresh_data(first | {"RSSI": -70}) == {}
    assert freshness.fresh_data(properties(ManufacturerData={1: b"a"})) == {1: b"a"}
    merged = properties(ManufacturerData={1: b"a", 2: b"b"})
    assert freshness.fresh_data(merged) == {2: b"b"}
    assert freshness.fresh_data(merged | {"Connected": True}) is None
    assert freshness.fresh_data(merged | {"Connected": False}) is None


def test_memory_and_inbox_stay_flat_under_100_000_random_addresses():
    freshness, neighbours, passed = Freshness(), Neighbours(), []

    def hear(numbers):
        for number in numbers:
            address = number.to_bytes(6, "big").hex(":")
            data = freshness.fresh_data(properties(address, ManufacturerData={0x0499: b"\x05"}))
            passed.extend(neighbours.hear(Advert(address, None, -80, data), number / 100))

    hear(range(80_000))
    tracemalloc.start()
    hear(range(80_000, 90_000))
    before = tracemalloc.get_traced_memory()[0]
    hear(range(90_000, 100_000))
    growth = tracemalloc.get_traced_memory()[0] - before
    tracemalloc.stop()
    assert growth < 100_000
    assert len(passed) == 53
    assert all(each.unvouched for each in passed)


def test_one_neighbour_is_let_in_once_an_hour():
    neighbours, advert = Neighbours(), Advert(ADDRESS, None, -80, {BTHOME: bthome(1, 1)})
    assert [at for at in range(0, 8000, 10) if neighbours.hear(advert, at)] == [0, 3600, 7200]


@vectors.needs_vectors
def test_neighbours_are_recognised_as_the_vectors_say():
    cases = vectors.load("ble/advertisements.json")
    assert len(cases) > 5
    for case in cases:
        data = Freshness().fresh_data(
            properties(
                ManufacturerData={
                    int(id): bytes.fromhex(data) for id, data in case["manufacturer_data"].items()
                },
                ServiceData={id: bytes.fromhex(data) for id, data in case["service_data"].items()},
            )
        )
        passed = Neighbours().hear(Advert(ADDRESS, case["local_name"], -80, data), 0)
        assert bool(passed) == (case["expect"]["kind"] != "other"), case["name"]
        assert all(each.payload.hex() in case["ad_hex"] for each in passed)


@pytest.mark.parametrize("number", [0x2A6E, 0xFCD2])
def test_short_uuids_are_spelt_as_bleak_spells_them(number):
    from bleak.uuids import normalize_uuid_16

    assert uuids.full(number) == normalize_uuid_16(number)
    assert uuids.short(uuids.full(number)) == number
