"""NMEA from bytes to positions: the framer and the profile together."""

import io
import re
from datetime import datetime

import pynmea2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import vectors
from tests.support.inline import NOW
from tests.support.vectors import needs_vectors
from waystation.config.table import Table
from waystation.firmware_profiles.nmea import profile, sentences
from waystation.profile import Frame
from waystation.times import DAY, format_time, from_datetime
from waystation.transports.framing.nmea import NmeaFramer
from waystation.transports.logfile import rawlog

LOGS = vectors.ROOT / "serial/nmea"
NAMES = [path.stem for path in sorted(LOGS.glob("*.nmea"))] or ["absent"]
NMEA = profile.build(Table({}))
PLACE = "2330.00,S,03115.00,E"


def line(body):
    return f"${body}*{pynmea2.NMEASentence.checksum(body):02X}\r\n".encode()


def rmc(clock, date, status="A"):
    return line(f"GPRMC,{clock},{status},{PLACE},,,{date},,")


def gga(clock):
    return line(f"GPGGA,{clock},{PLACE},1,08,1.0,300.0,M,,M,,")


def split(data, size, live=False):
    framer = NmeaFramer(live)
    fed = [piece for at in range(0, len(data), size) for piece in framer.feed(data[at : at + size])]
    return fed + framer.flush()


def readings(pieces, path="file", at=NOW, nmea=NMEA):
    frames = [Frame(piece.payload, path, None, at) for piece in pieces if piece.is_frame]
    return [reading for frame in frames for reading in nmea.decode(frame).readings]


def times(pieces, **options):
    return [format_time(reading.true_time) for reading in readings(pieces, **options)]


@needs_vectors
@pytest.mark.parametrize("name", NAMES)
def test_a_receivers_log_gives_each_valid_instant_once(name):
    data = (LOGS / f"{name}.nmea").read_bytes()
    assert split(data, len(data)) == split(data, 1)
    instants = {}
    for each in vectors.load(f"serial/nmea/{name}.expected.json")["sentences"]:
        if each.get("fix"):
            instants[each["time"]] = each | instants.get(each["time"], {})
    found = readings(split(data, len(data)))
    assert [format_time(reading.true_time)[11:-1] for reading in found] == list(instants)
    for reading, expected in zip(found, instants.values(), strict=True):
        knots = expected.get("knots")
        wanted = {key: expected.get(key) for key in ("lat", "lon", "course", "hdop")} | {
            "alt": expected.get("alt_m"),
            "satellites": expected.get("sats"),
            "fix_quality": expected.get("quality"),
            "speed": knots and round(knots * 1852 / 3600, 3),
        }
        wanted = {key: value for key, value in wanted.items() if value is not None}
        assert reading.values == pytest.approx(wanted, abs=1e-7)
        if date := expected.get("date"):
            assert format_time(reading.time)[:10] == date
        if "2019" in name:
            assert format_time(reading.true_time)[:10] == "2019-04-07"
        else:
            assert reading.true_time == reading.time


@needs_vectors
def test_an_imported_log_has_the_right_dates_across_midnight(site):
    gateway = site.gateway('[devices.truck]\nprofile = "nmea"\n', trust="auto")
    for new in (4, 0):
        (counts,) = gateway.ask("import", LOGS / "midnight-constructed.nmea", "--device", "truck")
        assert (counts["found"], counts["new"], counts["damaged"]) == (4, new, 0)
    records = gateway.records("--all")
    assert {(record["time_source"], record["revision"]) for record in records} == {("true", 1)}
    assert [record["time"][:19] for record in records] == [
        "2026-12-31T23:59:58",
        "2026-12-31T23:59:59",
        "2027-01-01T00:00:00",
        "2027-01-01T00:00:01",
    ]


def test_a_gga_borrows_a_date_across_midnight_but_not_across_a_pause():
    data = gga("235958") + rmc("235959", "300626") + gga("000000") + gga("030000")
    *dated, undated = readings(split(data, 99))
    assert [format_time(reading.true_time)[5:19] for reading in dated] == [
        "06-30T23:59:58",
        "06-30T23:59:59",
        "07-01T00:00:00",
    ]
    assert undated.true_time is None and "date" in undated.bad_time


def test_a_quiet_line_ends_the_instant_and_later_the_lent_date():
    framer, pieces = NmeaFramer(live=True), []
    for sentence, silences in (
        (rmc("120000", "010726"), 1),
        (gga("120001"), 2),
        (gga("120002"), 1),
    ):
        assert framer.feed(sentence) == []
        for _ in range(silences):
            assert framer.patience
            pieces += framer.idle()
    assert framer.patience is None
    assert [time and time[11:19] for time in times(pieces)] == ["12:00:00", "12:00:01", None]


@pytest.mark.parametrize(
    ("stated", "path", "arrival", "options", "expected"),
    [
        ("161106", "serial", "2026-07-02", {}, "2026-07-02"),
        ("161106", "serial", "1970-01-01", {}, "2026-07-02"),
        ("020726", "serial", "1970-01-01", {}, "2026-07-02"),
        ("161106", "serial", "2026-05-01", {}, "2026-07-02"),
        ("161106", "file", "2026-09-01", {}, "2026-07-02"),
        ("161106", "file", "2026-05-01", {}, "2006-11-16"),
        ("311214", "file", "2026-07-02", {}, "2014-12-31"),
        ("161106", "file", "2030-01-01", {"earliest_year": 2020}, "2026-07-02"),
        ("161106", "file", "2026-09-01", {"earliest_year": 2000}, "2006-11-16"),
    ],
)
def test_the_week_roll_over(stated, path, arrival, options, expected):
    at, nmea = (
        from_datetime(datetime.fromisoformat(f"{arrival}T13:00Z")),
        profile.build(Table(options)),
    )
    (time,) = times(split(rmc("120000", stated), 99), path=path, at=at, nmea=nmea)
    assert time[:10] == expected


def test_sentences_that_make_no_reading_are_counted_and_not_kept():
    sky = line("GPGSV,1,1,01,17,72,207,32") + b"$PMTK001,604,3\r\n"
    data = b"".join(rmc(f"12{n // 60:02}{n % 60:02}", "", "V") + sky for n in range(3600))
    kept = [arrival for _, arrival in rawlog.read(io.BytesIO(data), "name:truck", NMEA)]
    assert len(kept) == 5 and all(arrival.note for arrival in kept)
    assert sum(int(arrival.note.split()[0]) for arrival in kept[3:]) == 3 * 3600 - 3


@given(st.integers(0, 3000 * DAY // 1000))
def test_another_library_reads_our_samples_alike(seconds):
    frame = NMEA.sample("serial", NOW + 1000 * seconds)
    theirs = pynmea2.parse(frame.payload.decode().split()[0], check=True)
    (ours,) = NMEA.decode(frame).readings
    assert ours.true_time == from_datetime(theirs.datetime) == frame.received_at
    assert ours.values["lat"] == pytest.approx(theirs.latitude)


@given(st.booleans(), st.integers(1, 12), st.text("0123456789.-+eEnaNSW_ ", max_size=12))
def test_no_field_under_a_good_checksum_gives_an_impossible_fix(is_rmc, place, text):
    fields = (rmc("120000", "010726") if is_rmc else gga("120000")).decode()[1:-5].split(",")
    fields[place : place + 1] = [text]
    decoded = NMEA.decode(Frame(line(",".join(fields)), "serial", None, NOW))
    assert decoded.readings or decoded.problems or decoded.notes
    for reading in decoded.readings:
        assert abs(reading.values["lat"]) <= 90 and abs(reading.values["lon"]) <= 180


@needs_vectors
@pytest.mark.parametrize("name", NAMES)
def test_checksums_are_judged_as_the_vectors_say(name):
    good = bad = 0
    for text in re.findall(rb"\$[^$*\r\n]*\*[0-9A-Fa-f]{2}", (LOGS / f"{name}.nmea").read_bytes()):
        try:
            sentences.parse(text)
            good += 1
        except ValueError:
            bad += 1
    expected = vectors.load(f"serial/nmea/{name}.expected.json")
    assert (good, bad) == (expected["good_checksums"], expected["bad_checksums"])
