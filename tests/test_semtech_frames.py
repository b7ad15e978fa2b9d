"""Packet forwarders' datagrams, and the LoRaWAN frames in them."""

from itertools import pairwise

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import lorawan, vectors
from tests.support.inline import NOW
from tests.support.vectors import needs_vectors
from waystation.transports.lorawan import datagrams, phy
from waystation.transports.lorawan.counters import SEARCHED_UPPER_HALVES, History, Verdict


@needs_vectors
def test_published_datagrams_are_answered_and_read():
    links = {}
    for each in vectors.load("lorawan/semtech-udp.json"):
        datagram, expect = bytes.fromhex(each["datagram"]), each["expect"]
        assert (datagrams.answer(datagram) or b"").hex() == (expect["reply"] or "")
        arrivals = datagrams.read(datagram, NOW)
        assert [a.payload.hex() for a in arrivals] == expect.get("crc_ok_frames", [])
        for arrival in arrivals:
            assert arrival.unvouched
            assert arrival.problem or arrival.link["radio"] == expect["gateway_eui"]
            links[each["name"]] = arrival.link
    assert [links["rsig"][name] for name in ("rssi", "snr", "frequency")] == [-46, 10, 903_900_000]


@needs_vectors
def test_published_frames_are_checked_and_decrypted():
    published = vectors.load("lorawan/phy-frames.json")
    for each in published["data_frames"]:
        raw = bytes.fromhex(each["phy"])
        if each["direction"] == "down":
            with pytest.raises(phy.FrameError, match="not a LoRaWAN data uplink"):
                phy.parse(raw)
            continue
        keys = [bytes.fromhex(each[key] or "00" * 16) for key in ("nwk_s_key", "app_s_key")]
        session, frame = phy.Session(int(each["dev_addr"], 16), *keys), phy.parse(raw)
        assert (frame.dev_addr, frame.port) == (session.dev_addr, each["f_port"] or 0)
        counter = session.find_counter(frame, range(SEARCHED_UPPER_HALVES))
        assert counter == (each["f_cnt"] if each["mic_ok"] else None)
        if each["mic_ok"]:
            assert session.decrypt(frame, counter).hex() == each["plaintext"]
    for each in published["join_requests"]:
        with pytest.raises(phy.FrameError, match=f"{each['dev_eui']} asks to join"):
            phy.parse(bytes.fromhex(each["phy"]))


@needs_vectors
def test_published_counters_are_recovered_without_a_search():
    for each in vectors.load("lorawan/frame-counter.json")["recovery"]:
        history = History([0, each["next_expected"]] if each["next_expected"] else [])
        guesses = [upper << 16 | each["wire"] for upper in history.likely_upper_halves()]
        assert each["full"] in guesses


@given(st.integers(0, 2**32 - 1), st.integers(1, 255), st.binary(max_size=242))
def test_the_simulators_frames_are_those_of_another_implementation(counter, port, payload):
    keys = map(bytes.fromhex, (lorawan.NETWORK_KEY, lorawan.APP_KEY))
    session = phy.Session(int(lorawan.DEV_ADDR, 16), *keys)
    assert session.seal(counter, port, payload) == lorawan.frame(counter, payload, port)


@given(st.lists(st.integers(0, 300), min_size=100, max_size=300))
def test_no_counter_is_new_twice_and_the_history_stays_small(counters):
    history, used = History(), set()
    for n, counter in enumerate(counters):
        # Ever earlier, as if each had waited for keys, which is when most is let in.
        if history.judge(counter, counter, -n) is Verdict.NEW:
            assert counter not in used
            used.add(counter)
            history.use(counter, counter, -n)
    assert history.highest == max(counters)
    assert all(a < b for a, b in pairwise(history.edges))
    assert len(msgspec.msgpack.encode(history)) < 400


@pytest.mark.parametrize("odd", [None, "x", 10**30, 1e300, [1, {"rssic": "x"}], {}])
def test_odd_link_facts_do_not_cost_the_frame(odd):
    frame = lorawan.frame(1, b"x")
    facts = dict.fromkeys(("time", "freq", "datr", "rssi", "lsnr", "rsig"), odd)
    (arrival,) = datagrams.read(lorawan.push(frame, **facts), NOW)
    assert (arrival.payload, arrival.problem) == (frame, None)
    assert msgspec.msgpack.encode(arrival)


@given(lorawan.damaged(lorawan.push(lorawan.frame(1, b"x"), time="2026-07-02T13:46:40Z")))
def test_a_damaged_datagram_makes_only_small_unvouched_arrivals(datagram):
    for arrival in datagrams.read(datagram, NOW):
        assert arrival.unvouched
        assert arrival.problem or phy.parse(arrival.payload)
        assert len(msgspec.msgpack.encode(arrival)) < 1000
