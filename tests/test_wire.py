"""The native protocol loses nothing, and a receiver takes no batch on trust."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.inline import NOW
from waystation.model import Delivery, Device, Record, Twin
from waystation.packing import Shape
from waystation.upstreams.interface import Pulse
from waystation.wire import batches, columns, messages
from waystation.wire.batches import BatchDecoder, BatchEncoder
from waystation.wire.messages import ProtocolError

integers = st.integers(-(2**63), 2**64 - 1)
floats = st.floats(allow_nan=False, allow_infinity=False)
decimals = st.builds(lambda n, p: n / 10**p, st.integers(-(10**9), 10**9), st.integers(0, 9))
anything = st.none() | st.booleans() | st.text() | st.lists(integers) | integers | floats
kinds = [integers, floats, decimals, decimals | st.integers(-99, 99), anything]


@given(st.one_of([st.lists(kind, min_size=1) for kind in kinds]))
def test_a_column_gives_back_each_value_with_its_type_and_sign(values):
    sent = msgspec.msgpack.decode(messages.encode(columns.encode(values)))
    assert repr(columns.decode(sent, len(values))) == repr(values)


def test_decimals_travel_as_differences_of_integers():
    assert columns.encode([21.5, 21.6, 21.0]) == [2, 215, 1, -6]
    assert columns.encode([21.5, 21]) == [-2, 215, -5]
    assert columns.encode([7, 7]) == 7


moments = st.integers(0, 2 * NOW)
deliveries = st.builds(
    Delivery,
    st.sampled_from(["mqtt", "lorawan"]),
    st.just("source"),
    moments,
    st.none() | moments,
    count=st.integers(1, 3),
    last_seen_at=st.none(),
)
records = st.builds(
    Record,
    st.integers(0, 5),
    st.sampled_from(["measurement", "position"]),
    moments,
    st.integers(0, 2**55),
    st.none() | moments,
    st.sampled_from(["device", "gateway"]),
    st.none() | moments,
    st.dictionaries(st.sampled_from("abc"), decimals | integers | st.text(), min_size=1),
    st.lists(deliveries, min_size=1, max_size=2),
    st.integers(0, 63),
    st.none() | st.text(min_size=1),
    st.none() | st.just({"a": 1}),
    st.lists(st.builds(Twin, moments, st.just(1), moments, moments), max_size=2).map(tuple),
    st.integers(1, 9),
)
DEVICES = {n: Device(n, f"{n:010x}", f"device-{n}") for n in range(6)}


@given(st.lists(st.lists(records, min_size=1, max_size=6), max_size=5))
def test_records_cross_a_connection_unchanged_though_its_dictionary_overflows(pages):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "MAX_DICTIONARY", 30)
        encoder, decoder = BatchEncoder("north"), BatchDecoder("north")
        for page in pages:
            devices = {record.device: DEVICES[record.device] for record in page}
            received = decoder.decode(encoder.encode(page, devices, 9, NOW))
            for record in received.records:
                record.device = int(received.devices[record.device].uid, 16)
            assert sorted(map(repr, received.records)) == sorted(map(repr, page))


def batch(device="probe", names=("a",), **changes):
    fields = {"shape": 0, "count": 1, "device": 0, "key_time": 0, "ingested_at": 0, "values": [1]}
    group = messages.Group(**fields | changes.get("group", {}))
    shape = Shape("measurement", "device", names, "mqtt", "sensors")
    body = messages.Batch(1, NOW, [group], [messages.DeviceEntry(device)], [shape])
    return messages.Compressor().compress(messages.encode(body))


def test_the_batch_that_the_next_test_spoils_is_sound():
    assert BatchDecoder("north").decode(batch()).records[0].values == {"a": 1}


BAD_BATCHES = {
    "text": "hello",
    "not zstd": b"hello, this is not zstd",
    "not msgpack": messages.Compressor().compress(b"\xc1"),
    "a bomb": messages.Compressor().compress(bytes(100_000_000)),
    "unknown shape": batch(group={"shape": 1}),
    "unknown device": batch(group={"device": 1}),
    "negative device": batch(group={"device": -1}),
    "too many records": batch(group={"count": 10**9}),
    "too many values": batch(names=("a",) * 26, group={"count": 10_000, "values": [1] * 26}),
    "short column": batch(group={"count": 2, "values": [[0, 1]]}),
    "missing column": batch(names=("a", "b")),
    "no values": batch(names=(), group={"values": []}),
    "not a number": batch(group={"values": [[None, float("nan")]]}),
    "bytes": batch(group={"values": [[None, b"x"]]}),
    "year 20000": batch(group={"key_time": 3 * 10**14}),
    "fractional time": batch(group={"key_time": [2, 5]}),
    "unknown flag": batch(group={"flags": 1 << 20}),
    "unprintable name": batch(device="a\nb"),
}


@pytest.mark.parametrize("message", BAD_BATCHES.values(), ids=BAD_BATCHES)
def test_a_bad_batch_is_refused(message):
    with pytest.raises(ProtocolError):
        BatchDecoder("north").decode(message)


def test_a_batch_of_empty_lists_is_refused_before_it_is_unpacked():
    plain = b"\xdd" + (2_000_000).to_bytes(4) + b"\x90" * 2_000_000
    with pytest.raises(ProtocolError, match="lists and maps"):
        BatchDecoder("north").decode(messages.Compressor().compress(plain))


def test_a_heartbeat_with_every_field_is_taken_for_one():
    pulse = Pulse(NOW, "ntp", 1, NOW, 1, 1, 1, {"intake": "down"}, 1, 1, NOW, True, True, 1, 1, NOW)
    assert BatchDecoder("north").decode(BatchEncoder("north").encode_pulse(pulse)) == pulse
