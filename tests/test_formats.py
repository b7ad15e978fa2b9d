"""`records --format`: CSV, GeoJSON and GPX."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from tests.support.inline import NOW, InlineGateway, InlineReceiver, message
from tests.support.processes import waystation
from waystation.cli import main
from waystation.store.listing import all_of
from waystation.times import DAY, HOUR, MINUTE, format_time
from waystation.views import geojson, gpx, lines, spreadsheet

START = NOW - DAY
GPX = {"": "http://www.topografix.com/GPX/1/1"}
# Two lines with a lone fix between them.
MINUTES = [*range(12), 200, *range(400, 412)]


def fixes(minutes):
    return [{"ts": START + n * MINUTE, "lat": -24.0, "lon": 31 + n / 1000} for n in minutes]


def output(gateway, form, *options):
    arguments = ["records", "-c", str(gateway.config.path), "--format", form, *options]
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout_bytes.decode()


def features(gateway, *options):
    return json.loads(output(gateway, "geojson", *options))["features"]


def times(feature):
    return feature["properties"]["coordinateProperties"]["times"]


def rows(gateway, *options):
    return list(csv.DictReader(io.StringIO(output(gateway, "csv", *options), newline="")))


def test_lines_break_at_gaps_and_leave_out_wild_and_invalid_fixes(gateway):
    bodies = fixes(MINUTES)
    bodies[5]["lat"] = -23
    gateway.publish(*bodies[::-1], {"ts": START + 99 * MINUTE, "t": 1}, *fixes([9999]))
    del bodies[5]
    expected = [bodies[:11], bodies[11:12], bodies[12:]]
    stamps = [[format_time(each["ts"]) for each in line] for line in expected]
    places = [[[each["lon"], each["lat"]] for each in line] for line in expected]
    found = features(gateway)
    assert [each["geometry"] for each in found] == [
        {"type": "LineString", "coordinates": places[0]},
        {"type": "Point", "coordinates": places[1][0]},
        {"type": "LineString", "coordinates": places[2]},
    ]
    assert list(map(times, found)) == stamps
    segments = ElementTree.fromstring(output(gateway, "gpx")).findall("trk/trkseg", GPX)
    assert [[point.findtext("time", None, GPX) for point in each] for each in segments] == stamps
    assert segments[1][0].attrib == {"lat": "-24.0000000", "lon": "31.2000000"}


def test_an_hourly_line_holds_unless_fixes_are_due_more_often(gateway):
    gateway.publish(*fixes(range(0, 300, 60)))
    assert [each["geometry"]["type"] for each in features(gateway)] == ["LineString"]
    gateway.restart('[devices.probe]\nfix_interval = "1m"')
    assert [each["geometry"]["type"] for each in features(gateway)] == ["Point"] * 5


def test_no_line_joins_two_devices_or_two_entities(tmp_path):
    since = format_time(START + 3 * MINUTE)
    owned = f'[devices.probe]\nassignments = [{{ entity = "<b>&", from = {since} }}]'
    with InlineGateway(tmp_path, owned) as gateway:
        gateway.take(*[message(b, name) for b in fixes(range(5)) for name in ("probe", "van")])
        found = [
            (each["properties"]["device"], each["properties"]["entity"], len(times(each)))
            for each in features(gateway)
        ]
        assert sorted(found, key=repr) == [
            ("probe", "<b>&", 2),
            ("probe", None, 3),
            ("van", None, 5),
        ]
        root = ElementTree.fromstring(output(gateway, "gpx", "--device", "probe"))
        assert [track.findtext("desc", None, GPX) for track in root] == [None, "entity: <b>&"]


def test_a_line_is_cut_at_the_antimeridian(gateway):
    places = [(179.99, 1e-6), (-179.99, 0.010001), (180, 0.02), (179.99, 0.03)]
    gateway.publish(
        *(
            {"ts": START + n * HOUR, "lon": x, "lat": y, "alt": -3}
            for n, (x, y) in enumerate(places)
        )
    )
    (feature,) = features(gateway)
    assert feature["geometry"]["type"] == "MultiLineString"
    assert feature["geometry"]["coordinates"] == [
        [[179.99, 1e-6], [180, 0.005001]],
        [[-180, 0.005001], [-179.99, 0.010001], [-180, 0.02], [-180, 0.02]],
        [[180, 0.02], [179.99, 0.03]],
    ]
    assert [[*map(bool, part)] for part in times(feature)] == [[1, 0], [0, 1, 1, 0], [0, 1]]
    text = output(gateway, "gpx")
    assert 'lat="0.0000010"' in text and 'lon="-180.0000000"><ele>-3.000</ele>' in text


@pytest.mark.parametrize(("count", "sizes"), [(4, [4]), (5, [4, 2]), (7, [4, 4])])
def test_a_long_line_goes_on_from_its_last_vertex(gateway, monkeypatch, count, sizes):
    monkeypatch.setattr(geojson, "MOST_VERTICES", 4)
    gateway.publish(*fixes(range(count)))
    first, *rest = found = features(gateway)
    assert [len(times(each)) for each in found] == sizes and not first["properties"]["continued"]
    assert all(f["properties"]["continued"] and times(f)[0] == times(first)[-1] for f in rest)


def test_nothing_to_show_is_still_a_document(gateway):
    assert features(gateway) == rows(gateway) == []
    assert len(ElementTree.fromstring(output(gateway, "gpx"))) == 0


def test_csv_has_a_cell_for_each_value_and_both_times(gateway):
    values = {"t": -3.5, "door": True, "note": 'é, "b"\nc', "list": [1, 2], "type": "x"}
    gateway.publish({"ts": START, "values": values}, {"ts": START + 1, "rh": 40}, {"ts": 5, "z": 1})
    first, second = rows(gateway)
    assert (first["time"], first["ingested_at"]) == (format_time(START), format_time(NOW))
    cells = [first[name] for name in ("t", "door", "note", "list", "values.type", "type", "rh")]
    assert cells == ["-3.5", "true", values["note"], "[1,2]", "x", "measurement", ""]
    assert second["rh"] == "40" and "z" not in second
    assert [(r["valid"], r["flags"]) for r in rows(gateway, "--all") if r["z"]] == [
        ("false", "bad_ts")
    ]


def test_no_text_becomes_a_formula_or_steers_a_terminal(gateway):
    texts = {"=1+1": "'=1+1", " @a": "' @a", "-2+3": "'-2+3", "\t+a": "'\t'+a", "a;=b": "a;'=b"}
    texts |= {"\r\n =a": "'\r\n' =a", "\u00a0\uff1da": "'\u00a0\uff1da", "-5": "'-5"}
    texts |= {"\x1b[2J": "\\x1b[2J", "a-b": "a-b"}
    gateway.take(*[message({"ts": START + n, "=x": text}, "@van") for n, text in enumerate(texts)])
    found = [(row["device"], row["values.=x"]) for row in rows(gateway)]
    assert found == [("'@van", text) for text in texts.values()]


def test_headings_stay_text_and_negative_numbers_stay_numbers(gateway):
    gateway.publish({"ts": START, " +a": -1.5, "b;@c": -2, "time": [-1], "-d": -1e-9})
    (row,) = rows(gateway)
    cells = {"values. +a": "-1.5", "b;'@c": "-2", "values.time": "[-1]", "values.-d": "-1e-9"}
    assert cells.items() <= row.items()


def test_values_beyond_the_last_column_share_a_cell(gateway, monkeypatch):
    monkeypatch.setattr(spreadsheet, "MOST_VALUE_COLUMNS", 2)
    gateway.publish({"ts": START, "a": 1, "b": 2, "c": 3})
    assert [(r["a"], r["b"], r["other_values"]) for r in rows(gateway)] == [("1", "2", '{"c":3}')]


def test_a_receiver_adds_the_site(gateway, tmp_path, database_url):
    gateway.publish(*fixes(MINUTES))
    with InlineReceiver(tmp_path, url=database_url) as receiver:
        gateway.deliver(receiver)
        store, wanted, plan = receiver.store, all_of(None, False), receiver.config.plan
        drawn = json.loads("".join(geojson.render(lines.tracks(store, wanted, plan))))["features"]
        assert [each["properties"].pop("site") for each in drawn] == ["north"] * 3
        assert drawn == features(gateway)
        assert "site: north" in "".join(gpx.render(lines.tracks(store, wanted, plan)))
        table = list(csv.DictReader(spreadsheet.render(store, wanted)))
        assert [(row["site"], row["lat"]) for row in table] == [("north", "-24.0")] * len(MINUTES)


def test_the_command_refuses_to_draw_invalid_records(gateway):
    done = waystation("records", "-c", gateway.config.path, "--format", "gpx", "--all")
    assert (done.returncode, done.stdout) == (2, "") and "Leave out --all" in done.stderr
