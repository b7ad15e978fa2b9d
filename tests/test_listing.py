"""`records` and its filters, and `status` on a terminal."""

import csv
import io
import json
import os
import re
import subprocess
from contextlib import suppress

import pytest
from click.testing import CliRunner

from tests.support.inline import NOW, InlineGateway, message
from tests.support.processes import COMMAND
from waystation import times
from waystation.cli import main
from waystation.store import opening
from waystation.store.listing import Listing, all_of
from waystation.store.receiver import Contact
from waystation.timekeeping.correcting import Curation
from waystation.times import DAY, HOUR, MINUTE, format_time
from waystation.upstreams.interface import Pulse
from waystation.views.glance import Glance
from waystation.views.status import receiver_status

START = NOW - DAY
# Its entity changes twice, and too briefly for a gap.
OWNERS = [("rhino", 0, 4), ("zebra", 4, 5), ("rhino", 5, 10)]


def at(minutes):
    return format_time(START + minutes * MINUTE)


@pytest.fixture
def herd(tmp_path):
    assignments = ", ".join(
        f'{{ project = "north", entity = "{name}", from = {at(start)}, until = {at(end)} }}'
        for name, start, end in OWNERS
    )
    with InlineGateway(tmp_path, f"[devices.collar]\nassignments = [{assignments}]") as gateway:
        for n in range(10):
            time = START + n * MINUTE
            fix = message({"ts": time, "lat": -24.0, "lon": 31 + n / 1000}, "collar")
            gateway.take(fix, message({"ts": time + 1, "t": n}))
        yield gateway


def records(gateway, *options):
    arguments = ["records", "-c", str(gateway.config.path), *options]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def shift(gateway, device, start, end, by):
    with gateway.store.transaction():
        gateway.store.corrections.curate(Curation(device, start, end, by, "why", "me", NOW))
    gateway.correct()


@pytest.mark.parametrize(
    ("options", "minutes"),
    [
        (["--type=position", f"--from={at(2)}", f"--until={at(4)}"], [2, 3]),
        (["--project=north", "--limit=3"], [0, 1, 2]),
        (["--entity=rhino", f"--from={at(3)}", "--limit=3"], [3, 5, 6]),
        (["--entity=zebra", "--type=Position", "--type=measurement"], [4]),
        (["--entity=zebra", "--device=probe"], []),
    ],
)
def test_filters_hold_in_every_format(herd, options, minutes):
    def text(form):
        return records(herd, *options, "--format", form).stdout

    lines = [each["properties"] for each in json.loads(text("geojson"))["features"]]
    expected = [at(n) for n in minutes]
    assert [json.loads(line)["time"] for line in text("jsonl").splitlines()] == expected
    assert [row["time"] for row in csv.DictReader(io.StringIO(text("csv")))] == expected
    assert [time for each in lines for time in each["coordinateProperties"]["times"]] == expected
    assert re.findall("<time>(.*?)</time>", text("gpx")) == expected


def test_a_line_does_not_join_across_another_owners_fixes(herd):
    features = json.loads(records(herd, "--entity=rhino", "--format=geojson").stdout)["features"]
    ends = [(each["properties"]["start"], each["properties"]["end"]) for each in features]
    assert ends == [(at(0), at(3)), (at(5), at(9))]


def test_times_are_the_corrected_ones(herd):
    shift(herd, 2, START, START + MINUTE, 2 * HOUR)
    assert json.loads(records(herd, f"--from={at(60)}").stdout)["values"] == {"t": 0}
    assert not records(herd, "--device=probe", f"--until={at(1)}").stdout


def test_last_counts_back_from_now(gateway):
    now = times.now()
    gateway.publish(*[{"ts": now - hours * HOUR, "t": hours} for hours in (3, 1)], at=now)
    assert json.loads(records(gateway, "--last=2h").stdout)["values"] == {"t": 1}


@pytest.mark.parametrize(
    ("options", "status", "said"),
    [
        (["--last=2"], 2, "such as 30m"),
        (["--last=2h", "--from=2026-07-01"], 2, "Leave out --from"),
        (["--from=2026-07-01T06:00"], 2, "with a zone"),
        (["--from=2026-07-01", "--until=2026-07-01"], 2, "later than --from"),
        (["--type=state", "--format=gpx"], 2, "positions only"),
        (["--entity=rino"], 0, "Did you mean rhino?"),
        (["--project=' OR 1 --\x1b"], 0, "Use one of: north."),
    ],
)
def test_mistakes_are_explained(herd, options, status, said):
    done = records(herd, *options)
    assert (done.exit_code, done.stdout) == (status, "")
    assert said in done.stderr and "\x1b" not in done.stderr


def test_a_slow_reader_holds_no_snapshot_and_gets_each_record_once(gateway):
    gateway.publish(*[{"ts": START + n * MINUTE, "t": n} for n in range(300)])
    with opening.for_reading(gateway.config) as store:
        pages = Listing(store, all_of(None, False)).pages()
        listed = next(pages)
        shift(gateway, 1, START, START + MINUTE, 3 * HOUR)
        shift(gateway, 1, START + 200 * MINUTE, START + DAY, -2 * DAY)
        gateway.publish({"ts": START + 150 * MINUTE + 1, "t": -1})
        busy, *_ = gateway.store.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").get
        listed += [record for page in pages for record in page]
    assert not busy
    assert sorted(each.values["t"] for each in listed) == list(range(300))


def test_status_fits_a_phone_and_begins_with_what_is_wrong(site):
    gateway, log = site.gateway('[devices."<b>"]\n' + site.upstream()), site.folder / "log.jsonl"
    log.write_text('{"ts": 5, "a": 1}\n{"ts": "\\u001b[2J", "a": 1}\n\x1b[2J')
    gateway.ask("import", log, "--device", "<b>")
    ours, theirs = os.openpty()
    command, output = [COMMAND, "status", "-c", gateway.config], b""
    with subprocess.Popen(command, stdout=theirs, env=os.environ | {"COLUMNS": "40"}):
        os.close(theirs)
        with suppress(OSError):
            while data := os.read(ours, 65536):
                output += data
    os.close(ours)
    lines = [line for line in output.decode().splitlines() if "waystation " not in line]
    text = " ".join(" ".join(lines).split())
    assert max(map(len, lines)) <= 40 and "\x1b" not in text
    wanted = "needs attention.*not running.*1 bad frame.*from <b>.*2 invalid.*2 pending.*kB used"
    assert re.search(wanted, text), text


def test_a_receivers_status_names_a_few_gateways_and_counts_the_rest(receiver):
    pulse = Pulse(NOW, "ntp", 1200, None, 0, 0, 2500, {"sources.lora": "down"})
    contacts = {f"ridge-{n}": Contact(pulse, NOW - 2 * HOUR, connected=False) for n in range(6)}
    with receiver.store.transaction():
        receiver.store.save_contacts(contacts)
        for name in contacts:
            receiver.store.sender(name, "store")
    status = receiver_status(receiver.config, receiver.store)
    sections = Glance(receiver.config, status, NOW).sections()
    first, second, *_, last = (line.text for line in sections["Receiver: needs attention"])
    assert first == "Gateway ridge-0 is dark, last heard 2h ago."
    assert (second, last) == ("Gateway ridge-0 says that sources.lora is down.", "And 2 more.")
    assert sections["Gateways"][0].text.endswith("1,200 pending, 2.5 GB free")
