"""Simulate a gateway and a receiver through faults of every kind. A seed replays its run."""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.simulation.world import simulate

_MEMORY = Path("/dev/shm")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--runs", type=int, default=250)
    parser.add_argument("--cuts", type=int, default=40, help="of the gateway's power, in each run")
    parser.add_argument("--log", action="store_true", help="print both daemons' logs")
    asked, counts, failed = parser.parse_args(), Counter(), 0
    for seed in range(asked.seed, asked.seed + asked.runs):
        with tempfile.TemporaryDirectory(dir=_MEMORY if _MEMORY.is_dir() else None) as folder:
            outcome = simulate(Path(folder), seed, asked.cuts, print if asked.log else None)
        counts += outcome.counts
        failed += bool(outcome.faults)
        print(f"seed {seed} ({outcome.fingerprint[:12]}):", " | ".join(outcome.faults) or "ok")
        sys.stdout.flush()
    print(
        ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in sorted(counts.items()))
    )
    if failed:
        print(f"{failed} runs failed. Replay one with: --seed N --runs 1 --cuts {asked.cuts} --log")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
