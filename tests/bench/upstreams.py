"""Drain a backlog of workload W to each upstream: at full speed, then all at once on slow links."""

import argparse
import signal
import statistics
import time
from contextlib import ExitStack

from tests.bench import report
from tests.bench.paths import scratch_site, store_of
from tests.bench.process import Process
from tests.bench.slow_link import CUT_EVERY, RATE, SlowLink
from tests.bench.trial import SCRATCH
from tests.bench.workload import Fleet
from tests.support.broker import Mosquitto
from tests.support.mqtt_wire import publish_all
from tests.support.processes import COMMAND, source
from tests.support.relay import Relay
from tests.support.targets import KINDS, server_of
from waystation import control, times
from waystation.store.progress import ORDINARY

RECORDS = 200_000
MINUTES = 3
LIVE_EVERY = 1.3
_OPTIONS = {"waystation": {"devices": "*"}, "mqtt": {"conf": "max_inflight_messages 1000"}}


class Bench(ExitStack):
    def __init__(self, site, broker):
        super().__init__()
        self.site, self.broker = site, broker

    def server(self, kind):
        if kind == "waystation":
            for file in self.site.folder.glob("received.db*"):
                file.unlink()
        return self.enter_context(server_of(kind)(self.site.folder, **_OPTIONS.get(kind, {})))

    def start(self, upstreams=""):
        self.gateway = self.site.gateway(source("mqtt", self.broker.url) + upstreams)
        command = [COMMAND, "run", "-c", self.gateway.config]
        self.daemon = Process(command, self.site.folder / "gateway.log")
        self.callback(self.daemon.stop, signal.SIGTERM)
        self.daemon.wait_until(lambda: "subscribed" in self.daemon.output(), "subscribe", 0.002)

    def done(self):
        with control.connect(store_of(self.site)) as client:
            progress = client.ask(control.AskStatus(), control.LiveStatus).progress
        return {name: each.done[ORDINARY] for name, each in progress.items()}


def fill(bench):
    bench.start()
    readings = Fleet().readings(RECORDS, oldest=9 * 3600, newest=3600)
    publish_all(bench.broker.port, [(each.topic, each.payload) for each in readings])
    bench.daemon.wait_until(lambda: bench.gateway.status()["records"] == RECORDS, "fill", 0.5)


def at_full_speed(bench, kind):
    """Returns the bytes that a record takes at best."""
    server = bench.server(kind)
    relay = bench.enter_context(Relay(server.port))
    bench.start(server.settings(relay.port, name=f"fast-{kind}"))
    began, cpu = time.monotonic(), bench.daemon.cpu_seconds()
    bench.daemon.wait_until(lambda: bench.done()[f"fast-{kind}"].size == RECORDS, "drain", 0.05)
    seconds, cpu = time.monotonic() - began, bench.daemon.cpu_seconds() - cpu
    size, memory = relay.requested / RECORDS, bench.daemon.peak_rss_mib()
    print(f"{kind:12}{RECORDS / seconds:12,.0f}{RECORDS / cpu:16,.0f}{size:14.1f}{memory:10.0f}")
    return size


def on_slow_links(bench, sizes):
    servers = {kind: bench.server(kind) for kind in sizes}
    links = {kind: bench.enter_context(SlowLink(each.port)) for kind, each in servers.items()}
    began = time.monotonic()
    bench.start("".join(servers[kind].settings(links[kind].port, name=kind) for kind in sizes))
    sent, delays = [], {kind: {} for kind in sizes}
    while (now := time.monotonic()) < began + MINUTES * CUT_EVERY + 10:
        if now > began + 1 + len(sent) * LIVE_EVERY:
            publish_all(
                bench.broker.port, [("devices/live/telemetry", f'{{"ts":{times.now()},"n":1}}')]
            )
            sent.append(now)
        done = bench.done()
        for kind, seen in delays.items():
            for number in set(range(len(sent))) - seen.keys():
                if RECORDS + 1 + number in done[kind]:
                    seen[number] = time.monotonic() - sent[number]
        time.sleep(0.05)
    capacity = RATE * (now - began)
    print(
        f"\n{'':12}{'records/s':>12}{'link busy':>12}{'of the best':>13}   live, median and worst"
    )
    for kind, seen in delays.items():
        waits = [seen.get(number, now - at) for number, at in enumerate(sent)]
        useful = done[kind].size * sizes[kind] / capacity
        print(
            f"{kind:12}{done[kind].size / (now - began):12,.0f}"
            f"{links[kind].carried / capacity:12.0%}{useful:13.0%}"
            f"{statistics.median(waits):9.1f} s{max(waits):6.1f} s"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS)
    kinds, sizes = parser.parse_args().kinds, {}
    SCRATCH.mkdir(exist_ok=True)
    with scratch_site() as site, Mosquitto(site.folder) as broker:
        with Bench(site, broker) as bench:
            fill(bench)
        print(f"{'':12}{'records/s':>12}{'per CPU second':>16}{'bytes each':>14}{'peak MiB':>10}")
        for kind in kinds:
            with Bench(site, broker) as bench:
                sizes[kind] = at_full_speed(bench, kind)
        with Bench(site, broker) as bench:
            on_slow_links(bench, sizes)
    print(f"\n{report.hardware(SCRATCH)}")


if __name__ == "__main__":
    main()
