"""A thousand sensors, each reporting four values that wander."""

import json
import random
import time
from typing import NamedTuple

DEVICES = [f"dev-{number:04}" for number in range(1000)]
BURST = 50_000

# Times that rose in step with the order of publishing would compress to almost nothing.
LONGEST_TRANSIT_MS = 20


class Metric(NamedTuple):
    low: float
    high: float
    step: float  # the standard deviation from one reading to the next
    decimals: int | None


METRICS = {
    "temperature": Metric(10, 35, 0.2, 1),
    "humidity": Metric(20, 95, 0.5, 1),
    "battery": Metric(3.2, 4.2, 0.01, 2),
    "rssi": Metric(-115, -60, 2, None),
}


class Reading(NamedTuple):
    device: str
    ts: int
    values: dict

    @property
    def topic(self):
        return f"devices/{self.device}/telemetry"

    @property
    def payload(self):
        return json.dumps({"ts": self.ts, "values": self.values}, separators=(",", ":"))


class Fleet:
    """Every fleet gives the same devices and values in the same order; only the times differ."""

    def __init__(self):
        self._random = random.Random(1)
        self._yet_to_report = []
        self._last_ts = dict.fromkeys(DEVICES, 0)
        self._levels = {
            device: {name: self._random.uniform(m.low, m.high) for name, m in METRICS.items()}
            for device in DEVICES
        }

    def reading(self, published_at):
        if not self._yet_to_report:
            self._yet_to_report = self._random.sample(DEVICES, len(DEVICES))
        device = self._yet_to_report.pop()
        ts = int(published_at * 1000) - self._random.randint(1, LONGEST_TRANSIT_MS)
        ts = self._last_ts[device] = max(ts, self._last_ts[device] + 1)
        return Reading(device, ts, self._wander(self._levels[device]))

    def readings(self, count, oldest, newest):
        """Taken evenly from `oldest` to `newest` seconds ago."""
        first, interval = time.time() - oldest, (oldest - newest) / count
        return [self.reading(first + number * interval) for number in range(count)]

    def _wander(self, levels):
        for name, metric in METRICS.items():
            moved = self._random.gauss(levels[name], metric.step)
            levels[name] = min(max(moved, metric.low), metric.high)
        return {name: round(level, METRICS[name].decimals) for name, level in levels.items()}
