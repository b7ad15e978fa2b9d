"""Exits with 1 unless the daemon's resources are flat and all it acknowledged is upstream once."""

import argparse
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.simulation.kills import publish
from tests.simulation.ledger import Ledger, readings_of
from tests.simulation.soak import gauges
from tests.simulation.soak.faults import Faults
from tests.simulation.soak.load import UNACKNOWLEDGED, Load
from tests.simulation.soak.station import Station
from tests.support.processes import wait_until

_CALM = 6  # seconds between faults, on average


def watch(station, end):
    samples = []
    while time.monotonic() < end:
        samples.append(gauges.sample(station.gateway.process.pid, station.config.store_path))
        time.sleep(1)
    return samples


def soak(station, ledger, minutes, chance):
    load, end, done = Load(station, ledger), time.monotonic() + minutes * 60, Counter()
    with load.running(), ThreadPoolExecutor(1) as pool:
        samples = pool.submit(watch, station, end)
        for fault in Faults(station, load, chance).endlessly():
            time.sleep(chance.uniform(0, 2 * _CALM))
            if samples.done():
                break
            fault()
            done[fault.__name__] += 1
    print("Faults:", ", ".join(f"{count} {name}" for name, count in sorted(done.items())))
    return samples.result()


def audit(station, ledger):
    gateway, receiver = station.gateway, station.receiver
    publish(station.broker, [(ledger.note("last", {"last": 0}), {"last": 0})])
    wait_until(lambda: receiver.records("--device", "last"), seconds=180)
    gateway.wait_until_delivered()
    status = gateway.status()
    held = {"hq": readings_of(receiver.records("--all"))}
    for name, server in station.third_parties.items():
        held[name] = [(each.device, each.values, each.time) for each in server.readings()]
    heard = Counter(device for device, *_ in held["hq"])
    print("Readings:", ", ".join(f"{count} {name}" for name, count in sorted(heard.items())))
    print(f"Acknowledged: {ledger.acknowledged}. Losses: {status['losses']}")
    print(f"Removed by retention: {status['retention']['removed']}")
    devices = {*UNACKNOWLEDGED, *(entry.device for entry in ledger.entries.values())}
    faults = [f"nothing came from {name}" for name in devices - set(heard)]
    for name, readings in held.items():
        ours = [each for each in readings if each[0] not in UNACKNOWLEDGED]
        excused = status["losses"]["withheld"].get(name, 0)
        faults += [f"{name}: {fault}" for fault in ledger.faults(ours, excused)]
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    asked, ledger = parser.parse_args(), Ledger()
    with Station() as station:
        samples = soak(station, ledger, asked.minutes, random.Random(asked.seed))
        print(gauges.table(samples, asked.minutes), flush=True)
        faults = gauges.growth(samples) + audit(station, ledger)
        station.gateway.stop()
        print("\n".join(faults) or "All is flat, and each reading is at each upstream once.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
