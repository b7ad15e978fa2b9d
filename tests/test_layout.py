"""Frames described in a TOML file."""

import struct
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.inline import NOW, InlineGateway, message
from tests.support.processes import waystation
from waystation.config.gateway import read_profile
from waystation.config.table import ConfigError, Table
from waystation.model import PATHS
from waystation.profile import Frame
from waystation.times import HOUR, MINUTE

FOLDER = Path(__file__).parent.parent / "firmware_profiles" / "layout"
PROBE = f'[devices.probe]\nprofile = "{FOLDER}/probe.toml"\nfirmware = "2.4"\n'
HEAD = "[messages.a]\n"
FIELD = 'fields.n = { at = 0, type = "uint8" }\n'
SOIL = struct.pack(">BIhHB", 0x12, NOW // 1000 - 60, 2170, 334, 161)
FIX = struct.Struct(">BIiiB")


def probe():
    return read_profile(Table({"profile": "probe.toml", "firmware": "2.4"}, "", FOLDER), None)


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "own.toml").write_text(text)
        return read_profile(Table({"profile": "own.toml", **options}, "devices.a", tmp_path), None)

    return load


@pytest.fixture
def gateway(tmp_path):
    with InlineGateway(tmp_path, PROBE) as gateway:
        yield gateway


def test_the_guide_shows_the_file_that_is_tested():
    assert (FOLDER / "probe.toml").read_text() in (FOLDER / "README.md").read_text()


def test_one_reading_by_two_paths_is_one_record(gateway):
    gateway.take(message(SOIL, path="lorawan", port=1), message(SOIL, path="satellite"))
    (record,) = gateway.records()
    assert record["values"] == {"temperature": 21.7, "moisture": 33.4, "battery": 3.61}
    assert (record["time"], len(record["deliveries"])) == ("2026-07-02T13:45:40.000Z", 2)


def test_a_counter_identifies_a_repeat_within_its_window(gateway):
    def new(count, at):
        return gateway.take(message(struct.pack(">BHbB", 0x10, count, 4, 9)), at=at).new

    arrivals = [(1, NOW), (1, NOW + 30 * MINUTE), (2, NOW + 31 * MINUTE), (1, NOW + 3 * HOUR)]
    assert [new(*each) for each in arrivals] == [1, 0, 1, 1]


def test_a_clock_that_was_never_set_is_no_date_in_2000(gateway):
    gateway.take(*[message(FIX.pack(0x20, 600, 10**7, 10**7, 5)) for _ in range(2)])
    (record,) = gateway.records()
    assert record["flags"] == ["bad_ts"]


def test_a_place_out_of_range_is_no_position(gateway):
    gateway.take(message(FIX.pack(0x20, 8 * 10**8, 91 * 10**7, 10**7, 5)))
    assert gateway.values() == [{"satellites": 5}]
    assert "out of range" in gateway.problems()[0]


def test_a_short_form_agrees_with_the_long_one(tmp_path):
    time = 'time = { at = 0, type = "uint32", unit = "s" }\n'
    (tmp_path / "own.toml").write_text(
        f'[messages.a]\nport = 1\n{time}fields.t = {{ at = 4, type = "int8" }}\n'
        f'[messages.b]\nport = 2\n{time}fields.t = {{ at = 4, type = "int16", scale = 0.01 }}\n'
    )
    short, long = struct.pack(">Ib", NOW // 1000, 21), struct.pack(">Ih", NOW // 1000, 2127)
    with InlineGateway(tmp_path, '[devices.probe]\nprofile = "own.toml"\n') as gateway:
        gateway.take(message(short, port=1), message(long, port=2))
        assert [record["values"] for record in gateway.records()] == [{"t": 21.27}]


@pytest.mark.parametrize("frame", [SOIL, FIX.pack(0x20, 8 * 10**8, 1, 1, 5)])
def test_a_short_frame_is_a_problem_and_never_zeros(frame):
    for length in range(1, len(frame)):
        decoded = probe().decode(Frame(frame[:length], "lorawan", 1))
        assert decoded.problems and not decoded.readings


@given(st.sampled_from(b"\x10\x12\x20\x30\x77"), st.binary(max_size=16), st.sampled_from([0, 10]))
def test_any_frame_gives_a_reading_or_a_reason(first, rest, port):
    decoded = probe().decode(Frame(bytes([first]) + rest, "lorawan", port))
    assert decoded.readings or decoded.problems or decoded.notes


def test_messages_are_chosen_by_port_and_length(load):
    text = f"{HEAD}port = [1, 2]\nlength = 1\n{FIELD}[messages.b]\nport = 2\nlength = 2\n"
    text += 'fields.m = { at = 0, type = "uint16" }'
    profile = load('order = "little"\n' + text)
    assert profile.decode(Frame(b"\1", "lorawan", 2)).readings[0].values == {"n": 1}
    assert profile.decode(Frame(b"\1\0", "lorawan", 2)).readings[0].values == {"m": 1}
    assert "length 2" in profile.decode(Frame(b"\1\0", "lorawan", 1)).problems[0]
    assert "port 3" in profile.decode(Frame(b"\1", "lorawan", 3)).notes[0]
    assert "default_port" in profile.decode(Frame(b"\1", "serial")).problems[0]
    assert load(text, default_port=1).decode(Frame(b"\1", "serial")).readings


def test_a_time_may_be_absent_or_no_date(load):
    time = 'time = { at = 1, type = "uint64", unit = "min", invalid = 0 }\n'
    profile = load(HEAD + time + FIELD)
    stated = [
        profile.decode(Frame(struct.pack(">BQ", 1, count), "serial")).readings[0]
        for count in (29_000_000, 0, 2**63)
    ]
    assert [(each.time, bool(each.bad_time)) for each in stated] == [
        (29_000_000 * MINUTE, False),
        (None, False),
        (None, True),
    ]


def test_two_events_in_one_second_are_two(load):
    profile = load(HEAD + 'type = "event"\n' + FIELD)
    one, other = (profile.decode(Frame(each, "serial")).readings[0] for each in (b"\1", b"\2"))
    assert one.type == "event" and one.fingerprint != other.fingerprint


@pytest.mark.parametrize("path", PATHS)
def test_a_sample_decodes_to_its_time(path):
    decoded = probe().decode(probe().sample(path, NOW))
    assert [(each.time, len(each.values)) for each in decoded.readings] == [(NOW, 3)]


TIME = 'time = { at = 0, type = "uint32"'
FAULTS = [
    ("", "messages", "[messages.NAME]"),
    ("[message.a]", "message", "Did you mean messages?"),
    ("order = little", "not valid TOML", "quotes"),
    (HEAD, "messages.a.fields", "Add it"),
    (HEAD + FIELD + "prot = 2", "messages.a.prot", "Did you mean port?"),
    (HEAD + FIELD + "tmie = {}", "messages.a.tmie", "Did you mean time?"),
    (HEAD + 'fields.n = { type = "uint8" }', "messages.a.fields.n.at", "Add it"),
    (HEAD + 'fields.n = { at = 0, type = "uint8", scael = 2 }', "n.scael", "Did you mean scale?"),
    (HEAD + 'fields.lat = { at = 0, type = "text", length = 2 }', "lat.type", "number type"),
    (HEAD + FIELD + "id = 1", "messages.a.id", "above the first message"),
    ('id = { at = 0, type = "uint8" }\n' + HEAD + FIELD + "id = 256", "messages.a.id", "0 to 255"),
    ('id = { at = 0, type = "float32" }\n' + HEAD + FIELD, "id.type", "integer type"),
    (HEAD + FIELD + 'type = "position"', "messages.a.type", "lat and lon"),
    (HEAD + FIELD + TIME + " }", "messages.a.time.unit", 'unit = "s"'),
    (HEAD + FIELD + TIME + ', unit = "s", epoch = 2000-01-01T00:00:00 }', "time.epoch", "00Z"),
    (HEAD + FIELD + TIME + ', unit = "s" }\nlength = 3', "messages.a.length", "4 bytes"),
    (HEAD + FIELD + 'firmware.from = "2.x"', "firmware.from", "numbers and dots"),
    (HEAD + FIELD + 'firmware = { from = "2.0", below = "2" }', "firmware.below", "higher"),
    (HEAD + FIELD + "[messages.b]\nport = 2\n" + FIELD, "messages.b", "Tell them apart"),
]


@pytest.mark.parametrize(("text", "key", "fix"), FAULTS)
def test_a_fault_names_the_file_the_key_and_the_fix(load, text, key, fix):
    with pytest.raises(ConfigError) as caught:
        load(text)
    for part in ("devices.a.profile: ", "own.toml", f"{key}: ", fix):
        assert part in str(caught.value)


@pytest.mark.parametrize(("options", "fix"), [({}, "Add it"), ({"firmware": "1.9"}, "no message")])
def test_a_layout_by_firmware_needs_the_devices(load, options, fix):
    with pytest.raises(ConfigError, match=f"devices.a.firmware: .*{fix}"):
        load(HEAD + FIELD + 'firmware.from = "1.10"', **options)


def test_the_decode_command_tries_a_layout():
    done = waystation("decode", FOLDER / "probe.toml", SOIL.hex(), "--set", 'firmware = "2.4"')
    assert done.returncode == 0 and "21.7" in done.stdout
