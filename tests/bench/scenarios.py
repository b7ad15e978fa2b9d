"""The measurements. Each takes a kind of gateway, and returns its figures by row name."""

import statistics
import time

from tests.bench.trial import running
from tests.bench.workload import BURST

IDLE_SECONDS = 30
TRICKLE_SECONDS = 60  # long enough to pay for a keep-alive
STEADY_SECONDS = 20


def burst(gateway_class):
    with running(gateway_class, for_burst=True) as trial:
        packets = trial.prepare(BURST)
        cpu_before, began = trial.process.cpu_seconds(), time.monotonic()
        trial.publish(packets)
        trial.wait_for_all()
        return {
            "burst": BURST / (time.monotonic() - began),
            "cpu": (trial.process.cpu_seconds() - cpu_before) / BURST * 1000,
            "rss-burst": trial.process.peak_rss_mib(),
        }


def idle(gateway_class):
    with running(gateway_class) as trial:
        cpu_before = trial.process.cpu_seconds()
        time.sleep(IDLE_SECONDS)
        return {
            "cpu-idle": (trial.process.cpu_seconds() - cpu_before) / IDLE_SECONDS * 100,
            "rss-idle": trial.process.rss_mib(),
        }


def restart(gateway_class):
    """One message waits in the gateway's session at the broker."""
    with running(gateway_class) as trial:
        times = []
        for _ in range(3):
            trial.stop()
            trial.publish(trial.prepare(1))
            times.append(trial.time_start())
            trial.settle()
        return {"start": statistics.median(times)}


def backlog(gateway_class):
    """Buffer a burst while the uplink is down, restart, and drain it."""
    with running(gateway_class, relayed=True) as trial:
        trial.uplink.stop()
        trial.settle()
        trial.publish(trial.prepare(BURST))
        trial.process.wait_until(
            lambda: trial.gateway.count_buffered() >= BURST, "buffer the burst", interval=1
        )
        trial.settle()
        disk_running, rss_buffering = trial.disk_bytes(), trial.process.peak_rss_mib()
        trial.stop()
        disk_stopped, uplink_before = trial.disk_bytes(), trial.uplink.bytes
        trial.uplink.start()
        start = trial.time_start()
        trial.wait_for_all()
        trial.settle()
        return {
            "disk": disk_stopped / BURST,
            "disk-running": disk_running / BURST,
            "start-backlog": start,
            "uplink-backlog": (trial.uplink.bytes - uplink_before) / BURST,
            "rss-backlog": max(rss_buffering, trial.process.peak_rss_mib()),
        }


def trickle(gateway_class):
    """One message a second."""
    with running(gateway_class, relayed=True) as trial:
        uplink_before, written_before = trial.uplink.bytes, trial.process.bytes_written()
        published, _ = trial.publish_steadily(1, TRICKLE_SECONDS)
        trial.settle()
        return {
            "uplink-1": (trial.uplink.bytes - uplink_before) / len(published),
            "written-1": (trial.process.bytes_written() - written_before) / len(published),
        }


def steady(gateway_class):
    """A hundred messages a second."""
    with running(gateway_class) as trial:
        earlier, written_before = trial.gateway.count_arrived(), trial.process.bytes_written()
        published_at, arrived_at = trial.publish_steadily(100, STEADY_SECONDS)
        trial.settle()
        written = trial.process.bytes_written() - written_before
        arrivals = trial.gateway.arrivals()
    first_arrivals = list(dict.fromkeys((reading.device, reading.ts) for reading in arrivals))
    latencies = [
        (seen - published_at[message]) * 1000
        for message, seen in zip(first_arrivals[earlier:], arrived_at, strict=True)
    ]
    percentiles = statistics.quantiles(latencies, n=100)
    return {
        "written-100": written / len(published_at),
        "latency-p50": percentiles[49],
        "latency-p99": percentiles[98],
    }
