"""What a process holds, sampled over time, and whether that is flat."""

import re
import statistics
from pathlib import Path
from typing import NamedTuple

from waystation.store.database import WAL_SIZE

PERIODS = 10
_WARM_UP = 3  # periods, in which caches fill and retention sets in
_MIB = 2**20


class Sample(NamedTuple):
    rss_mib: float
    descriptors: int
    threads: int
    wal_mib: float
    store_mib: float


# By how much a period's median may exceed that of the first after the warm-up.
_SLACK = {"rss_mib": 2, "descriptors": 3, "threads": 2, "wal_mib": 0.5}
_LARGEST_WAL_MIB = 2 * WAL_SIZE / _MIB


def sample(pid, store):
    status = Path(f"/proc/{pid}/status").read_text()
    rss, threads = (int(re.search(rf"{name}:\s*(\d+)", status)[1]) for name in ("VmRSS", "Threads"))
    descriptors = len([*Path(f"/proc/{pid}/fd").iterdir()])
    wal, main = (Path(f"{store}{end}").stat().st_size / _MIB for end in ("-wal", ""))
    return Sample(rss / 1024, descriptors, threads, wal, main)


def _by_period(samples, summary):
    edges = [len(samples) * n // PERIODS for n in range(PERIODS + 1)]
    periods = [samples[edges[n] : edges[n + 1]] for n in range(PERIODS)]
    return [Sample(*map(summary, zip(*period, strict=True))) for period in periods]


def table(samples, minutes):
    lines = ["minute" + "".join(f"{name:>16}" for name in Sample._fields) + "   median (highest)"]
    periods = zip(_by_period(samples, statistics.median), _by_period(samples, max), strict=True)
    for number, (medians, peaks) in enumerate(periods, 1):
        cells = [f"{a:.4g} ({b:.4g})" for a, b in zip(medians, peaks, strict=True)]
        lines.append(f"{minutes * number / PERIODS:6.1f}" + "".join(f"{c:>16}" for c in cells))
    return "\n".join(lines)


def growth(samples):
    """A sentence for each gauge that is not flat."""
    first, *later = _by_period(samples, statistics.median)[_WARM_UP:]
    faults = [
        f"{name} grew from {getattr(first, name):.4g} to {highest:.4g}"
        for name, slack in _SLACK.items()
        if (highest := max(getattr(each, name) for each in later)) > getattr(first, name) + slack
    ]
    if (largest := max(each.wal_mib for each in samples)) > _LARGEST_WAL_MIB:
        faults.append(f"the WAL reached {largest:.4g} MiB")
    return faults
