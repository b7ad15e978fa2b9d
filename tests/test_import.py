"""`waystation import`, with the gateway running and without."""

import base64
import gzip

import pytest

from tests.support import collar, vectors
from tests.support.inline import COLLAR
from tests.support.processes import waystation
from tests.support.vectors import needs_vectors

LOGS = vectors.ROOT / "opencollar/rawlog"
START = 1_778_392_840


def take(gateway, path, device="collar-7"):
    counts = gateway.ask("import", path, "--device", device)[0]
    return counts["found"], counts["new"], counts["known"], counts["damaged"]


def made_up_log(fixes):
    times = range(START, START + fixes * 600, 600)
    return collar.log_lines(
        [collar.stored(2, collar.full_fix(at, -23.9 + at % 997 / 1e5, 31.5), at) for at in times]
    )


def store_size(site):
    return sum(path.stat().st_size for path in (site.folder / "ridge-1-data").iterdir())


@needs_vectors
@pytest.mark.parametrize("running", [False, True])
def test_the_30_day_log_gives_its_positions_once(site, running):
    gateway = site.gateway(COLLAR)
    if running:
        gateway.start()
    (log,) = LOGS.glob("raw_logs-*")
    found, new, known, damaged = take(gateway, log)
    records = gateway.records("--all")
    assert sum(record["type"] == "position" for record in records) == 659
    assert (new, known, damaged) == (len(records), 659, 0)
    assert all(record["valid"] for record in records)
    assert take(gateway, log) == (found, 0, found, 0)
    again = gateway.records("--all")
    assert [(r["key"], r["revision"]) for r in again] == [
        (r["key"], r["revision"]) for r in records
    ]


@needs_vectors
def test_a_damaged_log_gives_what_it_can_and_names_the_bad_lines(site):
    gateway = site.gateway(COLLAR)
    for _ in range(2):
        (counts,) = gateway.ask("import", LOGS / "damaged.txt", "--device", "collar-7")
        assert (counts["found"], [p["line"] for p in counts["problems"]]) == (44, [4, 7])
        assert sum(record["type"] == "position" for record in gateway.records()) == 12
        assert gateway.status()["undecodable"] == 2


def test_storage_and_uplink_grow_with_new_data_and_not_with_downloads(site):
    receiver, gateway = site.receiver().start(), site.gateway(COLLAR + site.upstream()).start()
    log = site.folder / "log.txt"
    log.write_text("\n".join(made_up_log(1000)))
    take(gateway, log)
    gateway.wait_until_delivered()
    gateway.stop()
    size = store_size(site)
    for _ in range(5):
        take(gateway, log)
    assert store_size(site) < 1.5 * size
    assert gateway.status()["upstreams"]["hq"]["pending"] == 0
    assert gateway.records()[0]["deliveries"][0]["count"] == 6
    assert receiver.status()["records"] == 1000


def as_hex(lines):
    return [base64.b64decode(line).hex(" ").upper() for line in lines]


SPELLINGS = {
    "Windows": lambda lines: "\ufeff" + "\r\n".join(lines) + "\r\n",
    "old Mac": "\r".join,
    "blank lines and spaces": lambda lines: "\n\n".join(f" {line}\t" for line in lines),
    "comments": lambda lines: "\n".join(["# collar 7, north camp", *lines]),
    "hex": lambda lines: "\n".join(as_hex(lines)),
    "no padding": lambda lines: "\n".join(line.rstrip("=") for line in lines),
    "quoted by a spreadsheet": lambda lines: "\n".join(f'"{line}"' for line in lines),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_a_log_reads_the_same_however_it_was_saved(site, spell):
    log = site.folder / "log.txt"
    log.write_text(spell(made_up_log(20)), newline="")
    assert take(site.gateway(COLLAR), log) == (20, 20, 0, 0)


def test_equal_lines_without_a_time_are_each_one_reading_however_often_imported(site):
    gateway, log = site.gateway("[devices.door]"), site.folder / "door.jsonl"
    log.write_text('{"open": true}\n' * 3)
    assert take(gateway, log, "door") == (3, 3, 0, 0)
    log.write_text('{"open": true}\n' * 5)
    assert take(gateway, log, "door") == (5, 2, 3, 0)


@pytest.mark.parametrize(
    ("content", "device", "fault"),
    [
        (None, "collar-7", "No such file"),
        (b"", "colar-7", "Did you mean collar-7?"),
        ("HQ==".encode("utf-16"), "collar-7", "UTF-16"),
        (gzip.compress(b"HQ==", mtime=0), "collar-7", "Unpack"),
        (b'{"a": 1}\n', "collar-7", "its profile right"),
    ],
)
def test_a_mistake_is_named(site, content, device, fault):
    log = site.folder / "log.txt"
    if content is not None:
        log.write_bytes(content)
    done = waystation("import", "-c", site.gateway(COLLAR).config, log, "--device", device)
    assert done.returncode != 0 and fault in done.stderr


def test_a_running_gateway_learns_of_a_device_that_was_just_added(site):
    site.gateway().start()
    log = site.folder / "log.txt"
    log.write_text(made_up_log(1)[0])
    assert take(site.gateway(COLLAR), log) == (1, 1, 0, 0)


def test_another_days_file_that_begins_alike_is_new(site):
    gateway = site.gateway("[devices.door]")
    for day in ("monday", "tuesday"):
        (site.folder / day).write_text('{"open": true}\n{"open": false}')
        assert take(gateway, site.folder / day, "door") == (2, 2, 0, 0)


def test_invalid_records_are_counted_and_explained(site):
    arguments = ("import", "-c", site.gateway("[devices.door]").config, "-", "--device", "door")
    done = waystation(*arguments, input='{"ts": 1782972040, "open": true}')
    assert '"invalid":1' in done.stdout and 'ts_unit = "s"' in done.stderr
