"""Time workload W with rollups and without, and one late record in a large store."""

import argparse
import math
import signal
import statistics
import time
from contextlib import closing, contextmanager

from tests.bench import report
from tests.bench.gateway import open_read_only
from tests.bench.paths import scratch_site, store_of
from tests.bench.process import Process
from tests.bench.publisher import Publisher
from tests.bench.trial import BROKER_SETTINGS, SCRATCH
from tests.bench.workload import BURST, DEVICES, Fleet, Reading
from tests.support.broker import Mosquitto
from tests.support.processes import COMMAND, source
from waystation import control, times
from waystation.times import DAY, SECOND

ROLLUPS = '[derive]\nrollups = ["1m", "1h", "1d"]\n'
_NEWEST = "SELECT id FROM records WHERE type < 4 ORDER BY id DESC LIMIT 1"
STORED = 5_000_000
_SENSORS, _SENSOR_INTERVAL = 40, 5  # beside one vehicle, which gives a fix each second


class Running:
    def __init__(self, site, daemon, publisher, store):
        self.site, self.daemon, self.publisher, self._store = site, daemon, publisher, store

    def ask(self, sql):
        return self._store.execute(sql).fetchall()[0][0] or 0

    def send(self, readings):
        """Returns when it began, once all are stored."""
        packets, wanted = self.publisher.encode(readings), self.stored() + len(readings)
        began = time.monotonic()
        self.publisher.send(packets)
        self.daemon.wait_until(lambda: self.stored() >= wanted, "store them", 0.001)
        return began

    def stored(self):
        return self.ask("SELECT max(id) FROM events")

    def wait_for_delivery(self):
        newest = self.ask(_NEWEST)
        with control.connect(store_of(self.site)) as client:
            while (
                client.ask(control.AskStatus(), control.LiveStatus).progress["hq"].through < newest
            ):
                time.sleep(0.005)

    def wait_for_results(self, interval):
        newest = self.ask(_NEWEST)
        sql = f"""SELECT collected < {newest} OR EXISTS (
            SELECT 1 FROM dirty WHERE lane = 1 AND waits = 0) FROM lanes WHERE lane = 1"""
        while self.ask(sql):
            self.daemon.check_alive()
            time.sleep(interval)


@contextmanager
def running(settings, *, delivers):
    with scratch_site() as site, Mosquitto(site.folder, BROKER_SETTINGS) as broker:
        if delivers:
            site.receiver().start()
        upstream = site.upstream() if delivers else ""
        config = site.gateway(settings + source("mqtt", broker.url) + upstream).config
        daemon = Process([COMMAND, "run", "-c", config], site.folder / "gateway.log")
        try:
            daemon.wait_until(lambda: "subscribed" in daemon.output(), "subscribe")
            with (
                closing(Publisher(broker.port)) as publisher,
                closing(open_read_only(store_of(site))) as store,
            ):
                yield Running(site, daemon, publisher, store)
        finally:
            daemon.stop(signal.SIGTERM)


def workload(settings, count, seconds):
    """Messages a second until all are at the receiver, and until all rollups are right too."""
    with running(settings, delivers=True) as gateway:
        fleet = Fleet()
        gateway.send(fleet.readings(len(DEVICES), seconds + 2, seconds + 1))
        time.sleep(1)
        began = gateway.send(fleet.readings(count, seconds, 0))
        gateway.wait_for_delivery()
        delivered = time.monotonic() - began
        if settings:
            gateway.wait_for_results(0.02)
        return count / delivered, time.monotonic() - began, gateway.daemon.peak_rss_mib()


def compare():
    print(f"{'':44}{'without':>10}{'with':>10}{'share':>8}{'rollups done':>14}{'peak MiB':>10}")
    for title, count, seconds, runs in [
        ("A burst of 50,000", BURST, 5, 3),
        ("500,000 at full speed", 10 * BURST, 50, 1),
        ("200,000 a minute apart, a rollup for each", 4 * BURST, 12_000, 1),
    ]:
        pairs = [[workload(each, count, seconds) for each in ("", ROLLUPS)] for _ in range(runs)]
        plain = statistics.median(each[0][0] for each in pairs)
        rate, done, memory = sorted(each[1] for each in pairs)[runs // 2]
        print(
            f"{title:44}{plain:10,.0f}{rate:10,.0f}{rate / plain:8.0%}{done:12.1f} s{memory:10.0f}",
            flush=True,
        )


def drive(second):
    """A van that drives for two hours in each six."""
    driven = second // 21_600 * 7200 + min(second % 21_600, 7200)
    return {"lat": round(-24 + math.sin(driven / 900) / 10, 6), "lon": round(31 + driven / 1e6, 6)}


def astray(second):
    return drive(second) | {"lon": drive(second)["lon"] + 0.0003}


def history(start, first, last):
    for second in range(first, last):
        yield Reading("van", start + second * SECOND, drive(second))
        for sensor in range(second % _SENSOR_INTERVAL, _SENSORS, _SENSOR_INTERVAL):
            values = {"temperature": second % 300 / 10, "battery": 3.6}
            yield Reading(f"sensor-{sensor}", start + second * SECOND, values)


def late_records():
    seconds, start = STORED // (1 + _SENSORS // _SENSOR_INTERVAL), times.now() - 8 * DAY
    with running(ROLLUPS + "tracks = true\n", delivers=False) as gateway:
        for first in range(0, seconds, 10_000):
            gateway.send(list(history(start, first, min(first + 10_000, seconds))))
        gateway.wait_for_results(0.5)
        print(f"\nOne late record among {gateway.stored():,}, from its commit to its results':")
        time.sleep(30)  # the pause that follows so much work
        for title, device, offset, values in [
            ("A measurement", "sensor-7", 3600, lambda _: {"temperature": 99.5}),
            ("A fix in the middle of an idle period", "van", 14_400, astray),
            ("A fix that moves a 4-hour idle period", "van", 7300, astray),
            ("A fix an hour before the end of its trip", "van", 3600, astray),
        ]:
            delays, changes = [], []
            for second in range(offset, seconds, 21_600)[:25:5]:
                before = gateway.ask("SELECT max(changed) FROM records WHERE changed > 0")
                gateway.send([Reading(device, start + second * SECOND + 500, values(second))])
                began = time.monotonic()
                gateway.wait_for_results(0.0005)
                delays.append((time.monotonic() - began) * 1000)
                changes.append(
                    gateway.ask(f"SELECT count(*) FROM records WHERE changed > {before}")
                )
                time.sleep(2.5)
            timing = f"{statistics.median(delays):6.0f} ms, at worst {max(delays):.0f}"
            print(f"{title:44}{timing}; {max(changes)} results revised")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["rates", "late"])
    only = parser.parse_args().only
    SCRATCH.mkdir(exist_ok=True)
    if only != "late":
        compare()
    if only != "rates":
        late_records()
    print(f"\n{report.hardware(SCRATCH)}")


if __name__ == "__main__":
    main()
