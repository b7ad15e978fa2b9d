"""What a few zeroed pages cost, and how soon a large damaged store is collecting again."""

import logging
import random
import shutil
import signal
import statistics
import time

from tests.bench import report, stores
from tests.bench.paths import scratch_site, store_of
from tests.bench.process import Process
from tests.bench.trial import SCRATCH
from tests.bench.workload import Fleet
from tests.support.broker import Mosquitto
from tests.support.disks import zero_pages
from tests.support.inline import InlineGateway, message
from tests.support.mqtt_wire import publish_all
from tests.support.processes import COMMAND, source
from waystation.cli.common import load_gateway
from waystation.salvage.opening import for_command
from waystation.store.database import PAGE_SIZE

BACKLOG, PAGES, TRIALS = 30_000, 3, 40
LARGE = 2_000_000


def zeroed_pages(site):
    """Records that are missing after the copy, and after their frames are decoded again."""
    with InlineGateway(site.folder, "") as gateway:
        readings = Fleet().readings(BACKLOG, oldest=9 * 3600, newest=3600)
        arrivals = [message(each.payload.encode(), each.topic.split("/")[1]) for each in readings]
        gateway.take(*arrivals, at=time.time_ns() // 10**6)
        store = gateway.config.store_path
    sound = store.parent.rename(site.folder / "sound")
    for seed in range(TRIALS):
        shutil.copytree(sound, store.parent)
        pages = range(1, store.stat().st_size // PAGE_SIZE + 1)
        zero_pages(store, random.Random(seed).sample(pages, PAGES))
        with for_command(store, "it was damaged") as rebuilt:
            found = rebuilt.salvaging.report
        assert found.saved + found.lost == BACKLOG or found.lost_is_estimate, (seed, found)
        with InlineGateway(site.folder, "") as gateway:
            while gateway.pipeline.catch_up():
                pass
            (kept,) = gateway.store.connection.execute("SELECT count(*) FROM records")
        yield BACKLOG - found.saved, BACKLOG - kept[0]
        shutil.rmtree(store.parent)


def large_store(site, broker):
    gateway = site.gateway(source("mqtt", broker.url))
    stores.build(load_gateway(gateway.config, links=False), LARGE, devices=1000)
    zero_pages(store_of(site), [1])
    began = time.monotonic()
    daemon = Process([COMMAND, "run", "-c", gateway.config], site.folder / "gateway.log")
    try:
        daemon.wait_until(lambda: "subscribed" in daemon.output(), "subscribe")
        publish_all(broker.port, [("devices/new/telemetry", '{"a": 1}')])
        daemon.wait_until(lambda: gateway.records("--device", "new", "--last", "1h"), "collect")
        print(f"With {LARGE:,} records, a new one is stored after {time.monotonic() - began:.1f} s")
        while "salvage: finished" not in daemon.output():
            daemon.check_alive()
            time.sleep(0.5)
        seconds, peak = time.monotonic() - began, daemon.peak_rss_mib()
        print(
            f"and has all {gateway.status()['records']:,} after {seconds:.0f} s, in {peak:.0f} MiB"
        )
    finally:
        daemon.stop(signal.SIGTERM)


def main():
    logging.disable()
    SCRATCH.mkdir(exist_ok=True)
    with scratch_site() as site:
        copied, decoded = zip(*zeroed_pages(site), strict=True)
    print(f"{PAGES} pages of {BACKLOG:,} records, in {TRIALS} trials:")
    for when, counts in ("after the copy", copied), ("after decoding again", decoded):
        print(f"  missing {when}: mean {statistics.mean(counts):.1f}, at worst {max(counts)}")
    with scratch_site() as site, Mosquitto(site.folder) as broker:
        large_store(site, broker)
    print(f"\n{report.hardware(SCRATCH)}")


if __name__ == "__main__":
    main()
