import json
import random
from base64 import b64decode
from collections import Counter
from importlib.resources import files
from math import inf, nan
from struct import pack

import pytest

from tests.support import vectors
from tests.support.collar import full_fix, log_frame, log_lines, message, short_fix, status, stored
from tests.support.collar_vectors import check_frame, decode_arguments
from tests.support.vectors import needs_vectors
from waystation.config.table import ConfigError, Table
from waystation.firmware_profiles.opencollar.profile import build
from waystation.model import PATHS, Twin, digest
from waystation.profile import RECEIVED, Frame

T = 1_780_000_000
MS = T * 1000
LAT, LON = -2.5, 34.75
PLACE = digest(-25_000_000, 347_500_000)
COMPANY_ID = 0x0A61
KEY = bytes.fromhex("f1e2d3c4b5a69788796a5b4c3d2e1f90")
PIN = bytes([9, 7, 5, 3])

PROFILE = build(Table({}))


def decode(payload, path, port):
    return PROFILE.decode(Frame(payload, path, port))


def uplink(port, payload):
    return decode(payload, "lorawan", port)


def notification(port, payload):
    return decode(bytes([port]) + payload, "ble", None)


def log(*records):
    return decode(log_frame(*records), "file", None)


def only(decoded):
    assert decoded.problems == []
    (reading,) = decoded.readings
    return reading


def plain(decoded):
    readings = [{"type": r.type, "time": r.time, "values": r.values} for r in decoded.readings]
    data = {"readings": readings, "facts": decoded.facts, "problems": decoded.problems}
    return json.loads(json.dumps(data, allow_nan=False))


def windows(decoded):
    return [(twin.within, twin.within_form) for r in decoded.readings for twin in r.twins]


def cardiac_entry(time, size):
    return (pack("<I", time) + pack(">5B3H", 90, 4, 15, 33, 21, 2200, 980, 900))[:size]


def text(words, sequence, retry):
    return message(0x90, bytes([len(words)]) + words + bytes([sequence, retry]))


# The vendor's decoder


@needs_vectors
@pytest.mark.parametrize(
    ("name", "count"), [("frames.jsonl", 89), ("multipath/deliveries.jsonl", 29)]
)
def test_frames_agree_with_the_vendors_decoder(name, count):
    frames = vectors.load(f"opencollar/{name}")
    assert len(frames) == count
    for vector in frames:
        try:
            check_frame(vector, plain(decode(*decode_arguments(vector))))
        except AssertionError as error:
            error.add_note(f"in vector {vector.get('id') or vector['seq']}")
            raise


@needs_vectors
def test_the_comparison_notices_any_wrong_number():
    for vector in vectors.load("opencollar/frames.jsonl"):
        decoded = plain(decode(*decode_arguments(vector)))
        for reading in decoded["readings"]:
            for name, value in reading["values"].items():
                if type(value) in (int, float):
                    reading["values"][name] = value + 1
                    with pytest.raises(AssertionError):
                        check_frame(vector, decoded)
                    reading["values"][name] = value


@needs_vectors
def test_each_multipath_delivery_gives_a_reading_for_each_true_record():
    truth = vectors.load("opencollar/multipath/expected.json")["records"]
    kinds = {record["id"]: record["type"] for record in truth}
    for delivery in vectors.load("opencollar/multipath/deliveries.jsonl"):
        readings = decode(*decode_arguments(delivery)).readings
        found = [r.values.get("event", r.type).replace("state", "status") for r in readings]
        assert found == [kinds[name] for name in delivery["records"] if name], delivery["seq"]


@needs_vectors
def test_raw_logs_hold_the_expected_records():
    for name, expected in vectors.load("opencollar/rawlog/expected.json").items():
        lines = (vectors.ROOT / "opencollar/rawlog" / name).read_text().splitlines()
        no_frames = expected.get("blank_lines", []) + expected.get("unreadable_lines", [])
        frames = {
            number: decode(b64decode(line), "file", None)
            for number, line in enumerate(lines, 1)
            if number not in no_frames
        }
        streams = [frame.facts[-1] for frame in frames.values()]
        store_times = [time // 1000 for stream in streams for time in stream["store_times"]]
        readings = [reading for frame in frames.values() for reading in frame.readings]
        fixes = [reading for reading in readings if reading.type == "position"]
        counted = {
            "frames": len(frames),
            "records": sum(stream["records"] for stream in streams),
            "records_per_port": Counter(str(port) for s in streams for port in s["ports"]),
            "port2_with_fix": sum(fix.true_time is not None for fix in fixes),
            "port2_without_fix": sum(r.values.get("event") == "failed_fix" for r in readings),
            "distinct_fixes": len({fix.time for fix in fixes}),
            "earliest_store_time": min(store_times),
            "latest_store_time": max(store_times),
        }
        assert counted == {key: expected[key] for key in counted}, name
        damaged = [number for number, frame in frames.items() if frame.problems]
        assert damaged == expected.get("truncated_lines", []), name


# Framing


@pytest.mark.parametrize("path", ["ble", "file", "serial", "mqtt"])
def test_these_paths_put_the_port_first(path):
    assert only(decode(b"\x0d" + short_fix(T, LAT, LON), path, None)).values["lat"] == LAT
    assert decode(b"", path, None).problems == ["the frame is empty"]


@pytest.mark.parametrize(
    ("payload", "path", "port"),
    [
        (b"\x01\x02", "lorawan", 0),
        (b"\x01\x02", "lorawan", 199),
        (b"\x01\x02", "lorawan", 23),
        (b"", "lorawan", None),
        (b"", "satellite", None),
        (bytes(14), "ble", 0x004C),
        (short_fix(0, LAT, LON), "lorawan", 13),
        (short_fix(T, 0, 0), "lorawan", 13),
        (full_fix(T, 0, 0), "lorawan", 2),
        (stored(29, message(4, status()[1:] + bytes(8)), T), "satellite", None),
    ],
)
def test_sound_frames_with_nothing_to_record_give_a_note(payload, path, port):
    decoded = decode(payload, path, port)
    assert (decoded.readings, decoded.problems, len(decoded.notes)) == ([], [], 1)


@pytest.mark.parametrize(
    ("port", "payload", "cause"),
    [
        (None, status(), "no FPort"),
        (4, b"\xf4", "before its length"),
        (4, status()[:-1], "cut short, at 13 of 14"),
        (13, status(), "id F4"),
        (13, message(0x93, bytes(18)), "18 data bytes, not 14"),
        (13, short_fix(T, 91.2345678, LON), "out of range"),
        (7, message(0xF9, b""), "no whole list"),
        (11, message(0xFA, bytes(8)), "no whole list"),
        (15, message(0xFC, bytes(14)), "cardiac entries"),
        (20, message(0x99, b"\x03" + bytes(4)), "state 3"),
        (21, b"\x9a\x0a" + bytes(8), "neither air sensor"),
        (28, message(0x90, b"\x09hi\x01\x01"), "length of the text"),
        (30, b"", "empty"),
        (30, b"\xd7\x04\x01", "cut short"),
    ],
)
def test_a_malformed_message_names_its_cause(port, payload, cause):
    decoded = uplink(port, payload)
    (problem,) = decoded.problems
    assert cause in problem
    assert "2345678" not in problem
    assert (decoded.readings, decoded.facts) == ([], [])


def test_bytes_after_a_message_do_not_change_its_identity():
    padded = uplink(4, status() + b"\0\0")
    assert only(padded) == only(uplink(4, status()))
    assert padded.notes == ["port 4: 2 bytes follow the message"]


def test_a_bad_record_leaves_its_neighbours_alone():
    decoded = log(
        stored(4, status(), T), stored(13, short_fix(T, 95, LON), T), stored(4, status(), T + 3600)
    )
    assert [reading.time for reading in decoded.readings] == [MS, MS + 3_600_000]
    assert decoded.problems == ["port 13: the coordinates are out of range"]


def test_a_stream_ends_at_an_impossible_port():
    decoded = log(stored(4, status(), T), stored(33, status(), T), stored(4, status(), T + 60))
    assert len(decoded.readings) == 1
    assert decoded.problems == [
        "record 2 does not start with a port number: 42 of 63 bytes are unread"
    ]


@pytest.mark.parametrize(
    ("port", "payload", "readings"),
    [
        (21, b"\x9a\x16" + pack("<5f", 1, 2, 3, 4, 5), 1),
        (21, message(0x9A, pack("<5f", 1, 2, 3, 4, 5)), 1),
        (21, b"\x9a\x02", 0),
        (15, b"\xfc\x1c" + cardiac_entry(T, 13) + cardiac_entry(T + 60, 13), 2),
    ],
)
def test_a_length_that_counts_the_header_does_not_derail_a_stream(port, payload, readings):
    decoded = log(stored(port, payload, T), stored(4, status(), T + 1))
    assert decoded.problems == []
    assert [r.type for r in decoded.readings] == ["measurement"] * readings + ["state"]


@pytest.mark.parametrize("prefix", [b"", b"\x61\x0a"])
def test_an_advertisement_is_a_status_without_a_twin(prefix):
    data = b"\x61\x0a" + status()[4:]  # a status may itself begin like the company id
    advertised = only(decode(prefix + data, "ble", COMPANY_ID))
    sent = only(uplink(4, message(0xF4, data)))
    assert (advertised.values, advertised.fingerprint) == (sent.values, sent.fingerprint)
    assert (advertised.time, advertised.twins) == (None, ())


@pytest.mark.parametrize("size", [0, 13, 16])
def test_an_advertisement_of_another_size_is_a_problem(size):
    decoded = decode(bytes(size), "ble", COMPANY_ID)
    assert (decoded.readings, len(decoded.problems)) == ([], 1)


# Positions


def test_every_form_of_a_fix_has_one_key_and_values_that_agree():
    full = only(uplink(2, full_fix(T, LAT, LON)))
    short = only(uplink(13, short_fix(T, LAT, LON)))
    last = only(uplink(31, message(0xFE, pack("<iiiI", 347_500_000, -25_000_000, 300_000, T))))
    assert (full.time, full.true_time, full.fingerprint) == (MS, MS, 0)
    for form in (short, last):
        assert (form.time, form.true_time, form.fingerprint) == (MS, None, 0)
        assert form.values.items() <= full.values.items()


def test_position_twins_cover_each_clock():
    def twins(decoded):
        assert set(windows(decoded)) == {(20_000, 0)}
        return [(twin.signature - PLACE, twin.form, twin.time) for twin in only(decoded).twins]

    full, short = full_fix(T, LAT, LON), short_fix(T, LAT, LON)
    assert twins(uplink(2, full)) == [(0, 1, MS), (2, 1, RECEIVED)]
    assert twins(notification(2, full)) == [(0, 1, MS)]
    assert twins(uplink(29, stored(2, full, T + 500))) == [(0, 1, MS), (1, 1, MS + 500_000)]
    assert twins(uplink(13, short)) == [(0, 0, MS), (1, 0, MS), (2, 0, RECEIVED)]
    for late in (
        uplink(16, b"\x95" + short[1:]),
        uplink(29, stored(13, short, T + 7)),
        notification(13, short),
    ):
        assert twins(late) == [(0, 0, MS), (1, 0, MS)]


def test_a_failed_attempt_is_the_same_event_on_every_path():
    attempt = full_fix(T, LAT, LON, success=False)
    live = only(uplink(2, attempt))
    assert live == only(log(stored(2, attempt, T + 9)))
    assert (live.type, live.time, live.true_time, live.twins) == ("event", MS, None, ())
    assert not {"lat", "lon"} & live.values.keys()


def test_a_failed_attempt_without_a_time_takes_its_store_time():
    assert only(log(stored(2, full_fix(0, 0, 0, success=False), T))).time == MS


def test_a_fix_time_before_2000_is_not_vouched_for():
    reading = only(uplink(2, full_fix(86_400, LAT, LON)))
    assert (reading.time, reading.true_time) == (86_400_000, None)


def test_an_impossible_course_is_dropped_and_the_fix_kept():
    decoded = uplink(2, full_fix(T, LAT, LON, course=400, speed=3))
    assert decoded.problems == ["port 2: the course is out of range"]
    assert decoded.readings[0].values["speed"] == 3
    assert "course" not in decoded.readings[0].values


# Messages with no time of their own


def test_live_and_stored_copies_are_twins():
    signature = digest(4, status()[2:])
    live, logged = only(uplink(4, status())), only(log(stored(4, status(), T)))
    assert (live.time, logged.time) == (None, MS)
    assert live.fingerprint == logged.fingerprint == signature
    assert live.twins == (Twin(signature, 0, RECEIVED, 60_000, -1),)
    assert logged.twins == (Twin(signature, 1, MS, 60_000, 5000),)


@pytest.mark.parametrize(
    ("interval", "within", "within_form"), [("1m", 29_999, 5000), ("4s", 1999, 1999)]
)
def test_a_short_report_interval_narrows_the_windows(interval, within, within_form):
    profile = build(Table({"report_interval": interval}))
    assert windows(profile.decode(Frame(status(), "lorawan", 4))) == [(within, -1)]
    logged = profile.decode(Frame(stored(4, status(), T), "satellite", None))
    assert windows(logged) == [(within, within_form)]


def test_a_report_interval_that_no_device_has_is_refused():
    with pytest.raises(ConfigError, match="report_interval"):
        build(Table({"report_interval": "10ms"}))


def test_close_repeats_in_one_stream_stay_apart():
    repeats = [stored(4, status(), T + offset) for offset in (42, 0, 2, 3600, 3600)]
    decoded = log(*repeats, stored(4, status(battery_mv=3000), T + 1))
    usual = (60_000, 5000)
    assert windows(decoded) == [(19_999, 5000), (999, 999), (999, 999), usual, usual, usual]


def test_text_retries_have_one_identity():
    first, again = uplink(28, text(b"hi", 7, 1)), uplink(28, text(b"hi", 7, 2))
    assert only(first) == only(again)
    assert only(first).id_window == 3_600_000
    assert again.facts == [{"port": 28, "retry": 2}]
    assert only(first).message_id != only(uplink(28, text(b"hi", 8, 1))).message_id


def test_stored_text_retries_are_twins():
    decoded = log(stored(28, text(b"hi", 7, 1), T), stored(28, text(b"hi", 7, 2), T + 60))
    first, again = (reading.twins[0] for reading in decoded.readings)
    assert first.signature == again.signature == only(uplink(28, text(b"hi", 7, 3))).fingerprint
    assert again.time - first.time <= first.within_form


def test_text_that_is_not_utf8_keeps_its_bytes():
    values = only(uplink(28, text(b"a\xff\0", 1, 1))).values
    assert (values["text"], values["hex"]) == ("a\ufffd\ufffd", "61ff00")


def test_log_status_is_a_reading_unless_it_answers_a_request():
    report = message(0x94, pack("<BI", 12, 345))
    values = {"log_used": 12, "log_records": 345}
    assert only(uplink(14, report)).values == only(log(stored(14, report, T))).values == values
    answer = notification(14, report)
    assert (answer.readings, answer.facts) == ([], [{"port": 14, **values}])


def test_command_zero_is_a_boot_only_in_a_log():
    marker = message(0xF3, b"\x00\x03")
    boot = only(log(stored(31, marker, T)))
    assert (boot.time, boot.values) == (MS, {"event": "boot", "reset_cause": "pin+watchdog"})
    assert notification(31, marker).readings == []


# Entries and sensors


def test_a_scan_entry_is_the_same_in_a_shortened_list():
    entries = [pack("<3sBBI", b"\x01\x02\x03", signal, 1, T) for signal in (60, 50)]
    logged = log(stored(6, message(0xF7, b"\x02" + b"".join(entries)), T + 30)).readings
    assert only(uplink(6, message(0xF7, b"\x09" + entries[0]))) == logged[0]
    assert logged[0].fingerprint != logged[1].fingerprint  # two access points of one maker


def test_entries_beyond_the_count_are_ignored():
    scan = message(0xFA, pack("<IB", T, 1) + b"\x01\x02\x03\x40" + bytes(4))
    assert only(uplink(11, scan)).values["address"] == "03:02:01"


@pytest.mark.parametrize("size", [13, 15])
def test_195_cardiac_bytes_are_split_by_their_times(size):
    times = [T + 180 * number for number in range(195 // size)]
    decoded = uplink(15, message(0xFC, b"".join(cardiac_entry(time, size) for time in times)))
    assert [reading.time // 1000 for reading in decoded.readings] == times


def test_air_values_that_are_no_numbers_are_dropped():
    decoded = uplink(21, b"\x9a\x16" + pack("<5f", nan, 21.5, inf, 40, 1000))
    expected = {"air_temperature": 21.5, "air_humidity": 40, "gas_resistance": 1000}
    assert (decoded.readings[0].values, len(decoded.problems)) == (expected, 2)


# Settings and values

OLD_SETTINGS = [
    b"\x03\x04" + pack("<I", 900),
    b"\x10\x10" + KEY,
    b"\x21\x08Tembo\0\0\0",
    b"\x2a\x04" + PIN,
    b"\x44\x10" + KEY,
    b"\x99\x10" + KEY,
]
NEW_SETTINGS = [
    b"\x02\x01\x04" + pack("<I", 900),
    b"\x05\x04\x10" + KEY,
    b"\x02\x06\x08Tembo\0\0\0",
    b"\x02\x07\x04" + PIN,
    b"\x05\x0e\x10" + KEY,
    b"\x05\x99\x10" + KEY,
]


@pytest.mark.parametrize("settings", [OLD_SETTINGS, NEW_SETTINGS])
def test_settings_are_read_in_either_layout(settings):
    decoded = notification(3, b"".join(settings))
    items = decoded.facts[0]["items"]
    assert decoded.secret
    assert [(item.get("name"), item.get("value"), "hex" in item) for item in items] == [
        ("status_interval", 900, True),
        ("app_key", None, False),
        ("name", "Tembo", True),
        ("pin", None, False),
        ("lp0_app_key", None, False),
        (None, None, False),
    ]
    assert [notification(3, one).facts[0]["items"][0] for one in settings] == items


@pytest.mark.parametrize("settings", [OLD_SETTINGS, NEW_SETTINGS])
def test_no_cut_or_stored_list_shows_part_of_a_secret(settings):
    pieces = [s[at : at + 3].hex() for s in (KEY, PIN) for at in range(len(s) - 2)]
    pieces += [str(int.from_bytes(KEY[at : at + 4], "little")) for at in range(len(KEY) - 3)]
    for first in range(len(settings)):
        payload = b"".join(settings[first:])
        for end in range(1, len(payload) + 1):
            for decoded in (notification(3, payload[:end]), log(stored(3, payload, T)[:end])):
                assert decoded.secret
                assert not any(piece in repr(decoded) for piece in pieces)


def test_a_list_that_fits_both_layouts_is_not_shown():
    decoded = notification(3, b"\x02\x04" + pack("<I", 3))
    assert (decoded.facts, decoded.problems, len(decoded.notes)) == ([], [], 1)


def test_a_command_is_secret_because_it_may_hold_the_pin():
    assert notification(32, b"\xc2\x10" + PIN + bytes(12)).secret


@pytest.mark.parametrize("address", [b"\xda", b"\xa0\x0a"])
@pytest.mark.parametrize(("parts", "value"), [((0, -2500), -0.25), ((-3, 5000), -3.5)])
def test_a_decimal_value_is_negative_if_either_part_is(address, parts, value):
    (item,) = notification(30, address + b"\x04" + pack("<hh", *parts)).facts[0]["items"]
    assert (item["name"], item["value"]) == ("temperature", value)


# Properties


def example_frames():
    lines = files("waystation.firmware_profiles.opencollar").joinpath("examples.jsonl").read_text()
    examples = map(json.loads, lines.splitlines())
    return [(bytes.fromhex(each["hex"]), each["path"], each["port"]) for each in examples]


def assert_well_formed(decoded):
    assert decoded.readings or decoded.facts or decoded.notes or decoded.problems
    plain(decoded)  # refuses NaN and anything else that is not JSON
    for reading in decoded.readings:
        assert reading.values
        assert None not in reading.values.values()
        assert ("lat" in reading.values) == (reading.type == "position")
        assert (reading.fingerprint == 0) == (reading.type == "position")
        assert ("event" in reading.values) == (reading.type == "event")


def test_random_bytes_give_a_well_formed_result():
    rng = random.Random(1)
    for _ in range(5000):
        port = rng.choice([None, COMPANY_ID, rng.randrange(35)])
        assert_well_formed(decode(rng.randbytes(rng.randrange(60)), rng.choice(PATHS), port))


def test_any_data_under_a_sound_header_gives_a_well_formed_result():
    rng = random.Random(2)
    for payload, path, port in example_frames():
        if path == "lorawan":
            for size in range(256):
                assert_well_formed(uplink(port, message(payload[0], rng.randbytes(size))))


def test_cut_and_mutated_frames_give_a_well_formed_result():
    rng = random.Random(3)
    for payload, path, port in example_frames():
        for at in range(len(payload)):
            assert_well_formed(decode(payload[:at], path, port))
            for byte in (0, 255, *rng.randbytes(4)):
                mutated = payload[:at] + bytes([byte]) + payload[at + 1 :]
                assert_well_formed(decode(mutated, path, port))


def random_log(rng, count):
    """Stored records, each with the time and some of the values that went into it."""
    for number in range(count):
        time = T + 600 * number
        lat, lon = rng.randint(-(9 * 10**8), 9 * 10**8), rng.randint(-(18 * 10**8), 18 * 10**8)
        fix = {"lat": lat / 1e7, "lon": lon / 1e7, "accuracy": rng.randrange(65536)}
        millivolts = rng.randrange(2500, 5060, 10)
        yield rng.choice(
            [
                (stored(2, full_fix(time, **fix), time + 3), time, fix),
                (stored(13, short_fix(time, **fix), time + 5), time, fix),
                (stored(4, status(millivolts), time), time, {"battery": millivolts / 1000}),
            ]
        )


def test_a_log_survives_the_round_trip():
    truth = list(random_log(random.Random(4), 1000))
    frames = [decode(b64decode(line), "file", None) for line in log_lines(r for r, _, _ in truth)]
    readings = [reading for frame in frames for reading in frame.readings]
    assert not any(frame.problems for frame in frames)
    for reading, (_, time, values) in zip(readings, truth, strict=True):
        assert reading.time == time * 1000
        assert values.items() <= reading.values.items()


def test_a_stream_cut_anywhere_keeps_exactly_its_whole_records():
    records = [record for record, _, _ in random_log(random.Random(5), 10)]
    stream = b"".join(records)
    whole = decode(stream, "satellite", None).readings
    ends = [len(b"".join(records[:count])) for count in range(1, len(records) + 1)]
    for cut in range(1, len(stream)):
        decoded = decode(stream[:cut], "satellite", None)
        assert decoded.readings == whole[: sum(end <= cut for end in ends)]
        assert bool(decoded.problems) == (cut not in ends)
