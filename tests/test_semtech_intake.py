"""Frames straight from the radios, through the real intake at times that the test chooses."""

import time

import pytest

from tests.support import vectors
from tests.support.chirpstack import uplink
from tests.support.inline import NOW, InlineGateway
from tests.support.lorawan import frame, keys, push, tts_uplink
from tests.support.vectors import needs_vectors
from waystation.clock import ClockSpan, Stamp
from waystation.errors import UserError
from waystation.intake.batches import Batch
from waystation.times import DAY, HOUR, MINUTE, SECOND, format_time
from waystation.transports.lorawan import chirpstack, counters, datagrams, keyring, phy, tts

EUI = "00000000000000aa"
RADIOS = '[sources.radios]\ntype = "semtech-udp"\n'
PROBE = f'{RADIOS}[devices.probe]\nprofile = "json"\ndev_eui = "{EUI}"\n'


def reading(counter, value=None, **options):
    """It has no time of its own."""
    return frame(counter, b'{"n": %d}' % (counter if value is None else value), **options)


class Gateway(InlineGateway):
    def hear(self, *frames, at=NOW, **options):
        arrivals = datagrams.read(push(*frames, **options), at)
        batch = Batch("radios", Stamp(at, ClockSpan("boot", 0, "ntp")), arrivals)
        return self.pipeline.commit([batch])[0]

    def review_inbox(self):
        place = self.pipeline.review_inbox(None)
        while place:
            place = self.pipeline.review_inbox(place)

    def numbers(self):
        return sorted(values["n"] for values in self.values())


@pytest.fixture
def gateway(tmp_path):
    with Gateway(tmp_path, PROBE + keys(tmp_path)) as gateway:
        yield gateway


def test_several_radios_and_a_retransmission_make_one_record(gateway):
    gateway.hear(reading(7))
    gateway.hear(reading(7), radio=2, at=NOW + 40)
    gateway.hear(reading(8), at=NOW + SECOND)
    gateway.hear(reading(7, control=0x80), at=NOW + 4 * MINUTE)
    assert [len(record["deliveries"]) for record in gateway.records()] == [3, 1]
    link = gateway.store.events.get(2).arrival.link
    assert (link["phy"], link["rssi"], link["f_cnt"]) == (reading(7).hex(), -92, 7)


def test_one_frame_by_all_three_inputs_is_one_record(gateway):
    at, payload = format_time(NOW - 200), b'{"n": 70000}'
    gateway.take(chirpstack.read_uplink(uplink(EUI, 1, payload, 70_000, at)[1]))
    gateway.take(tts.read_message(tts_uplink(EUI.upper(), 1, payload, 70_000, at)))
    gateway.hear(reading(70_000))
    (record,) = gateway.records()
    assert len(record["deliveries"]) == 3


@pytest.mark.parametrize("delay", [6 * MINUTE, HOUR, 400 * DAY, -DAY])
def test_a_replay_makes_no_reading_even_after_a_restart(gateway, delay):
    gateway.hear(reading(1), reading(2), reading(70_000), reading(300_000))
    gateway.restart()
    gateway.hear(reading(1), reading(70_000), reading(300_000), at=NOW + delay)
    assert gateway.numbers() == [1, 2, 70_000, 300_000]
    fix = "counter_restarts = true in [devices.probe]"
    assert sum(fix in problem for problem in gateway.problems()) == 3


def test_a_missed_frame_is_taken_only_while_it_may_merely_be_late(gateway):
    gateway.hear(reading(100))
    gateway.hear(reading(99), reading(50), at=NOW + SECOND)
    gateway.hear(reading(98), at=NOW + HOUR)
    assert (gateway.numbers(), len(gateway.problems())) == ([99, 100], 2)


def test_a_device_may_be_allowed_to_restart_its_count(gateway, tmp_path):
    gateway.hear(reading(0), reading(70_000))
    gateway.restart(PROBE + keys(tmp_path) + "counter_restarts = true")
    for radio in (1, 2):
        gateway.hear(reading(0), radio=radio, at=NOW + HOUR)
    gateway.hear(reading(0, value=5), at=NOW + HOUR + SECOND)
    gateway.restart(PROBE + keys(tmp_path))
    gateway.hear(reading(1), at=NOW + 2 * HOUR)
    assert (gateway.numbers(), gateway.problems()) == ([0, 0, 1, 5, 70_000], [])


def test_new_keys_start_a_new_count(gateway, tmp_path):
    gateway.hear(reading(500))
    gateway.restart(PROBE + keys(tmp_path, network_key="33" * 16))
    gateway.hear(reading(0, network_key="33" * 16), at=NOW + HOUR)
    assert gateway.numbers() == [0, 500]


def test_frames_that_waited_for_keys_become_readings_after_newer_ones(gateway, tmp_path):
    gateway.restart(PROBE + 'dev_addr = "01020304"')
    old = {200_000 + 2 * n: NOW + n * HOUR for n in range(250)}
    for counter, at in old.items():
        gateway.hear(reading(counter), reading(counter), at=at)
    gateway.hear(reading(200_000), at=NOW + 20 * DAY)
    assert gateway.records() == []

    gateway.restart(PROBE + keys(tmp_path))
    gateway.hear(reading(400_000), at=NOW + 30 * DAY)
    gateway.review_inbox()
    expected = old | {400_000: NOW + 30 * DAY}
    assert [(r["values"]["n"], r["time"], r["ingested_at"]) for r in gateway.records()] == [
        (counter, format_time(at), format_time(at)) for counter, at in expected.items()
    ]
    assert (gateway.store.inbox.count(), len(gateway.problems())) == (0, 1)


@needs_vectors
@pytest.mark.parametrize("restarts", ["true", "false"])
def test_the_published_sequence_of_counters(gateway, tmp_path, restarts):
    published = vectors.load("lorawan/frame-counter.json")
    session = [published["session"][key] for key in ("dev_addr", "nwk_s_key", "app_s_key")]
    gateway.restart(PROBE + keys(tmp_path, "probe", *session) + f"counter_restarts = {restarts}")
    for number, each in enumerate(published["sequence"], 1):
        gateway.hear(bytes.fromhex(each["phy"]), at=NOW + number * SECOND)
        arrival = gateway.store.events.get(number).arrival
        assert (arrival.link["f_cnt"], arrival.payload.hex()) == (each["f_cnt"], each["plaintext"])
        assert bool(arrival.problem) == (restarts == "false" and "restart" in each.get("note", ""))


def test_the_mic_tells_apart_devices_that_share_an_address(gateway, tmp_path):
    other = '[devices.other]\nprofile = "json"\n' + keys(tmp_path, "other", network_key="33" * 16)
    gateway.restart(PROBE + keys(tmp_path) + other)
    gateway.hear(reading(1), reading(2, network_key="33" * 16), reading(3, network_key="44" * 16))
    found = {record["device"]: record["values"]["n"] for record in gateway.records()}
    assert (found, gateway.store.inbox.count()) == ({"probe": 1, "other": 2}, 1)


def test_strangers_cost_bounded_work_and_shut_nobody_out(gateway, monkeypatch):
    gateway.hear(reading(300_000))
    tried, find = [], phy.Session.find_counter
    monkeypatch.setattr(
        phy.Session, "find_counter", lambda *given: tried.append(len(given[2])) or find(*given)
    )
    began = time.monotonic()
    for _ in range(8):
        gateway.hear(*[reading(400_000, network_key="44" * 16)] * 250)
    allowed = keyring.SEARCHES_AT_ONCE + (time.monotonic() - began) * keyring.SEARCHES_PER_SECOND
    assert sum(count > 6 for count in tried) <= allowed + 1
    gateway.hear(reading(300_001))
    assert (gateway.numbers(), gateway.store.events.last_id()) == ([300_000, 300_001], 2)


def test_a_flood_of_one_authentic_frame_overflows_into_the_inbox(gateway):
    gateway.hear(reading(1))
    for _ in range(5):
        gateway.hear(*[reading(1)] * 250, at=NOW + DAY)
    assert gateway.store.events.last_id() == 1 + counters.MAX_REPEATS
    assert (gateway.numbers(), gateway.store.inbox.count()) == ([1], 1250 - counters.MAX_REPEATS)


def test_an_empty_or_port_0_frame_is_no_reading_and_no_problem(gateway):
    gateway.hear(frame(1, b""), frame(2, b"\x02", port=0))
    assert (gateway.records(), gateway.problems(), gateway.store.events.last_id()) == ([], [], 2)


@pytest.mark.parametrize(
    ("claimed", "expected"),
    [
        ("2012-01-01T00:00:00Z", (NOW, "gateway")),
        (format_time(NOW + 30 * MINUTE), (NOW, "gateway")),
        (format_time(NOW - 300), (NOW - 300, "network")),
    ],
)
def test_a_radios_wrong_time_is_not_believed(gateway, claimed, expected):
    gateway.hear(reading(1), time=claimed)
    (record,) = gateway.records()
    assert (record["time"], record["time_source"]) == (format_time(expected[0]), expected[1])


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        (RADIOS + 'listen = "0.0.0.0:1700"', "radios.allow_from: is missing"),
        (PROBE + 'dev_addr = "0102"', "probe.dev_addr: '0102' is malformed"),
        (PROBE + 'nwk_s_key_file = "probe.nwk"', "probe.dev_addr: is missing"),
        (PROBE + 'dev_addr = "01020304"\nnwk_s_key_file = "probe.nwk"', "app_s_key_file: is miss"),
        (PROBE + 'app_s_key_file = "short.app"', "app_s_key_file: the file does not hold 32"),
        (PROBE + "{keys}[devices.twin]\n{keys}", "twin.dev_addr: devices.probe has the same"),
        ('[sources.lora]\ntype = "tts"', "or for a web hook: listen"),
        ('[sources.lora]\ntype = "tts"\nurl = "mqtt://a"\nlisten = "a:1"', "as well as url"),
    ],
)
def test_a_mistake_in_the_config_is_explained(gateway, tmp_path, settings, fault):
    keys(tmp_path, "short", app_key="22" * 15)
    with pytest.raises(UserError, match=fault):
        gateway.restart(settings.format(keys=keys(tmp_path)))
