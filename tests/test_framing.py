"""The framers, against vectors and independent encoders."""

import io
import random
import re

import pytest
import sliplib
from cobs import cobs
from hypothesis import given
from hypothesis import strategies as st

from tests.support import vectors
from tests.support.vectors import needs_vectors
from waystation.config.table import ConfigError, Table
from waystation.firmware_profiles.cayenne_lpp import profile as cayenne
from waystation.transports.framing import Piece, read_framing
from waystation.transports.framing.crc import CRCS
from waystation.transports.framing.lines import LineSplitter
from waystation.transports.logfile import rawlog

CHECKED = [
    {"framing": "slip", "crc": "crc16-xmodem"},
    {"framing": "cobs", "crc": "crc32"},
    {"framing": "length", "crc": "crc16-modbus", "sync": "aa55", "length_bytes": 2},
    {"framing": "length", "crc": "crc32"},
]
ALL = [*CHECKED, *({"framing": name} for name in ("line", "slip", "cobs", "length", "nmea"))]
payloads = st.lists(st.binary(min_size=1, max_size=200), max_size=5)


def framer(**options):
    return read_framing(Table(options), "line", binary=True)()


def pieces(options, data, size=None):
    fresh, size = framer(**options), size or len(data) or 1
    fed = [piece for at in range(0, len(data), size) for piece in fresh.feed(data[at : at + size])]
    return fed + fresh.flush()


def frames(options, data):
    return [piece.payload for piece in pieces(options, data) if piece.is_frame]


@needs_vectors
@pytest.mark.parametrize("name", ["slip", "cobs"])
def test_the_vectors_decode(name):
    cases = [case for case in vectors.load("serial/framing.json") if case[name]]
    stream = bytes.fromhex("".join(case[name] for case in cases))
    expected = [Piece(bytes.fromhex(case["payload"])) for case in cases if case["payload"]]
    assert pieces({"framing": name}, stream) == pieces({"framing": name}, stream, 1) == expected


@given(st.lists(st.sampled_from([b"\0", b"\xc0", b"\xdb", b"\xdc", b"x" * 127]), min_size=1))
def test_other_libraries_agree_in_both_directions(parts):
    payload = b"".join(parts)[:4096]
    assert frames({"framing": "cobs"}, cobs.encode(payload) + b"\0") == [payload]
    assert cobs.decode(framer(framing="cobs").encode(payload).strip(b"\0")) == payload
    assert frames({"framing": "slip"}, sliplib.encode(payload) + b"\xc0") == [payload]
    assert sliplib.decode(framer(framing="slip").encode(payload).strip(b"\xc0")) == payload


def test_each_crc_gives_its_catalogued_check_value():
    assert {name: crc.of(b"123456789").hex() for name, crc in CRCS.items()} == {
        "crc16-modbus": "374b",
        "crc16-ccitt-false": "29b1",
        "crc16-xmodem": "31c3",
        "crc32": "2639f4cb",
    }


def test_a_header_is_laid_out_as_its_options_say():
    options = {"framing": "length", "sync": "b5 62", "length_bytes": 2, "length_order": "little"}
    options |= {"length_extra": 2, "crc": "crc16-xmodem", "crc_from": "payload"}
    wire = b"\xb5\x62\x0b\x00123456789"
    assert frames(options, wire + b"\x31\xc3") == [b"123456789"]
    assert frames(options | {"crc_order": "little"}, wire + b"\xc3\x31") == [b"123456789"]


@pytest.mark.parametrize("options", ALL, ids=str)
@given(payloads, st.lists(st.binary(max_size=30), min_size=5, max_size=5))
def test_a_noisy_stream_is_the_same_whole_or_byte_by_byte(options, sent, noises):
    encode = framer(**options).encode
    data = b"".join(noise + encode(each) for each, noise in zip(sent, noises, strict=False))
    assert pieces(options, data) == pieces(options, data, 1)


@pytest.mark.parametrize("options", CHECKED, ids=str)
def test_noise_and_cut_frames_cost_only_themselves(options):
    rng, encode = random.Random(3), framer(**options).encode
    sent = [rng.randbytes(rng.randint(1, 200)) for _ in range(100)]
    data = b"".join(
        rng.randbytes(rng.randint(0, 40)) + encode(rng.randbytes(20))[:12] + encode(payload)
        for payload in sent
    )
    assert frames(options, data) == sent


@pytest.mark.parametrize("options", ALL, ids=str)
def test_an_endless_frame_is_bounded_and_the_next_one_is_read(options):
    if options == {"framing": "length"}:
        options = options | {"max_frame": 100}  # or the noise is a row of frames
    found = pieces(options, b"x" * (1_100_000 if options["framing"] == "line" else 9000))
    assert found and all(piece.problem and len(piece.payload) <= 9000 for piece in found)
    if options["framing"] not in ("line", "nmea"):
        assert frames(options, b"x" * 9000 + framer(**options).encode(b"ok")) == [b"ok"]


def test_a_false_header_holds_frames_up_only_until_the_line_is_quiet():
    waiting = framer(**CHECKED[2])
    assert waiting.feed(b"\xaa\x55\x0f\xff" + waiting.encode(b"ok")) == []
    assert waiting.patience is not None
    assert [(piece.payload, piece.is_frame) for piece in waiting.idle()] == [
        (b"\xaa\x55\x0f\xff", False),
        (b"ok", True),
    ]
    assert waiting.patience is None


def test_with_a_bare_length_a_cut_frame_is_not_searched_for_frames():
    assert frames({"framing": "length"}, b"\x02ok\x09\x01a\x01b") == [b"ok"]


@given(st.lists(st.sampled_from([b"\r", b"\n", b"a", b"bc"])), st.integers(1, 5))
def test_lines_are_the_same_however_the_bytes_are_cut(parts, size):
    data, splitter = b"".join(parts), LineSplitter()
    lines = [
        line for at in range(0, len(data), size) for line in splitter.feed(data[at : at + size])
    ]
    assert [*lines, splitter.take_partial()] == re.split(rb"\r\n|\r|\n", data)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"framing": "slp"}, "Did you mean slip"),
        ({"crc": "crc32"}, "crc: means nothing to the line framing"),
        ({"framing": "cobs", "spelling": "hex"}, 'framing = "line"'),
        ({"framing": "cobs", "sync": "aa"}, 'framing = "length"'),
        ({"framing": "length", "sync": "0xAA"}, "sync: is not hex"),
        ({"framing": "slip", "crc_order": "big"}, "needs a CRC"),
    ],
)
def test_a_mistake_is_named(options, fault):
    with pytest.raises(ConfigError, match=fault):
        framer(**options)


def test_boot_messages_and_cut_hex_are_no_frames():
    assert frames({}, b"Booting\nready\n00d9\n0d9\nANk=\n") == [b"\x00\xd9"]


def test_base64_that_looks_like_hex_is_still_base64():
    options = {"spelling": "base64"}
    assert frames(options, b"AAAA\nANk=\nANkAA\n") == [b"\0\0\0", b"\x00\xd9"]
    assert framer(**options).encode(b"\x00\xd9") == b"ANk=\n"


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (b"Sensor\n00d9\n0d9\n00da\n00db\n", [b"\x00\xd9", b"\x00\xda", b"\x00\xdb"]),
        (b"Logger 4\nsite: north\n00d9\n", [b"\x00\xd9"]),
        (b"AAAA\nANkB\nANoB\n", [b"\0\0\0", b"\x00\xd9\x01", b"\x00\xda\x01"]),
    ],
)
def test_a_file_has_one_spelling(log, expected):
    arrivals = rawlog.read(io.BytesIO(log), "name:a", cayenne.build(Table({})))
    assert [each.payload for _, each in arrivals if not each.problem] == expected
