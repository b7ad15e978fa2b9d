"""One reading, one record: what makes two arrivals the same reading."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.inline import NOW, InlineGateway, message
from tests.support.processes import serial_source
from waystation.merging import MAX_LISTED_DELIVERIES
from waystation.profile import Decoded, Reading
from waystation.times import DAY, HOUR, MINUTE

TS = NOW - MINUTE


def test_an_agreeing_copy_is_one_more_delivery_even_after_a_restart(gateway):
    gateway.publish({"ts": TS, "a": 21})
    gateway.restart()
    tally = gateway.take(message({"ts": TS, "a": 21.0}, path="serial"), at=NOW + 5)
    (record,) = gateway.records()
    assert (tally.new, tally.known, record["revision"]) == (0, 1, 1)
    assert [(d["path"], d["first"]) for d in record["deliveries"]] == [
        ("mqtt", True),
        ("serial", False),
    ]
    assert record["ingested_at"] == "2026-07-02T13:46:40.000Z"


@pytest.mark.parametrize("one_commit", [True, False])
def test_further_metrics_are_added_and_raise_the_revision(gateway, one_commit):
    bodies = [{"ts": TS, "a": 1}, {"ts": TS, "a": 1, "b": 2}, {"ts": TS, "c": 3}]
    for group in [bodies] if one_commit else [[body] for body in bodies]:
        gateway.publish(*group)
    (record,) = gateway.records()
    assert (record["values"], record["revision"]) == ({"a": 1, "b": 2, "c": 3}, 3)


@pytest.mark.parametrize(("first", "second"), [(1, 2), (1, True), (1, "1"), (0.1, 0.1000001)])
def test_a_disagreeing_copy_is_kept_once_as_a_conflict(gateway, first, second):
    gateway.publish({"ts": TS, "a": first}, {"ts": TS, "a": second})
    gateway.publish({"ts": TS, "a": second})
    standing, conflict = gateway.records()
    assert (standing["values"], standing["flags"], standing["revision"]) == ({"a": first}, [], 1)
    assert (conflict["values"], conflict["flags"]) == ({"a": second}, ["conflict"])
    assert len(conflict["deliveries"]) == 2
    assert gateway.records(invalid_too=False) == [standing]


def test_a_conflict_does_not_hide_its_undisputed_metrics(gateway):
    gateway.publish({"ts": TS, "a": 1}, {"ts": TS, "a": 2, "b": 3})
    assert gateway.values() == [{"a": 1, "b": 3}]


def test_a_position_takes_nothing_from_one_that_lies_elsewhere(gateway):
    gateway.publish({"ts": TS, "lat": 1, "lon": 2}, {"ts": TS, "lat": 5, "lon": 2, "alt": 900})
    assert gateway.values() == [{"lat": 1, "lon": 2}]


def test_device_type_and_time_each_make_a_different_key(gateway):
    gateway.publish({"ts": TS, "a": 1}, {"ts": TS + 1, "a": 1}, {"ts": TS, "lat": 1, "lon": 1})
    gateway.take(message({"ts": TS, "a": 1}, "other"))
    assert len({record["key"] for record in gateway.records(invalid_too=False)}) == 4


class Rounding:
    """Frames are a number, and the count of its decimals is its precision."""

    def decode(self, frame):
        payload = frame.payload
        places = len(payload.partition(b".")[2])
        return Decoded([Reading("measurement", {"a": float(payload)}, TS, precision={"a": places})])


@pytest.mark.parametrize("frames", [(b"21.5", b"21.46"), (b"21.46", b"21.5")])
def test_values_agree_at_the_coarser_precision_and_the_finer_is_kept(gateway, frames):
    gateway.config.default_profiles["sensors"] = Rounding()
    gateway.publish(*frames)
    gateway.publish(b"21.4")
    standing, conflict = gateway.records()
    assert (standing["values"], standing["precision"]) == ({"a": 21.46}, {"a": 2})
    assert conflict["values"] == {"a": 21.4}


def test_with_neither_time_nor_id_the_same_value_twice_is_two_readings(gateway):
    gateway.publish({"door": "open"}, {"door": "open"}, [{"door": "open"}, {"door": "open"}])
    gateway.publish({"door": "open"})
    assert gateway.values() == [{"door": "open"}] * 5


@pytest.mark.parametrize(
    ("own_id", "later", "records"),
    [(7, MINUTE, 1), (7, HOUR, 2), ("a1b2c3d4", HOUR, 1), ("a1b2c3d4", 2 * DAY, 2)],
)
def test_an_id_identifies_a_message_only_within_its_window(gateway, own_id, later, records):
    gateway.publish({"id": own_id, "a": 1})
    gateway.restart()
    gateway.publish({"id": own_id, "a": 1}, at=NOW + later)
    assert gateway.values() == [{"a": 1}] * records


def test_an_id_that_returns_with_other_content_is_a_new_reading(gateway):
    gateway.publish({"id": 1, "a": 1}, {"id": 1, "a": 2}, {"id": 2, "a": 2})
    assert gateway.values() == [{"a": 1}, {"a": 2}, {"a": 2}]


def test_a_time_before_2000_counts_as_a_counter(gateway):
    gateway.publish({"ts": 5000, "a": 1}, {"ts": 5000, "a": 1}, {"ts": 5000, "a": 2})
    gateway.publish({"ts": 5000, "a": 1}, at=NOW + HOUR)
    found = [(r["values"]["a"], r["flags"], len(r["deliveries"])) for r in gateway.records()]
    assert found == [(1, ["bad_ts"], 2), (2, ["bad_ts"], 1), (1, ["bad_ts"], 1)]


@pytest.mark.parametrize(
    ("second", "is_new"),
    [
        (message({"a": 1}, packet_id=9, resent=True), False),
        (message({"a": 1}, packet_id=9), True),
        (message({"a": 1}, packet_id=10, resent=True), True),
        (message({"a": 2}, packet_id=9, resent=True), True),
        (message({"a": 1}, "other", packet_id=9, resent=True), True),
    ],
)
def test_a_broker_redelivery_needs_the_flag_the_packet_id_and_the_content(gateway, second, is_new):
    gateway.take(message({"a": 1}, packet_id=9))
    gateway.restart()
    assert gateway.take(second).new == is_new


def test_packet_ids_of_an_earlier_session_or_an_earlier_lap_prove_nothing(gateway):
    gateway.take(message({"a": 1}, packet_id=1))
    gateway.take(forget_packet_ids=True)
    assert gateway.take(message({"a": 1}, packet_id=1, resent=True)).new == 1
    gateway.take(*(message({"a": 1}, packet_id=number) for number in range(2, 65536)))
    assert gateway.take(message({"a": 1}, packet_id=1, resent=True)).new == 1


def test_a_retained_message_is_kept_but_is_a_reading_only_with_its_own_time(gateway):
    for _ in range(2):
        gateway.take(message({"a": 1}, retained=True), message({"ts": TS, "b": 2}, retained=True))
    assert gateway.values() == [{"b": 2}]
    assert len(list(gateway.store.events.newest_first(only_problems=False))) == 4
    assert gateway.problems() == []


def test_endless_repeats_are_counted_and_not_sent_again(gateway, receiver):
    gateway.publish(*[{"ts": TS, "a": 1}] * 40)
    gateway.deliver(receiver)
    gateway.publish(*[{"ts": TS, "a": 1}] * 60)
    (record,) = gateway.records()
    assert len(record["deliveries"]) == MAX_LISTED_DELIVERIES
    assert sum(delivery["count"] for delivery in record["deliveries"]) == 100
    assert gateway.deliver(receiver) == 0


def test_a_record_cannot_be_grown_without_limit(gateway):
    gateway.publish(*({"ts": TS} | {f"m{n}-{i}": 1 for i in range(600)} for n in range(2)))
    assert [(len(r["values"]), r["flags"]) for r in gateway.records()] == [
        (600, []),
        (600, ["conflict"]),
    ]


EUI = "dev_eui:0011223344556677"


def test_naming_and_renaming_a_device_changes_no_key(gateway):
    gateway.restart("")
    gateway.take(message({"ts": TS, "a": 1}, EUI))
    (adopted,) = gateway.records()
    assert adopted["device"] == "0011223344556677"
    for name in ("tag", "rhino-tag"):
        gateway.restart(f'[devices.{name}]\ndev_eui = "00-11-22-33-44-55-66-77"')
        assert gateway.take(message({"ts": TS, "a": 1}, name)).known == 1
        assert [(r["device"], r["key"]) for r in gateway.records()] == [(name, adopted["key"])]


def test_a_name_passed_on_to_new_hardware_leaves_the_history_behind(gateway, receiver):
    gateway.restart('[devices.tag]\ndev_eui = "0011223344556677"')
    gateway.take(message({"ts": TS, "a": 1}, EUI))
    gateway.deliver(receiver)
    gateway.restart(
        '[devices.tag]\ndev_eui = "ffffffffffffffff"\n[devices.old]\ndev_eui = "0011223344556677"'
    )
    for body, sender in [({"ts": TS, "a": 2}, "tag"), ({"ts": TS + 1, "a": 3}, EUI)]:
        gateway.take(message(body, sender))
        gateway.deliver(receiver)
    for store in (gateway, receiver):
        found = [(r["device"], r["values"]["a"], r["valid"]) for r in store.records()]
        assert found == [("old", 1, True), ("tag", 2, True), ("old", 3, True)]


def test_a_topic_id_is_another_name_for_its_device(gateway):
    gateway.restart('[devices.weather]\ntopic_id = "esp-1a2b"')
    gateway.take(message({"ts": TS, "a": 1}, "esp-1a2b"))
    assert gateway.records()[0]["device"] == "weather"


copies = st.tuples(st.integers(0, 3), st.sets(st.sampled_from("abcd"), min_size=1), st.booleans())


@given(st.lists(copies, min_size=1, max_size=20))
def test_each_metric_exists_once_per_time_however_copies_are_split(tmp_path_factory, arrivals):
    with InlineGateway(tmp_path_factory.mktemp("split")) as gateway:
        expected, batch = {}, []
        for time, names, commit_now in arrivals:
            values = {name: f"{name}{time}" for name in sorted(names)}
            expected.setdefault(time, {}).update(values)
            batch.append({"ts": TS + time, "values": values})
            if commit_now:
                gateway.publish(*batch)
                batch = []
        gateway.publish(*batch)
        assert gateway.values() == [expected[time] for time in sorted(expected)]
        counts = [d["count"] for record in gateway.records() for d in record["deliveries"]]
        assert sum(counts) == len(arrivals)


def test_a_hardware_id_added_later_joins_the_device_that_has_the_history(gateway):
    gateway.restart("[devices.tag]")
    gateway.take(message({"ts": TS, "a": 1}, "tag"), message(b"junk", EUI))
    gateway.restart('[devices.tag]\ndev_eui = "0011223344556677"')
    assert gateway.take(message({"ts": TS, "a": 1}, EUI)).known == 1


def test_a_device_that_is_renamed_on_its_serial_port_keeps_its_keys(gateway):
    for name in ("weather", "met"):
        gateway.restart(f"[devices.{name}]\n{serial_source('tty', name)}")
        gateway.take(message({"ts": TS, "a": 1}, name))
    assert [record["device"] for record in gateway.records()] == ["met"]


@pytest.mark.parametrize("path", ["mqtt", "file"])
def test_a_backlog_holds_many_rounds_of_a_small_counter(gateway, receiver, path):
    gateway.take(*(message({"id": n % 256, "rain": 0}, path=path) for n in range(900)))
    gateway.deliver(receiver)
    assert len(receiver.records()) == 900


def test_a_whole_buffer_that_is_sent_again_is_known_by_its_ids(gateway):
    for expected in (500, 0):
        assert gateway.publish(*({"id": n, "rain": 0} for n in range(500))).new == expected
        gateway.restart()


def test_an_id_that_is_the_senders_name_identifies_no_message(gateway):
    gateway.publish(*({"id": "probe", "open": n % 2} for n in range(4)))
    assert len(gateway.values()) == 4
