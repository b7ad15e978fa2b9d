"""Logger CSV: the importer and the profile together."""

import csv
import io
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.processes import waystation
from waystation.config.table import ConfigError, Table
from waystation.errors import UserError
from waystation.firmware_profiles.csv.profile import build
from waystation.importing import read_log
from waystation.profile import Frame

AT = 1_782_972_000_000  # 2026-07-02T06:00:00Z
HEADER = "Timestamp,Air Temp,Door"
ROWS = ["2026-07-02 09:00:00,21.5,open", "2026-07-02 09:10:00,-1.25,shut"]
CLEAN = "\n".join([HEADER, *ROWS, ""])
READINGS = [
    (AT, {"air_temp": 21.5, "door": "open"}),
    (AT + 600_000, {"air_temp": -1.25, "door": "shut"}),
]


class Trickle(io.BytesIO):
    def read(self, _):
        return super().read(1)


def take(content, opener=io.BytesIO, **options):
    """The readings' times and values, and each problem with its line."""
    profile = build(Table({"ts_zone": "Africa/Nairobi"} | options))
    file = opener(content if isinstance(content, bytes) else content.encode())
    file.name = "log.csv"
    readings, problems = [], []
    for line, arrival in read_log(file, "name:logger", profile):
        if arrival.problem:
            problems.append((line, arrival.problem))
        elif not arrival.note:
            decoded = profile.decode(Frame(arrival.payload, "file"))
            readings += [(each.time, each.values) for each in decoded.readings]
            problems += [(line, each) for each in decoded.problems]
    return readings, problems


SPELLINGS = {
    "clean": CLEAN,
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n") + "\x1a",
    "old Mac, no last line end": CLEAN.replace("\n", "\r").rstrip(),
    "semicolons and decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "quoted": "\n".join('"' + line.replace(",", '", "') + '"' for line in CLEAN.splitlines()),
    "headings": CLEAN.replace(HEADER, 'TIME STAMP,"air\ntemp ", DOOR'),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title rows": "North mast\nDate:,2 July 2026\nTime,12:00\nDate,unknown\n\n" + CLEAN,
    "TOA5": '"TOA5","mast","CR1000","1234"\n' + CLEAN.replace("\n", '\n"TS","C",""\n,Avg,Smp\n', 1),
    "a restart with other columns": (
        f"{HEADER}\n{ROWS[0]}\nDoor;Time;Air Temp\nshut;2026-07-02 09:10;-1,25"
    ),
    "date and time columns": CLEAN.replace("Timestamp", "Date,Time").replace("-02 ", "-02,"),
    "odd digits": CLEAN.replace("-1.25", "\u22121.25").replace("21.5", "\uff12\uff11\uff0e\uff15"),
}


@pytest.mark.parametrize("opener", [io.BytesIO, Trickle])
@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_a_file_reads_the_same_however_it_was_saved(text, opener):
    assert take(text, opener) == (READINGS, [])


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("2026/07/02 9:00", {}),
        ("2026-07-02T06:00:00.000Z", {"date_order": "mdy"}),
        ("2026-07-02 01:30:00 -04:30", {}),
        ("2 Jul 2026 09:00", {"date_order": "mdy"}),
        ('"July 2, 2026 9:00 AM"', {}),
        ("7/1/26 11:00:00 PM GMT-7", {"date_order": "mdy"}),
        ("02.07.2026 12:00 am", {"date_order": "dmy", "ts_zone": "Etc/GMT+6"}),
        ("2026-07-01 24:00:00", {"ts_zone": "Etc/GMT+6"}),
        ("2026 183 0900", {"ts_format": "%Y %j %H%M"}),
        ("46205.375", {"ts_unit": "spreadsheet"}),
        ("1782972000000", {}),
    ],
)
def test_spellings_of_a_time(cell, options):
    assert take(f"time,a\n{cell},1", **options) == ([(AT, {"a": 1})], [])


@pytest.mark.parametrize(
    ("cell", "options", "fix"),
    [
        ("01/02/2026 09:00", {}, 'set date_order = "dmy" or "mdy"'),
        ("13/07/26 09:00", {}, 'set date_order = "dmy" or "ymd"'),
        ("07/13/2026 09:00", {"date_order": "dmy"}, "date_order"),
        ("2026-07-02", {}, "ts_column"),
        ("2026-02-30 09:00", {}, "not a time that exists"),
        ("2026-07-02 24:01", {}, "not a time that exists"),
        ("2026-10-25T02:30:00", {"ts_zone": "Europe/Berlin"}, "daylight saving"),
        ("2026-07-02 09:00 CEST", {}, "ts_format"),
        ("20260702090000", {}, "ts_format"),
        ("2026-07-02 09:00", {"ts_format": "%Y%m%d"}, "ts_format"),
        ("46205.375", {}, 'ts_unit = "spreadsheet"'),
    ],
)
def test_a_doubtful_time_is_named_and_not_guessed(cell, options, fix):
    readings, [(line, problem)] = take(f"time,a\n{cell},1", **options)
    assert (readings, line) == ([(None, {"a": 1})], 2)
    assert cell in problem and fix in problem


@pytest.mark.parametrize(
    ("row", "options", "a"),
    [
        (",1.234,7", {}, 1.234),
        (',"1,234.5",7', {}, 1234.5),
        (',"1,234",7.5', {}, "ambiguous"),
        (',"1,234",7', {"decimal": "."}, 1234),
        (";1.234;7", {}, "ambiguous"),
        (";1.234;7,5", {}, "ambiguous"),
        (";1.234;7.5", {}, 1.234),
        (";1,234;7,5", {}, 1.234),
        (";0,234;7", {}, 0.234),
        (";1.234;7", {"decimal": ","}, 1234),
        (";1\u00a0234,5;7", {}, 1234.5),
        (";1.5;7", {"decimal": ","}, "decimal"),
        (",192.168.100.200,7", {}, "ambiguous"),
        (",#DIV/0!,7", {}, "no plain number"),
        (",(3),7", {}, "no plain number"),
        (",-9999.0,7", {"missing": ["-9999"]}, None),
        (",err,7", {"missing": "ERR"}, None),
    ],
)
def test_numbers(row, options, a):
    [(_, values)], problems = take(f"{row[0].join(['time', 'a', 'b'])}\n{AT}{row}", **options)
    assert values["b"] in (7, 7.5)
    if isinstance(a, str):
        [(_, problem)] = problems
        assert "a" not in values and a in problem and row[1:4].strip('"') in problem
    else:
        assert (values.get("a"), problems) == (a, [])


@pytest.mark.parametrize(
    ("heading", "clock"),
    [("Time (UTC)", "06:00"), ('"Date Time, GMT-03:30"', "02:30"), ("Time (UTC + 3)", "09:00")],
)
def test_a_zone_in_the_heading_counts_only_if_it_is_understood_whole(heading, clock):
    text = f"{heading},1234567890 level\n2026-07-02 {clock},1"
    assert take(text) == ([(AT, {"1234567890_level": 1})], [])


def test_a_map_names_columns_and_leaves_out_the_rest():
    columns = {"AIR_TEMP": "temperature", "T+10": "up", "T-10": "down", "tag": "tag", "Wnid": "w"}
    text = f"time,AirTemp,T-10,T+10,Tag,Record\n{AT},20,1,2,007,5"
    [(_, values)], [(_, problem)] = take(text, columns=columns, text_columns="Tag")
    assert values == {"temperature": 20, "up": 2, "down": 1, "tag": "007"}
    assert "'Wnid'" in problem


def test_equal_and_empty_headings_lose_no_cell():
    [(_, values)], _ = take(f"#,time,Temp,temp\n1,{AT},20,21")
    assert values == {"column_1": 1, "temp": 20, "temp_2": 21}


def test_no_problem_quotes_a_position():
    _, problems = take(f"time;lat;lon\n{AT};-23.987;31.551\n{AT};-23.9871;231.5512")
    assert len(problems) == 3
    assert not any("23.9" in text or "31.5" in text for _, text in problems)


@pytest.mark.parametrize(
    "damage",
    [
        b'"2026-07-02 09:0',
        b"2026-07-02 09:05:00,2",
        b"2026-07-02 09:05:00,21,5,open",
        b"2026-07-02 09:05:00,\xff\xfe,open",
        b"2026-07-02 09:05:00,1," + b"x" * 200_000,
    ],
    ids=["open quote", "cut", "shifted", "noise", "oversized"],
)
def test_a_damaged_row_costs_only_itself(damage):
    quoted = ROWS[1].replace("shut", '"shut"')
    readings, problems = take(f"{HEADER}\n{ROWS[0]}\n".encode() + damage + f"\n{quoted}".encode())
    assert (readings, [line for line, _ in problems]) == (READINGS, [3])


def test_short_rows_can_be_allowed():
    assert take(f"time,a,b\n{AT},1", short_rows=True) == ([(AT, {"a": 1})], [])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_stated(encoding):
    content = f"time,Temp °C\n{AT},20".encode(encoding)
    with pytest.raises(UserError, match="set encoding"):
        take(content)
    assert take(content, Trickle, encoding=encoding) == ([(AT, {"temp_c": 20})], [])


def test_a_file_with_no_known_time_column_is_refused():
    text = CLEAN.replace("Timestamp", "Logged at")
    with pytest.raises(UserError, match="set ts_column"):
        take(text)
    assert take(text, ts_column="logged at") == (READINGS, [])


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "hex"},
        {"ts_format": "DD/MM/YYYY"},
        {"ts_format": "%d/%m %H:%M"},
        {"ts_format": "%Y-%m-%d %H:%M %Z"},
        {"columns": {"a": "x", "b": "x"}},
        {"missing": [-9999]},
    ],
)
def test_a_faulty_option_is_named(options):
    with pytest.raises(ConfigError, match=f"^{next(iter(options))}"):
        build(Table(options))


def test_the_sample_fits_the_options():
    options = {"ts_column": ["D", "T"], "ts_format": "%d.%m.%Y %H", "columns": {"a, b": "x"}}
    profile = build(Table(options))
    (reading,) = profile.decode(profile.sample("file", AT)).readings
    assert (reading.time, list(reading.values)) == (AT, ["x"])


@given(
    st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False), st.text('ab",;\n ', max_size=8)
        ),
        max_size=6,
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_is_read_back(rows, separator, quoting):
    text, start = io.StringIO(), datetime.fromtimestamp(AT / 1000, UTC)
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerow(["time", "x", "remark"])
    writer.writerows([start + timedelta(seconds=n), x, f"<{s}>"] for n, (x, s) in enumerate(rows))
    expected = [(AT + n * 1000, {"x": x, "remark": f"<{s}>"}) for n, (x, s) in enumerate(rows)]
    assert take(text.getvalue(), decimal=".") == (expected, [])


@given(
    st.lists(st.text('0129-+.,;:/ "ezT\n\0²٣', max_size=24) | st.text(max_size=8), max_size=5),
    st.sampled_from(["ms", "spreadsheet"]),
)
def test_noise_is_never_fatal_and_the_next_row_is_read(noise, unit):
    text = "\n".join([HEADER, *(f"{cell},{cell},a" for cell in noise), ROWS[0]])
    assert take(text, ts_unit=unit)[0][-1] == READINGS[0]


@pytest.mark.parametrize(
    ("cell", "option"),
    [
        ("2026-07-02 09:00:00", 'ts_zone = "Africa/Nairobi"'),
        ("1782972000", 'ts_unit = "s"'),
        ("1782972000000000000", 'ts_unit = "ns"'),
    ],
)
def test_a_time_is_bad_until_its_unit_or_zone_is_set_and_then_exact(site, cell, option):
    device, log = '[devices.mast]\nprofile = "csv"\n', site.folder / "log.csv"
    gateway = site.gateway(device)
    for title in ("", "A later download\n"):
        log.write_text(f"{title}time,AirT,Record\n{cell},21.5,1\n")
        (counts,) = gateway.ask("import", log, "--device", "mast")
    (bad,) = gateway.records("--all")
    assert bad["flags"] == ["bad_ts"] and option.split()[0] in bad["reason"]
    assert bad["time"] is None or bad["time"] < "2000"
    assert counts["problems"] == [{"line": 3, "problem": bad["reason"]}]

    log.unlink()
    gateway = site.gateway(f'{device}{option}\ncolumns = {{ AirT = "temperature" }}')
    gateway.ask("redecode")
    (good,) = gateway.records("--all")
    assert (good["time"], good["valid"]) == ("2026-07-02T06:00:00.000Z", True)
    assert good["values"] == {"temperature": 21.5}


def test_import_refuses_a_workbook_in_a_sentence(site):
    log = site.folder / "log.xlsx"
    log.write_bytes(b"PK\x03\x04\x14\0\xe9")
    config = site.gateway('[devices.mast]\nprofile = "csv"').config
    done = waystation("import", "-c", config, log, "--device", "mast")
    assert done.returncode == 1 and "Save it as CSV" in done.stderr


def test_a_place_in_an_unexpected_column_is_not_quoted():
    _, problems = take(f"time,Breite,t\n-23.98712,31.55121,4\n{AT},23.98712-,4")
    assert len(problems) == 2 and not any("98712" in text for _, text in problems)


def test_zero_zero_is_no_fix_and_the_rest_of_its_row_counts():
    [(_, values), (_, on_equator)], problems = take(f"time,lat,lon,t\n{AT},0,0.0,4\n{AT},0,31,4")
    assert (values, on_equator, problems) == ({"t": 4}, {"lat": 0, "lon": 31, "t": 4}, [])
