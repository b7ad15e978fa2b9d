"""What commands print for people and for programs, and how the daemon behaves as a service."""

import json
import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import pytest

from tests.support import collar, collar_vectors, vectors
from tests.support.inline import COLLAR
from tests.support.processes import COMMAND, wait_until, waystation
from tests.support.vectors import needs_vectors
from waystation.times import from_datetime

ROOT = Path(__file__).parent.parent
HOSTILE = "[red]\x1b]0;title\x07\x9b2J"


def on_terminal(*arguments):
    ours, theirs = os.openpty()
    environment = os.environ | {"COLUMNS": "140", "TERM": "dumb"}
    with subprocess.Popen([COMMAND, *arguments], stdout=theirs, env=environment):
        os.close(theirs)
        output = b""
        with suppress(OSError):
            while data := os.read(ours, 65536):
                output += data
    os.close(ours)
    return output.decode()


@pytest.fixture
def filled(site):
    gateway, log = site.gateway("[devices.probe]\n" + site.upstream()), site.folder / "log.jsonl"
    bodies = [
        {"ts": 1782972040000, "note": HOSTILE},
        {"ts": 1782972040000, "note": 2},
        {"ts": 5, "a": 1},
    ]
    log.write_text("\n".join([*map(json.dumps, bodies), HOSTILE]))
    gateway.ask("import", log, "--device", "probe")
    return gateway


def test_a_record_has_the_documented_fields(filled):
    (record,) = filled.records()
    (delivery,) = record.pop("deliveries")
    assert re.fullmatch(r"[0-9a-f]{10}-m1782972040000", record.pop("key"))
    assert record.pop("ingested_at") == delivery["ingested_at"] >= delivery["file_uploaded_at"]
    assert record == {
        "revision": 1,
        "device": "probe",
        "type": "measurement",
        "time": "2026-07-02T06:00:40.000Z",
        "time_source": "device",
        "device_time": "2026-07-02T06:00:40.000Z",
        "values": {"note": HOSTILE},
        "valid": True,
        "flags": [],
        "project": None,
        "entity": None,
    }


def test_filters_and_counts(filled):
    assert [r["flags"] for r in filled.records("--all")] == [["bad_ts"], [], ["conflict"]]
    assert len(filled.records("--device", "probe")) == 1
    done = waystation("records", "-c", filled.config, "--device", "prob")
    assert (done.stdout, "Did you mean probe?" in done.stderr) == ("", True)
    status = filled.status()
    counts = [status[name] for name in ("records", "invalid", "conflicts", "undecodable")]
    assert (counts, status["running"]) == ([3, 1, 1, 1], False)
    assert "not JSON" in status["recent_problems"][0]["problem"]


def test_trace_explains_each_record(filled):
    bad, standing, conflict = (filled.trace(r["key"]) for r in filled.records("--all"))
    assert "never set" in " ".join(bad["decisions"])
    assert [each["key"] for each in standing["conflicts"]] == [conflict["key"]]
    assert [each["key"] for each in conflict["conflicts"]] == [standing["key"]]
    assert json.loads(conflict["deliveries"][0]["text"])["note"] == 2
    for key, fault in [("nonsense", "not a record key"), ("0000000000-m1", "no record")]:
        done = waystation("trace", "-c", filled.config, key)
        assert done.returncode == 1 and fault in done.stderr


def test_a_terminal_gets_tables_in_which_a_devices_text_stays_text(filled):
    key = filled.records()[0]["key"]
    for command, expected in [
        (["records"], key),
        (["records", "--all"], "[conflict]"),
        (["trace", key], r"[red]\x1b]0;title"),
        (["events", "--problems"], "not JSON"),
        (["status"], "pending"),
        (["check"], "ridge-1"),
    ]:
        output = on_terminal(*command, "-c", filled.config)
        assert expected in output and not output.startswith("{")
        assert not re.search("[\x1b\x07\x9b]", output)
    output = on_terminal("records", "--json", "-c", filled.config)
    assert json.loads(output)["values"] == {"note": HOSTILE} and "\x9b" not in output


def test_before_the_first_run_there_is_simply_nothing(site):
    for daemon in (site.gateway(), site.receiver()):
        assert (daemon.records(), daemon.status()["records"]) == ([], 0)
    assert not list(site.folder.glob("**/*.db"))


def test_a_reader_that_stops_early_causes_no_traceback(site):
    gateway, log = site.gateway("[devices.probe]"), site.folder / "log.jsonl"
    log.write_text('{"a": 1}\n' * 3000)
    gateway.ask("import", log, "--device", "probe")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([COMMAND, "records", "-c", gateway.config], **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_collars_keys_and_positions_stay_out_of_listings_and_logs(site):
    gateway, log = site.gateway(COLLAR).start(), site.folder / "log.txt"
    key = "a1" * 16
    log.write_text(f"031010{key}\n0d{collar.short_fix(1778392840, 123.456, 31.5512).hex()}")
    waystation("import", "-c", gateway.config, log, "--device", "collar-7")
    assert key not in json.dumps(gateway.ask("events"))
    assert "kept a bad frame" in gateway.log and not re.search(r"123\.4|31\.55", gateway.log)


def test_systemd_hears_ready_and_the_journal_gets_priorities(site):
    gateway = site.gateway(site.upstream())
    journal = gateway.config.with_suffix(".log").stat()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0waystation-test-{site.port}")
        systemd.settimeout(30)
        environment = {
            "NOTIFY_SOCKET": f"@waystation-test-{site.port}",
            "JOURNAL_STREAM": f"{journal.st_dev}:{journal.st_ino}",
        }
        gateway.start("Connection refused", env=os.environ | environment)
        assert systemd.recv(100) == b"READY=1"
        gateway.process.send_signal(signal.SIGHUP)
        gateway.wait_for_log("reloaded: nothing has changed")
        gateway.stop()
        assert systemd.recv(100) == b"STOPPING=1"
    assert {line[:3] for line in gateway.log.splitlines()} == {"<4>", "<6>"}


def test_a_data_folder_may_lie_deeper_than_a_sockets_path_can(site):
    gateway = site.gateway(name="r" * 120).start()
    assert wait_until(gateway.status)["running"]


@needs_vectors
def test_every_public_collar_frame_decodes_through_the_installed_command():
    def check(vector):
        payload, path, port = collar_vectors.decode_arguments(vector)
        port_option = [] if port is None else ["--port", port]
        done = waystation("decode", "opencollar", payload.hex(), "--path", path, *port_option)
        decoded = json.loads(done.stdout)
        for reading in decoded["readings"]:
            time = reading["time"]
            reading["time"] = time and from_datetime(datetime.fromisoformat(time))
        collar_vectors.check_frame(vector, decoded)
        return done.returncode == bool(vector.get("malformed"))

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(check, vectors.load("opencollar/frames.jsonl"))) == [True] * 89


def test_a_folder_with_only_a_receivers_config_needs_no_option(site):
    site.receiver()
    assert "gateways" in waystation("status", cwd=site.folder).stdout
