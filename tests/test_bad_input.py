"""A frame that cannot be used is kept with its reason, and costs nothing around it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.inline import NOW, InlineGateway, InlineReceiver, message
from waystation.profile import Decoded, Reading
from waystation.transport import MAX_PAYLOAD

BAD_MESSAGES = {
    "empty": (b"", "empty"),
    "cut": (b'{"a": 1', "not JSON"),
    "binary": (b"\xff\xfe\x00", "not JSON"),
    "scalar": (b"42", "not a JSON object"),
    "no values": (b'{"ts": 1782972040000}', "no values"),
    "values not an object": (b'{"values": [1]}', "not an object"),
    "deep": (b"[" * 100_000, "nested too deep"),
    "long number": (b'{"a": %s}' % (b"9" * 100_000), "not JSON"),
    "long array": (b"[%s0]" % (b"0," * 20_000), "more than 20000"),
    "wide": (json.dumps(dict.fromkeys(map(str, range(1001)), 1)).encode(), "1000 values"),
    "long text": (b'{"a": "%s"}' % (b"x" * 70_000), "64 KiB"),
}


@pytest.mark.parametrize(("payload", "reason"), BAD_MESSAGES.values(), ids=BAD_MESSAGES)
def test_a_bad_message_is_kept_whole_with_its_reason(gateway, payload, reason):
    tally = gateway.publish({"a": 1}, payload, {"a": 2})
    assert (tally.new, tally.damaged) == (2, 1)
    (event,) = gateway.store.events.newest_first(only_problems=True)
    assert reason in event.remark.problem
    assert event.arrival.payload == payload


def test_of_an_oversized_message_only_the_start_is_kept(gateway):
    gateway.publish(b"x" * (MAX_PAYLOAD + 1))
    (event,) = gateway.store.events.newest_first(only_problems=True)
    assert "1024 KiB" in event.remark.problem
    assert event.arrival.payload == b"x" * 4096


@pytest.mark.parametrize(
    "bad",
    [
        b'"b": NaN',
        b'"b": -Infinity',
        b'"b": 1e999',
        b'"b": 18446744073709551616',
        b'"b": "\\ud800"',
        b'"b": "\xff"',
        b'"b": {"\\ud800": 1}',
        b'"b": [[[[[[[[[1]]]]]]]]]',
        b'"": 1',
        b'"\\u001b[2J": 1',
        b'"lat": 91, "lon": 0',
        b'"lat": "north", "lon": 0',
        b'"lat": NaN, "lon": 0',
    ],
)
def test_one_bad_value_or_element_does_not_cost_its_neighbours(gateway, receiver, bad):
    gateway.publish(b'[{"a": 1}, {"a": 2, %s}, "junk", {"a": 3}]' % bad)
    gateway.deliver(receiver)
    assert receiver.values() == [{"a": 1}, {"a": 2}, {"a": 3}]
    (problem,) = gateway.problems()
    assert "element 3 is not a JSON object" in problem and ";" in problem


@pytest.mark.parametrize("name", ["", "x" * 129, "a\nb", "\ud800"])
def test_a_sender_that_cannot_be_a_name_is_not_adopted(gateway, name):
    gateway.take(message({"a": 1}, name))
    assert gateway.records() == []
    assert "its sender is not" in gateway.problems()[0]


class Faulty:
    def decode(self, frame):
        payload = frame.payload
        if payload == b"raise":
            raise ZeroDivisionError("at -23.98, 31.55")
        fingerprint = 2**80 if payload == b"poison" else 0
        return Decoded(
            [Reading("measurement", {"a": 1}, NOW - len(payload), None, None, fingerprint)]
        )


def test_a_faulty_profile_costs_only_the_frames_that_provoke_it(gateway):
    gateway.config.default_profiles["sensors"] = Faulty()
    tally = gateway.publish(b"1", b"raise", b"poison", b"22")
    assert (tally.new, [problem.place for problem in tally.problems]) == (2, [1, 2])
    assert gateway.problems() == [
        "the profile failed on it with ZeroDivisionError",
        "intake failed on it with OverflowError",
    ]


names = st.sampled_from(["ts", "id", "true_ts", "values", "lat", "lon", "a"]) | st.text(max_size=3)
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just(NOW),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(names, inner, max_size=5),
)


@given(st.lists(documents | st.binary() | st.dictionaries(names, documents), max_size=8))
def test_whatever_arrives_is_kept_and_whatever_is_stored_can_be_delivered(tmp_path_factory, bodies):
    folder = tmp_path_factory.mktemp("anything")
    with InlineGateway(folder) as gateway, InlineReceiver(folder) as receiver:
        gateway.publish(*bodies)
        gateway.deliver(receiver)
        assert gateway.store.events.last_id() == len(bodies)
        assert not any("failed on it" in problem for problem in gateway.problems())
        ours, theirs = (
            {r["key"]: (r["time"], r["flags"], r["values"]) for r in store.records()}
            for store in (gateway, receiver)
        )
        assert ours == theirs
