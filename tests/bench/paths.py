"""Time every path and profile through the real daemon, and the import of a large log."""

import argparse
import os
import random
import shutil
import signal
import sqlite3
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.bench import report
from tests.bench.process import Process
from tests.bench.trial import SCRATCH
from tests.support import collar, rigs
from tests.support.broker import Mosquitto
from tests.support.bus import private_bus
from tests.support.processes import COMMAND, Site, wait_until

PROFILES = Path(__file__).resolve().parents[2] / "firmware_profiles"
COLLAR = 'profile = "opencollar"'
POLLED = 'interval = "1ms"\n'

# A source, a device's settings, and how many frames to play.
CASES = [
    *((name, COLLAR, 300 if name == "iridium-modem" else 10_000) for name in rigs.PATHS),
    ("mqtt", 'profile = "json"', 10_000),
    ("serial", 'profile = "nmea"', 10_000),
    ("chirpstack-mqtt", 'profile = "cayenne-lpp"', 10_000),
    ("chirpstack-mqtt", 'profile = "probe.toml"\nfirmware = "2.4"', 10_000),
    ("chirpstack-mqtt", 'profile = "example.js"\nsample_frame = "ff83a1"', 10_000),
    *(("ble", f'profile = "{name}"', 5000) for name in ("bthome", "ruuvi", "ibeacon", "eddystone")),
    ("ble", 'profile = "bthome"\nkey_file = "sensor.key"', 5000),
    ("folder", 'profile = "csv"\nts_zone = "UTC"', 10_000),
    ("modbus", f'profile = "modbus"\naddress = 1\n{POLLED}registers.t.register = 0', 1500),
    ("sdi12", f'profile = "sdi12"\naddress = "0"\n{POLLED}values = ["a", "b"]', 1500),
]


@contextmanager
def scratch_site():
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder, Site(folder) as site:
        yield site


def store_of(site):
    return site.folder / "ridge-1-data/waystation.db"


def time_path(source, settings, frames):
    """Frames a second by the wall clock, and for each second of the gateway's CPU."""
    with scratch_site() as site, ExitStack() as stack:
        broker = stack.enter_context(Mosquitto(site.folder))
        os.environ["DBUS_SYSTEM_BUS_ADDRESS"] = stack.enter_context(private_bus(site.folder))
        for example in ("layout/probe.toml", "javascript/example.js"):
            shutil.copy(PROFILES / example, site.folder)
        (site.folder / "sensor.key").write_text("0123456789abcdef" * 2)
        gateway = site.gateway(rigs.rig(site, [source], "bench", settings, broker))
        daemon = Process([COMMAND, "run", "-c", gateway.config], site.folder / "gateway.log")
        stack.callback(daemon.stop, signal.SIGTERM)
        daemon.wait_until(lambda: "ready for commands" in daemon.output(), "start")
        rigs.wait_until_ready(gateway, [source])

        cpu = daemon.cpu_seconds()
        rigs.simulate(gateway, [source], "bench", "--count", frames, "--interval", 0)
        with closing(sqlite3.connect(store_of(site))) as store:
            wait_until(
                lambda: store.execute("SELECT count(*) FROM records").fetchone()[0] >= frames
            )
            cpu = daemon.cpu_seconds() - cpu
            (span,) = store.execute(
                "SELECT max(ingested_at) - min(ingested_at) FROM events"
            ).fetchone()
        status = gateway.status()
    assert (status["records"], status["undecodable"]) == (frames, 0), status
    return frames / max(span / 1000, cpu), frames / cpu


def time_import():
    """A collar's log of 4 MB: seconds to import it, and the store's growth by 49 more imports."""
    chance, records = random.Random(0), []
    for taken in range(1_700_000_000, 1_700_000_000 + 37_400 * 600, 600):
        place = -23.9 + chance.random() / 100, 31.5 + chance.random() / 100
        records += [
            collar.stored(4, collar.status(chance.randrange(3500, 3700)), taken - 40),
            collar.stored(2, collar.full_fix(taken, *place), taken + 1),
            collar.stored(13, collar.short_fix(taken, *place), taken + 3),
        ]
    with scratch_site() as site:
        gateway, log = site.gateway(f"[devices.bench]\n{COLLAR}"), site.folder / "log.txt"
        log.write_text("\n".join(collar.log_lines(records)))
        began = time.monotonic()
        (counts,) = gateway.ask("import", log, "--device", "bench")
        seconds, megabytes = time.monotonic() - began, log.stat().st_size / 1e6
        assert (counts["found"], counts["damaged"]) == (len(records), 0), counts
    with scratch_site() as site:
        gateway, log = site.gateway(f"[devices.bench]\n{COLLAR}"), site.folder / "log.txt"
        log.write_text("\n".join(collar.log_lines(records[:2160])))
        sizes = []
        for _ in range(50):
            gateway.ask("import", log, "--device", "bench")
            sizes.append(store_of(site).stat().st_size)
    return megabytes, seconds, sizes[-1] / sizes[0]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.paths", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases that mention one of these")
    words = parser.parse_args().words
    SCRATCH.mkdir(exist_ok=True)
    print(f"{'Source':17}{'Profile':18}{'Frames/s':>10}{'Per CPU s':>11}")
    for source, settings, frames in CASES:
        profile = settings.split('"')[1] + " encrypted" * ("key_file" in settings)
        if not words or {source, profile} & set(words):
            by_wall, by_cpu = time_path(source, settings, frames)
            print(f"{source:17}{profile:18}{by_wall:10,.0f}{by_cpu:11,.0f}", flush=True)
    if not words or "import" in words:
        megabytes, seconds, growth = time_import()
        print(f"\nA collar log of {megabytes:.1f} MB imports in {seconds:.1f} s.")
        print(
            f"Importing a 30-day log 50 times makes the store {growth:.2f} times as large as once."
        )
    print(f"\n{report.hardware(SCRATCH)}")


if __name__ == "__main__":
    main()
