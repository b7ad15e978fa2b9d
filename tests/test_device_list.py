"""A device list, as spreadsheets save it."""

import re
import tomllib
from zoneinfo import ZoneInfo

import pytest

from tests.test_first_steps import invoke
from waystation.errors import UserError
from waystation.naming.device_list import read_list
from waystation.times import parse_moment

CLEAN = """name,profile,dev_eui,imei,entity,from
collar-7,opencollar,0011223344556677,300000000000001,"rhino, 14",2026-07-13
collar-7,,,,rhino-15,2026-08-20
tank,cayenne-lpp,a011223344556678,,,
"""


def read(text, zone=None, order=None):
    return read_list(text, zone, order).entries


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace("rhino; ", "rhino, "),
        CLEAN.replace(",", "\t").replace("rhino\t ", "rhino, "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n,,,,,,,\n\n"),
        f"sep=,\nDevices,,\nName,North reserve\n\n{CLEAN}",
        CLEAN + CLEAN.split("\n")[0],
        CLEAN.replace(
            "name,profile,dev_eui,imei,entity,from",
            "Device Name,PROFILE,DevEUI,IMEI ,Animal,Start date (UTC)",
        ),
        CLEAN.replace("\n", ',"two\nlines"\n').replace('from,"two\nlines"', "from,Notes"),
        CLEAN.replace("\n", ',"two\na,b,c,d,e,f,g"\n').replace('m,"two\na,b,c,d,e,f,g"', "m,Notes"),
        CLEAN.replace("from", "Deployment date"),
        CLEAN.replace("0011223344556677", '"=""0011223344556677"""').replace(",3000", ",'3000"),
        CLEAN.replace("a011223344556678", "A0-11-22-33-44-55-66-78").replace("001,", "001.0,"),
        CLEAN.replace("opencollar", "OpenCollar").replace("cayenne-lpp", "Cayenne LPP"),
        *(
            CLEAN.replace("2026-07-13", date)
            for date in (
                "13/07/2026",
                "7/13/2026",
                "13.07.2026",
                "13-Jul-2026",
                '"July 13, 2026"',
                "46216",
                "2026-07-13 00:00:00",
                "2026-07-13T02:00:00+02:00",
            )
        ),
    ],
)
def test_it_reads_like_the_clean_one(text):
    assert read(text) == read(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("300000000000001", "3E+14", "Line 2 (collar-7): a spreadsheet has rounded its imei"),
        ("300000000000001", '"3,00E+14"', "rounded its imei"),
        ("0011223344556677", "11223344556677", "(collar-7): its dev_eui 11223344556677 has 14 of"),
        ("0011223344556677", "111223344556677.0", "dropped leading zeros"),
        ("0011223344556677", "1122334455667780", "as if a spreadsheet had rounded it"),
        ("tank", "#N/A", "a formula's error"),
        ("rhino-15", "#REF!", "its entity is #REF!"),
        ("rhino-15", '"rhino-15', "Line 3 has a quote that is never closed"),
        ("tank", "3E+14", "rounded its name"),
        ("2026-07-13", "01/07/2026", "'01/07/2026' is ambiguous; give --date-order"),
        ("2026-07-13", "2026-07-13 06:30", "give --zone"),
        ("2026-07-13", "soon", "write it like 2026-07-01"),
        ("2026-08-20", "2026-07-13", "Line 3 (collar-7): an earlier row assigns it"),
        ("collar-7,,,", "collar-7,json,,", "another profile"),
        ('14"', "14", "Line 2 has a quote that is never closed"),
        ('"rhino, 14"', "rhino, 14", "more cells than the header"),
        ("dev_eui", "dev_eiu", "meant as dev_eui?"),
        ("entity", "EUI", "both mean dev_eui"),
        ("name,", "label,", "no header"),
        ("tank,", ",", "Line 4 (no name)"),
        ("tank,", "South\ntank,", "only a name"),
        ("tank,", "Total,,,300000000000009\ntank,", "row of totals"),
    ],
)
def test_what_is_in_doubt_is_refused_by_name(old, new, said):
    with pytest.raises(UserError, match=re.escape(said)):
        read(CLEAN.replace(old, new))


def test_options_settle_the_order_and_the_zone():
    text = CLEAN.replace("2026-07-13", "01/07/2026 06:30")
    postings = read(text, ZoneInfo("Africa/Nairobi"), "dmy")["collar-7"].postings
    assert postings[0].start == parse_moment("2026-07-01T03:30Z")


def test_importing_is_all_or_nothing_and_can_be_repeated(site):
    config, file = site.gateway().config, site.folder / "list.csv"
    empty = config.read_text()

    def take(text, *options, encoding="utf-8-sig"):
        file.write_text(text, encoding)
        return invoke("devices", "import", "-c", config, file, *options)

    twice = take(CLEAN.replace("a011223344556678", "0011223344556677"))
    assert "also claimed by devices.collar-7" in twice.stderr
    assert "--encoding" in take(CLEAN, encoding="utf-16").stderr
    assert config.read_text() == empty
    assert take(CLEAN, "--encoding", "utf-16", encoding="utf-16").exit_code == 0
    first, second = tomllib.loads(config.read_text())["devices"]["collar-7"]["assignments"]
    assert (first["entity"], first["until"]) == ("rhino, 14", second["from"])
    assert (
        invoke("devices", "retire", "collar-7", "-c", config, "--at", "2026-08-21").exit_code == 0
    )
    retired = config.read_text()
    assert take(CLEAN).exit_code == 0 and config.read_text() == retired


@pytest.mark.parametrize(
    "deed",
    [
        "retire c --at 2026-07-20",
        "retire c --at 2026-08-10",
        "assign c --entity other --from 2026-07-20",
    ],
)
@pytest.mark.parametrize("dates", ["2026-07-01,2026-08-01", "2026-07-01,", ","])
def test_an_old_list_undoes_nothing_that_was_done_since(site, deed, dates):
    config, file = site.gateway().config, site.folder / "list.csv"
    file.write_text(f"name,entity,from,until\nc,a,{dates}\n" + "c,b,2026-08-01,2026-09-01\n")
    assert invoke("devices", "import", "-c", config, file).exit_code == 0
    assert invoke("devices", *deed.split(), "-c", config).exit_code == 0
    before = config.read_text()
    again = invoke("devices", "import", "-c", config, file)
    assert again.exit_code == 0 and config.read_text() == before
    assert "c left" in again.stderr or dates == "2026-07-01,"


def test_a_list_that_differs_from_the_config_in_vain_says_so(site):
    config, file = site.gateway().config, site.folder / "list.csv"

    def take(row):
        file.write_text(f"name,entity,from\n{row}\n")
        return invoke("devices", "import", "-c", config, file).stderr

    assert take("c,a,2026-07-01") == ""
    assert "keeps the earlier start" in take("c,a,2026-07-05")
    invoke("devices", "retire", "c", "-c", config, "--at", "2026-08-01")
    assert "was retired at 2026-08-01" in take("c,b,2026-09-01")
