"""A year of a real gateway and receiver under faketime, and how fast retention removes records.

python -m tests.bench.year [--default-ages]
"""

import argparse
import re
import tempfile
import time
from pathlib import Path

from tests.support.faketime import set_clock, wrong_clock
from tests.support.inline import message
from tests.support.processes import Site, wait_until
from tests.support.retaining import RetainingGateway
from waystation import control, times
from waystation.intake.batches import Tally
from waystation.times import DAY, MINUTE, SECOND

ROLLUPS = '[derive]\nrollups = ["1m", "1h", "1d"]\n'
SHORT_AGES = '[retention]\nraw = "30d"\nkeys = "90d"\nresults = "180d"\n'
DEVICES = ("probe", "mast", "buoy", "tank")
INTERVAL = 20 * MINUTE
SECONDS_PER_DAY = 0.1


def day_of(device, end):
    moments = range(end - DAY, end, INTERVAL)
    return [message({"ts": at, "t": at % 97 / 4, "rh": at % 89}, device, "file") for at in moments]


def year(folder, ages):
    devices = "".join(f'[devices.{name}]\nprofile = "json"\n' for name in DEVICES)
    with Site(folder) as site:
        environment, start = wrong_clock(folder, 0), times.now()
        environment["FAKETIME_FORCE_MONOTONIC_FIX"] = "0"  # or threads spin as they wait
        receiver = site.receiver().start(env=environment)
        gateway = site.gateway(ages + ROLLUPS + devices + site.upstream()).start(env=environment)
        store = folder / "ridge-1-data" / "waystation.db"
        print("month  file MB  RSS MB  records  removed  at receiver")
        for day in range(1, 366):
            set_clock(folder, day * 86_400)
            # The last device is always three days late.
            ends = [start + (day - 3 * (name == DEVICES[-1])) * DAY for name in DEVICES]
            with control.connect(store) as client:
                for name, end in zip(DEVICES, ends, strict=True):
                    client.ask(control.Import(day_of(name, end)), Tally)
            time.sleep(SECONDS_PER_DAY)
            if day * 12 // 365 > (day - 1) * 12 // 365:
                wait_until(lambda: not gateway.status()["upstreams"]["hq"]["pending"])
                status = gateway.status()
                memory = Path(f"/proc/{gateway.process.pid}/status").read_text()
                print(
                    f"{day * 12 // 365:5} {store.stat().st_size / 1e6:8.1f}"
                    f" {int(re.search(r'VmRSS:[^0-9]+([0-9]+)', memory)[1]) * 1024 / 1e6:7.1f}"
                    f" {status['records']:8} {status['retention']['removed']['records']:8}"
                    f" {receiver.status()['records']:12}",
                    flush=True,
                )
        gateway.stop()


def removal_rate(folder, name, settings, count=100_000):
    with RetainingGateway(folder, settings) as gateway:
        for first in range(0, count, 1000):
            gateway.now += 10 * SECOND
            gateway.arrive(
                *(
                    message({"ts": gateway.now - 9999 + n * 10, "t": first + n}, f"d{n % 100}")
                    for n in range(1000)
                )
            )
        gateway.wait(DAY)
        gateway.now += 90 * DAY
        ends, cpu = [time.monotonic()], time.process_time()
        ends += [time.monotonic() for _ in gateway.steps()]
        assert gateway.count("expired") == count
        longest = max(map(float.__sub__, ends[1:], ends))
        print(
            f"{name}: {count / (ends[-1] - ends[0]):,.0f} records/s with their frames"
            f" ({count / (time.process_time() - cpu):,.0f} per second of CPU),"
            f" longest step {longest * 1000:.0f} ms,"
            f" {gateway.config.store_path.stat().st_size / count:.0f} bytes left of each"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--default-ages", action="store_true")
    ages = "" if parser.parse_args().default_ages else SHORT_AGES
    for name, settings in (("plain", ""), ("with rollups", ROLLUPS)):
        with tempfile.TemporaryDirectory() as folder:
            removal_rate(Path(folder), name, settings)
    with tempfile.TemporaryDirectory() as folder:
        year(Path(folder), ages)


if __name__ == "__main__":
    main()
