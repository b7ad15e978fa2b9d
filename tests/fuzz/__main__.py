"""Runs each target in a process of its own, and goes on from the corpus of earlier runs."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.fuzz.table import MEGABYTES, SECONDS_FOR_AN_INPUT, TARGETS

WORK = Path(__file__).parents[2] / ".tools" / "fuzzing"


def fuzz(name, runs, seconds):
    """A row of the table, and whether the target came through."""
    corpus, log = WORK / name, WORK / f"{name}.log"
    corpus.mkdir(parents=True, exist_ok=True)
    options = {
        "runs": runs,
        "max_total_time": seconds,
        "max_len": TARGETS[name].max_length,
        "timeout": SECONDS_FOR_AN_INPUT,
        "rss_limit_mb": MEGABYTES,
        "entropic_scale_per_exec_time": 1,
        "print_final_stats": 1,
        "reload": 0,
        "artifact_prefix": f"{corpus}-",
    }
    flags = [f"-{key}={value}" for key, value in options.items()]
    with log.open("w") as output:
        for step in (flags, []):
            command = [sys.executable, "-m", "tests.fuzz.engine", name, corpus, *step]
            if failed := subprocess.call(command, stdout=output, stderr=output):
                break
    text = log.read_text(errors="replace")
    inputs = re.findall(r"number_of_executed_units: (\d+)", text) or [0]
    edges, features = (re.findall(r"cov: (\d+) ft: (\d+)", text) or [(0, 0)])[-1]
    verdict = f"FAILED: see {log}" if failed else "ok"
    return f"{name:20} {int(inputs[0]):>10,} {edges:>6} {features:>8}  {verdict}", not failed


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", epilog=", ".join(TARGETS))
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="all, unless some are named")
    parser.add_argument("--runs", type=int, default=1_000_000, help="inputs for each target")
    parser.add_argument("--seconds", type=int, default=0, help="stop each target after so long")
    given = parser.parse_args()
    if unknown := [name for name in given.targets if name not in TARGETS]:
        parser.error(f"there is no target {unknown[0]}; --help lists them")
    print(f"{'target':20} {'inputs':>10} {'edges':>6} {'features':>8}", flush=True)
    os.environ["SSL_CERT_FILE"] = os.devnull  # the system's take 20 ms for each config
    failures = 0
    for name in given.targets or TARGETS:
        row, is_sound = fuzz(name, given.runs, given.seconds)
        print(row, flush=True)
        failures += not is_sound
    return failures


if __name__ == "__main__":
    sys.exit(main())
