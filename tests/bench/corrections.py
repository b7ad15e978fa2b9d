"""Time heartbeats under load, and a curation of a million records."""

import json
import signal
import threading
import time

from tests.bench import report
from tests.bench.paths import scratch_site, store_of
from tests.bench.process import Process
from tests.bench.trial import SCRATCH
from tests.support.broker import Mosquitto
from tests.support.mqtt_wire import publish_all
from tests.support.processes import COMMAND, source
from waystation import control, times

RECORDS = 1_000_000


def fill(broker, first):
    for start in range(0, RECORDS, 100_000):
        bodies = (
            json.dumps({"ts": first + n * 1000, "temperature": n % 300 / 10, "battery": 3.6})
            for n in range(start, start + 100_000)
        )
        publish_all(broker.port, [("devices/probe/telemetry", body) for body in bodies])


def slowest_heartbeat(site, broker, is_loaded):
    """Seconds from publishing a heartbeat until the gateway shows it, at worst."""
    worst, number = 0, 0
    while is_loaded():
        number, began = number + 1, time.monotonic()
        publish_all(broker.port, [(f"devices/beat-{number}/heartbeat", "")])
        with control.connect(store_of(site)) as client:
            while (
                client.ask(control.AskLiveness(), dict).get(f"beat-{number}", {}).get("liveness")
                != "quiet"
            ):
                time.sleep(0.005)
        worst = max(worst, time.monotonic() - began)
        time.sleep(0.25)
    return worst


def timed(label, action):
    began = time.monotonic()
    result = action()
    print(f"{label:52}{time.monotonic() - began:8.2f} s", flush=True)
    return result


def main():
    SCRATCH.mkdir(exist_ok=True)
    with scratch_site() as site, Mosquitto(site.folder) as broker:
        gateway = site.gateway(source("mqtt", broker.url, 'heartbeat = "1h"'))
        daemon = Process([COMMAND, "run", "-c", gateway.config], site.folder / "gateway.log")
        try:
            daemon.wait_until(lambda: "subscribed" in daemon.output(), "subscribe")
            publisher = threading.Thread(target=fill, args=(broker, times.now() - RECORDS * 1000))
            publisher.start()
            worst = slowest_heartbeat(site, broker, publisher.is_alive)
            print(f"{'The slowest heartbeat under full data load':52}{worst:8.2f} s")
            daemon.wait_until(lambda: gateway.status()["records"] == RECORDS, "fill", interval=1)

            arguments = ("curate", "--device", "probe", "--shift", "-2h", "--reason", "bench")
            before = daemon.peak_rss_mib()
            (done,) = timed(
                "curate all of them, with its preview", lambda: gateway.ask(*arguments, "-y")
            )
            assert done["records"] == RECORDS
            timed("curate --undo", lambda: gateway.ask("curate", "--undo", 1))
            after = daemon.peak_rss_mib()
            print(f"\nPeak RSS was {before:.0f} MiB before curating and {after:.0f} after.")
        finally:
            daemon.stop(signal.SIGTERM)
    print(f"\n{report.hardware(SCRATCH)}")


if __name__ == "__main__":
    main()
