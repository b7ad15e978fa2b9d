"""Vendors' codecs in the real engine."""

import hashlib
import json
import os
import struct
import threading
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.inline import NOW, InlineGateway, message
from tests.support.processes import waystation
from waystation.config.gateway import read_profile
from waystation.config.table import ConfigError, Table
from waystation.profile import Frame


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("codecs")


@pytest.fixture(scope="module")
def load(folder):
    def load(source, **options):
        (folder / "vendor.js").write_text(source)
        table = Table({"profile": "vendor.js", **options}, "devices.a", folder)
        profile = read_profile(table, None)
        table.finish()
        return profile

    return load


def uplink(body):
    return f"function decodeUplink(input) {{ {body} }}"


def decode(profile, payload=b"\1\2", port=5):
    return profile.decode(Frame(payload, "lorawan", port, NOW))


def values(profile, *frame):
    decoded = decode(profile, *frame)
    assert not decoded.problems
    (reading,) = decoded.readings
    return reading.values


UPLINK = "(input) => ({data: {first: input.bytes[0], port: input.fPort}})"


@pytest.mark.parametrize(
    "source",
    [
        f"const decodeUplink = {UPLINK}; function Decoder() {{ return {{old: 1}} }}",
        f"exports.decodeUplink = {UPLINK}",
        f"module.exports = {{decodeUplink: {UPLINK}}}",
        f"var driver = {{decodeUplink: {UPLINK}}}",
        f"exports.driver = {{read: {UPLINK}, decodeUplink(input) {{ return this.read(input) }} }}",
        f"\ufeff'use strict'; let frame, Buffer, exports, console, decodeUplink = {UPLINK} // é",
        "function Decoder(bytes, port) { return {first: bytes[0], port} }",
        "function Decode(port, bytes, variables) { return {first: bytes[0], port, ...variables} }",
        uplink("return {first: input.bytes[0], port: input.fPort}"),
    ],
)
def test_every_form_of_entry_point_is_found(load, source):
    assert values(load(source)) == {"first": 1, "port": 5}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("input.bytes.map(byte => 'x' + byte).join('')", "x1x2"),
        ("(undeclared = 7, console.log('hello'), undeclared)", 7),
        ("input.variables.depth", "30"),
        ("input.recvTime instanceof Date && input.recvTime.getTime()", NOW),
        ("[Date.now(), +new Date()]", [NOW, NOW]),
        ("[1n << 40n, 1n << 60n]", [2**40, str(2**60)]),
        ("new Uint8Array(input.bytes)", [1, 2]),
        ("'a\\ud800\\0'", "a\ufffd\0"),
        ("Buffer.concat([Buffer.from('6869', 'hex'), Buffer.alloc(1, 33)]).toString()", "hi!"),
        ("require('buffer').Buffer.from('é').toString('base64')", "w6k="),
        ("Buffer.isBuffer(Buffer.from('AQI=', 'base64').slice(1))", True),
        ("new TextDecoder().decode(new Uint8Array([195, 169, 255]))", "é\ufffd"),
        ("[typeof std, typeof os, typeof fetch, typeof process]", ["undefined"] * 4),
    ],
)
def test_the_host_has_what_codecs_use(load, expression, expected):
    profile = load(uplink(f"return {{data: {{v: {expression}}}}}"), variables={"depth": "30"})
    assert values(profile) == {"v": expected}


def test_a_codec_may_declare_its_own_buffer(load):
    body = uplink("return {data: new Buffer(3)}")
    for own in ("function Buffer(n) { this.n = n }", "var Buffer = function (n) { this.n = n };"):
        assert values(load(own + body)) == {"n": 3}


@given(st.binary(min_size=7, max_size=20))
def test_buffer_reads_what_struct_does(load, payload):
    reads = "b.readInt8(0), b.readUInt16LE(1), b.slice(2).readInt32BE(1), b.readIntLE(1, 5)"
    profile = load(uplink(f"b = Buffer.from(input.bytes); return {{data: [{reads}]}}"))
    assert values(profile, payload)["data"] == [
        *struct.unpack_from("<bH", payload),
        *struct.unpack_from(">i", payload, 3),
        int.from_bytes(payload[1:6], "little", signed=True),
    ]


def test_times_are_utc_in_any_zone(tmp_path):
    codec = tmp_path / "clock.js"
    body = """
        const noon = new Date(2026, 6, 2, 12), late = new Date(noon);
        late.setHours(23);
        const texts = ["2026-07-02T12:00:00", "2026-07-02 12:00", "Jul 2, 2026 12:00:00",
                       "2026-07-02T14:00:00.000+02:00", "2026-07-02T12:00:00Z", String(noon)];
        return {data: {noon, late, parsed: texts.map(text => +new Date(text)),
                       parts: [late.getDate(), late.getHours(), late.getTimezoneOffset()],
                       local: late.toLocaleString(), day: Date.parse("2026/07/02")}};
    """
    codec.write_text(uplink(body))
    done = waystation("decode", codec, "00", "--json", env=os.environ | {"TZ": "EAT-3"})
    noon = datetime(2026, 7, 2, 12, tzinfo=UTC).timestamp() * 1000
    assert json.loads(done.stdout)["readings"][0]["values"] == {
        "noon": "2026-07-02T12:00:00.000Z",
        "late": "2026-07-02T23:00:00.000Z",
        "parsed": [noon] * 6,
        "parts": [2, 23, 0],
        "local": "7/2/2026, 11:00:00 PM",
        "day": noon - 12 * 3600_000,
    }


def test_nothing_is_kept_between_frames(load):
    body = """
        Array.prototype.seen = ([].seen || 0) + 1;
        input.variables.n += "+";
        return {data: {calls: ++calls, seen: [].seen, n: input.variables.n, dice: Math.random()}};
    """
    profile = load("var calls = 0;" + uplink(body), variables={"n": "a"})
    first = values(profile)
    assert (first["calls"], first["seen"], first["n"]) == (1, 1, "a+")
    assert values(profile) == first


@pytest.mark.parametrize(
    ("body", "readings", "problem", "note"),
    [
        ("return {data: {a: 1, b: NaN}, errors: [], warnings: ['low']}", [{"a": 1}], None, "low"),
        ("return {data: {a: 1}, errors: ['bad length']}", [], "says: bad length", None),
        ("return {errors: new Error('no')}", [], "says: no", None),
        ("return {warnings: ['unknown port']}", [], None, "unknown port"),
        ("return {data: {}}", [], None, "no values"),
        ("", [], "no data", None),
        ("input.absent.x", [], "TypeError", None),
        ("throw ''", [], "failed", None),
        ("throw {toString() { for (;;); }}", [], "ran for over", None),
        ("a = {}; a.a = a; return {data: a}", [], "circular", None),
        ("a = []; for (n = 0; n < 1200; n++) a = [a]; return {data: a}", [], "the codec", None),
        ("return {data: {a: 'x'.repeat(2e6)}}", [], "over 1 MiB", None),
        ("require('fs')", [], "no module fs", None),
        ("throw 'port 12 at -23.98712 in 0a1b2c3d, 0a ff 2c'", [], "port 12 at -# in #, #", None),
    ],
)
def test_what_a_codec_returns(load, body, readings, problem, note):
    decoded = decode(load(uplink(body)))
    assert [reading.values for reading in decoded.readings] == readings
    for remarks, expected in ((decoded.problems, problem), (decoded.notes, note)):
        assert [expected in remark for remark in remarks] == ([True] if expected else [])


def test_an_empty_or_port_0_payload_makes_no_reading(load):
    profile = load(uplink("return {data: {temperature: 0}}"))
    for decoded in (decode(profile, b""), decode(profile, port=0)):
        assert decoded.notes and not decoded.readings and not decoded.problems


@pytest.mark.parametrize(
    ("runaway", "limit", "problem"),
    [
        ("for (;;) try { for (;;); } catch {}", "100ms", "ran for over 100 ms"),
        ("/(a+)+$/.test('a'.repeat(60) + 'b')", "100ms", "ran for over 100 ms"),
        ("(function f() { f() })()", "100ms", "stack size"),
        ("for (a = []; ; ) a.push(new Uint8Array(1e5))", "1s", "32 MiB"),
        ("for (a = []; ; ) a.push({a: [1]})", "1s", "32 MiB"),
    ],
)
def test_a_runaway_costs_its_own_frame(load, runaway, limit, problem):
    source = uplink(f"if (input.fPort == 9) {runaway}; return {{data: {{ok: 1}}}}")
    profile = load(source, time_limit=limit)
    assert problem in decode(profile, port=9).problems[0]
    assert values(profile) == {"ok": 1}


def test_a_built_in_that_cannot_be_interrupted_costs_its_own_frame(load):
    body = "if (input.fPort == 9) for (new Array(1e8).join(''); ; ); return {data: {ok: 2}}"
    profile = load(uplink(body), time_limit="10ms")
    assert not decode(profile, port=9).readings
    assert values(profile) == {"ok": 2}


def test_a_device_that_always_overruns_is_passed_over_but_not_its_neighbour(load):
    source = uplink("while (input.fPort == 9); return {data: {ok: 3}}")
    looping, neighbour = load(source), load(source)
    # Without the limits these would take 100 s.
    problems = [decode(looping, port=9).problems[0] for _ in range(1000)]
    assert 1 <= problems.count("the codec ran for over 100 ms") < 100
    assert sum("was not run" in problem for problem in problems) > 100
    assert values(neighbour) == {"ok": 3}


def test_other_threads_do_not_use_up_the_time_limit(load):
    source = uplink("for (n = 0; n < 1e5; n++); return {data: {n}}")
    profile, done = load(source, time_limit="30ms"), threading.Event()

    def burn():
        while not done.is_set():
            hashlib.pbkdf2_hmac("sha256", b"", b"", 100_000)  # outside the interpreter's lock

    threads = [threading.Thread(target=burn) for _ in range(12)]
    for thread in threads:
        thread.start()
    try:
        assert [values(profile) for _ in range(10)] == [{"n": 100_000}] * 10
    finally:
        done.set()
        for thread in threads:
            thread.join()


@pytest.mark.parametrize(
    ("source", "options", "key", "text"),
    [
        ("\n\nfunction decodeUplink( {", {}, "profile", "at line 3"),
        ("\nrequire('crypto')", {}, "profile", "one file, at line 2"),
        ("function encodeDownlink() {}", {}, "profile", "no function decodeUplink"),
        ("for (;;);", {}, "profile", "while loading"),
        ("\0\1PK", {}, "profile", "not UTF-8"),
        (uplink(""), {"variables": {"depth": 30}}, "variables.depth", "in quotes"),
        (uplink(""), {"sample_frame": "xy"}, "sample_frame", "not hex"),
    ],
)
def test_a_fault_is_found_with_the_config(load, source, options, key, text):
    with pytest.raises(ConfigError) as caught:
        load(source, **options)
    assert str(caught.value).startswith(f"devices.a.{key}: ")
    assert text in str(caught.value)


def test_a_sample_is_the_configured_frame(load):
    profile = load(f"decodeUplink = {UPLINK}", sample_frame="2a", default_port=7)
    for path in ("lorawan", "satellite"):
        (reading,) = profile.decode(profile.sample(path, NOW)).readings
        assert reading.values == {"first": 42, "port": 7}


def test_devices_share_a_file_but_not_their_variables_and_a_mended_file_is_read(tmp_path):
    codec = tmp_path / "vendor.js"
    codec.write_text(uplink("return {data: input.variables}"))
    devices = "".join(
        f'[devices.d{n}]\nprofile = "vendor.js"\nvariables = {{ n = "{n}" }}\n' for n in range(300)
    )
    with InlineGateway(tmp_path, devices) as gateway:
        gateway.take(message(b"\1", "d7"), message(b"\1", "d299"))
        codec.write_text(uplink("return {data: {latitude: 1.5, longitude: 2}}"))
        gateway.restart()
        gateway.take(message(b"\1", "d7"), at=NOW + 1)
        found = [(each["device"], each["type"], each["values"]) for each in gateway.records()]
    assert sorted(found, key=str) == [
        ("d299", "measurement", {"n": "299"}),
        ("d7", "measurement", {"n": "7"}),
        ("d7", "position", {"lat": 1.5, "lon": 2}),
    ]


def test_text_in_place_of_a_result_is_the_codecs_complaint(load):
    decoded = decode(load(uplink("return 'bad length'")))
    assert (decoded.readings, decoded.problems) == ([], ["the codec says: bad length"])


def test_a_list_is_the_same_with_or_without_the_envelope(load):
    for result in ("[{a: 1}]", "{data: [{a: 1}]}"):
        assert values(load(uplink(f"return {result}"))) == {"data": [{"a": 1}]}
