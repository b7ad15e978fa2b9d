"""One gateway between a fresh broker and a fresh upstream, and the steps that scenarios take."""

import os
import tempfile
import time
import warnings
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.bench import BenchError
from tests.bench.publisher import Publisher
from tests.bench.relay import Relay
from tests.bench.workload import DEVICES, Fleet
from tests.support.broker import Mosquitto

# Beside the checkout, because the system's temporary folder is often held in memory.
SCRATCH = Path(__file__).resolve().parents[2] / ".tools"
BROKER_SETTINGS = "max_inflight_messages 1000\nmax_queued_messages 1000000"
POLL_INTERVAL = 0.002


@contextmanager
def running(gateway_class, relayed=False, for_burst=False):
    """A started gateway that has met every device. On leaving, what arrived is verified."""
    SCRATCH.mkdir(exist_ok=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory("", "bench-", SCRATCH)))
        gateway = gateway_class(folder)
        broker = stack.enter_context(Mosquitto(folder, BROKER_SETTINGS))
        upstream_port = stack.enter_context(gateway.serve_upstream())
        uplink = None
        if relayed:
            uplink = Relay(upstream_port)
            uplink.start()
            stack.callback(uplink.stop)
        gateway.configure(broker.port, uplink.port if uplink else upstream_port, for_burst)
        trial = Trial(gateway, stack.enter_context(closing(Publisher(broker.port))), uplink)
        trial.start()
        stack.callback(lambda: trial.process.kill())
        trial.warm_up()
        yield trial
        trial.verify()


class Trial:
    def __init__(self, gateway, publisher, uplink):
        self.gateway = gateway
        self.uplink = uplink
        self.process = None
        self._publisher = publisher
        self._fleet = Fleet()
        self._published = []

    def start(self):
        self.process = self.gateway.start()

    def stop(self):
        self.process.stop(self.gateway.stop_signal)

    def warm_up(self):
        self.process.wait_until(lambda: self.gateway.is_ready(self.process), "start")
        self.settle()
        self.publish(self._encode(self._fleet.readings(len(DEVICES), oldest=7, newest=6)))
        self.wait_for_all()
        self.settle()
        # What earlier trials left unwritten would slow this one's commits.
        os.sync()

    def settle(self):
        """Wait until the gateway has finished what it was doing."""

        def is_quiet():
            before = self.process.cpu_seconds()
            time.sleep(0.5)
            return self.process.cpu_seconds() - before < 0.1

        self.process.wait_until(is_quiet, "come to rest")

    def prepare(self, count):
        """Packets for `publish`, with readings of the last five seconds."""
        return self._encode(self._fleet.readings(count, oldest=min(5, count / 1000), newest=0))

    def publish(self, packets):
        self._publisher.send(packets)

    def publish_steadily(self, rate, seconds):
        """Return when each (device, ts) was published, and when each arrival was first seen."""
        count, before = rate * seconds, self.gateway.count_arrived()
        published_at, arrived_at = {}, []

        def note_arrivals():
            unseen = self.gateway.count_arrived() - before - len(arrived_at)
            arrived_at.extend([time.monotonic()] * unseen)
            return len(arrived_at) >= count

        began = time.monotonic()
        for number in range(count):
            while (early := began + number / rate - time.monotonic()) > 0:
                time.sleep(min(early, POLL_INTERVAL))
                note_arrivals()
            reading = self._fleet.reading(time.time())
            packet = self._encode([reading])
            published_at[reading.device, reading.ts] = time.monotonic()
            self.publish(packet)
        self.process.wait_until(note_arrivals, "deliver every message", POLL_INTERVAL)
        return published_at, arrived_at

    def wait_for_all(self):
        self._wait_for_arrivals(len(self._published))

    def time_start(self):
        """Start the gateway, and return the seconds until one more message is upstream."""
        before, began = self.gateway.count_arrived(), time.monotonic()
        self.start()
        self._wait_for_arrivals(before + 1)
        return time.monotonic() - began

    def disk_bytes(self):
        files = (path for path in self.gateway.data_folder.rglob("*") if path.is_file())
        return sum(path.stat().st_size for path in files)

    def verify(self):
        self.settle()  # so that a late repeat is caught too
        published = Counter(map(_comparable, self._published))
        arrived = Counter(map(_comparable, self.gateway.arrivals()))
        missing, surplus = published - arrived, arrived - published
        if self.gateway.may_repeat and arrived.keys() == published.keys() and surplus:
            # A fact about that gateway, which leaves its figures valid.
            note = f"{surplus.total():,} repeats came with the {published.total():,} messages"
            warnings.warn(note, stacklevel=1)
        elif missing or surplus:
            raise BenchError(
                f"of {published.total():,} messages, {missing.total():,} did not arrive as "
                f"published, and {surplus.total():,} arrived altered or once too often; "
                f"for example {next(iter(missing or surplus))}"
            )

    def _encode(self, readings):
        self._published += readings
        return self._publisher.encode(readings)

    def _wait_for_arrivals(self, count):
        self.process.wait_until(
            lambda: self.gateway.count_arrived() >= count,
            f"deliver {count:,} messages",
            POLL_INTERVAL,
        )


def _comparable(reading):
    return reading.device, reading.ts, *sorted(reading.values.items())
