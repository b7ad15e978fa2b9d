"""The table's rows: which scenario gives each figure, and what Waystation must reach."""

from collections.abc import Callable
from typing import NamedTuple

from tests.bench.scenarios import backlog, burst, idle, restart, steady, trickle


class Target(NamedTuple):
    limit: float
    relative: bool = False  # a multiple of ThingsBoard's figure
    at_least: bool = False

    def __str__(self):
        return f"{'>=' if self.at_least else '<='} {self.limit:,g}{' x' if self.relative else ''}"

    def is_met(self, figure, ratio):
        """None when the figure that it needs was not measured."""
        value = ratio if self.relative else figure
        if value is None:
            return None
        return value >= self.limit if self.at_least else value <= self.limit


class Row(NamedTuple):
    label: str
    scenario: Callable
    target: Target | None


ROWS = {
    "burst": Row("Burst, msg/s", burst, Target(5, relative=True, at_least=True)),
    "cpu": Row("CPU-s per 1,000 messages", burst, Target(0.2, relative=True)),
    "rss-idle": Row("RSS idle, MiB", idle, Target(37)),
    "rss-burst": Row("RSS peak in a burst, MiB", burst, Target(60)),
    "rss-backlog": Row("RSS peak with a backlog, MiB", backlog, Target(60)),
    "cpu-idle": Row("Idle CPU, %", idle, Target(0.1)),
    "start": Row("Start to first message, s", restart, Target(0.5, relative=True)),
    "start-backlog": Row("Start with a backlog, s", backlog, Target(0.5, relative=True)),
    "uplink-backlog": Row("Uplink bytes per message, backlog", backlog, Target(9)),
    "uplink-1": Row("Uplink bytes per message, 1 msg/s", trickle, Target(60)),
    "disk": Row("Disk bytes per buffered message, stopped", backlog, Target(200)),
    "disk-running": Row("Disk bytes per buffered message, running", backlog, None),
    "written-1": Row("Bytes written per message, 1 msg/s", trickle, Target(10_000)),
    "written-100": Row("Bytes written per message, 100 msg/s", steady, Target(1000)),
    "latency-p50": Row("Latency p50 at 100 msg/s, ms", steady, Target(1, relative=True)),
    "latency-p99": Row("Latency p99 at 100 msg/s, ms", steady, Target(1, relative=True)),
}
