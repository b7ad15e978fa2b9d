"""The satellite message's format."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.inline import NOW
from waystation.merging import agree
from waystation.model import TIME_SOURCES, UNSYNCED_CLOCK, Delivery, Device, Record
from waystation.times import DAY, HOUR, SECOND
from waystation.upstreams.iridium.filling import Filler
from waystation.wire import bits, sketches
from waystation.wire.sealing import Seal
from waystation.wire.sketches import GRADES, UnusableError

KEY = "k" * 32
ROOM = 340 - Seal("ridge-1", KEY).overhead
DEVICES = {n: Device(n, random.Random(n).randbytes(5).hex(), f"collar-{n}") for n in range(255)}


def position(device, time, delay, lat, lon):
    arrival = Delivery("lorawan", "lora", time + delay)
    values = {"lat": lat, "lon": lon, "alt": 300.5}
    return Record(device, "position", time, 0, time, "true", time, values, [arrival])


def herd(seed, collars, span, delay, degrees, step=1):
    """Positions of collars in turn, at random times and places."""
    rng = random.Random(seed)
    return [
        position(
            n % collars,
            NOW - rng.randrange(span // step) * step,
            rng.randrange(delay),
            -24 + rng.random() * degrees,
            31 + rng.random() * degrees,
        )
        for n in range(255)
    ]


@pytest.mark.parametrize(
    ("shape", "least"),
    [
        ((1, DAY, 5 * SECOND, 0.02, SECOND), 50),
        ((10, 6 * HOUR, 5 * SECOND, 0.2, SECOND), 35),
        ((255, 7 * DAY, 12 * HOUR, 0.5), 20),
        ((255, 60 * DAY, DAY, 3), 20),
        ((255, 365 * DAY, 7 * DAY, 5), 18),
    ],
)
def test_how_many_positions_fit_one_encrypted_message(shape, least):
    for seed in range(10):
        records = herd(seed, *shape)
        filling = Filler(DEVICES, ROOM).fill(records)
        assert len(filling.records) >= least
        assert filling.records == records[: len(filling.records)]
        assert len(Seal("ridge-1", KEY).close(filling.body)) <= 340


def test_detail_is_given_up_only_to_reach_twenty():
    def places(records):
        body = Filler(DEVICES, ROOM).fill(records).body
        return sketches.decode(body, "sat", NOW).records[0].precision["lat"]

    far_flung = herd(0, 255, 365 * DAY, 7 * DAY, 5)
    assert (places(far_flung), places(far_flung[:15])) == (4, 5)


@given(st.lists(st.integers(-(2**61), 2**61) | st.integers(-3, 3), max_size=40))
def test_any_column_reads_back(values):
    reader = bits.BitReader(bits.to_bytes(bits.column(values) + "101"))
    assert (reader.column(len(values)), reader.fixed(3)) == (values, 5)


moments = st.integers(0, 4 * 10**12)
scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text(max_size=9)


@st.composite
def records(draw):
    kind, key = draw(st.sampled_from(["position", "event"])), draw(moments)
    values = {"lat": draw(st.floats(-90, 90)), "lon": draw(st.floats(-180, 180))}
    precision = draw(st.none() | st.fixed_dictionaries({"lat": st.integers(-1, 9)}))
    return Record(
        draw(st.integers(0, 5)),
        kind,
        key,
        draw(st.just(0) | st.integers(0, 2**60 - 1)),
        draw(st.just(key) | moments),
        draw(st.sampled_from(TIME_SOURCES)),
        draw(st.none() | st.just(key) | moments),
        values if kind == "position" else values | {"event": draw(scalars)},
        [Delivery("mqtt", "sensors", draw(moments))],
        draw(st.sampled_from([0, UNSYNCED_CLOCK])),
        precision=precision,
    )


@given(st.lists(records(), min_size=1, max_size=6), st.sampled_from(GRADES))
def test_keys_and_times_are_exact_and_the_rest_is_as_exact_as_it_says(sent, grade):
    found = sketches.decode(sketches.encode(sent, DEVICES, grade), "sat", NOW)
    sent.sort(key=lambda record: (record.type == "event", record.key_time))
    for ours, theirs in zip(sent, found.records, strict=True):
        assert found.uids[theirs.device] == DEVICES[ours.device].uid
        for name in ("type", "key_time", "fingerprint", "time", "time_source", "device_time"):
            assert getattr(theirs, name) == getattr(ours, name)
        assert (theirs.flags, theirs.revision) == (ours.flags, 0)
        assert 0 <= ours.ingested_at - theirs.ingested_at < grade.ingestion_unit
        assert agree(ours, theirs) and theirs.values.keys() == ours.values.keys()
        if ours.type == "event":
            assert (theirs.values, theirs.precision) == (ours.values, ours.precision)
        else:
            declared = (ours.precision or {}).get("lat", 9)
            assert theirs.precision == {"lat": min(declared, grade.places), "lon": grade.places}


def test_a_garbled_body_gives_records_or_a_reason():
    rng, outcomes = random.Random(1), set()
    sent = herd(0, 3, DAY, HOUR, 1)[:6]
    sent[:3] = [replace(each, type="event") for each in sent[:3]]
    body = sketches.encode(sent, DEVICES, GRADES[0])
    for _ in range(3000):
        garbled = bytearray(body[: rng.choice([999, rng.randrange(1, len(body))])])
        garbled[rng.randrange(len(garbled))] = rng.randrange(256)
        try:
            outcomes.add(type(sketches.decode(bytes(garbled), "sat", NOW)))
        except UnusableError:
            outcomes.add(UnusableError)
    assert outcomes == {sketches.Sketches, UnusableError}


@pytest.mark.parametrize("key", [KEY, None])
def test_only_an_unchanged_message_of_the_same_gateway_and_key_opens(key):
    seal, body = Seal("ridge-1", key), b"where the rhinos are"
    sealed = seal.close(body)
    assert seal.open(sealed) == body and sealed[0] != 0x52
    assert (body in sealed) == (key is None)
    changed = [sealed[:n] + bytes([byte ^ 1]) + sealed[n + 1 :] for n, byte in enumerate(sealed)]
    cut = [sealed[:n] for n in range(len(sealed))]
    others = [
        Seal("ridge-2", key),
        Seal("ridge-1", "x" * 32),
        Seal("ridge-1", None if key else KEY),
    ]
    for wrong in (*changed, *cut, *(other.close(body) for other in others)):
        with pytest.raises(UnusableError):
            seal.open(wrong)
