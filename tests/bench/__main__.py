"""Measure Waystation beside ThingsBoard's gateway.

The exit status is 1 if a measurement failed, a message was lost or altered, or Waystation
repeated one. A missed target is only shown.
"""

import argparse
import json
import signal
import sys
import warnings
from pathlib import Path

from tests.bench import BenchError, namespace, report, scenarios, thingsboard
from tests.bench.rows import ROWS
from tests.bench.trial import SCRATCH
from tests.bench.waystation import Waystation

GATEWAYS = {gateway.name: gateway for gateway in (thingsboard.ThingsBoard, Waystation)}


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument("--only", choices=GATEWAYS, help="measure one gateway")
    parser.add_argument(
        "--rows",
        type=lambda text: text.split(","),
        default=list(ROWS),
        metavar="NAME,...",
        help=f"any of {', '.join(ROWS)}",
    )
    parser.add_argument(
        "--runs", type=int, default=3, metavar="N", help="bursts to take the median of (3)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"no row is called {unknown[0]!r}; choose from {', '.join(ROWS)}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder {options.json.parent}")
    return options


def measure(gateways, rows, runs):
    """Return {row: {gateway: [figure, ...]}}, what went wrong, and what else was noticed."""
    samples = {row: {gateway: [] for gateway in gateways} for row in rows}
    failures, notes = [], []
    for scenario in dict.fromkeys(ROWS[row].scenario for row in rows):
        # In turns, so that a slow spell of the machine falls on both.
        for gateway in gateways * (runs if scenario is scenarios.burst else 1):
            title = f"{scenario.__name__}, {gateway}"
            print(f"{title}: ", end="", file=sys.stderr, flush=True)
            try:
                with warnings.catch_warnings(record=True) as noticed:
                    figures = scenario(GATEWAYS[gateway])
            except BenchError as error:
                failures.append(f"{title}: {error}")
                print("failed", file=sys.stderr)
                continue
            notes += [f"{title}: {warning.message}" for warning in noticed]
            print(*(f"{k}={report.number(v)}" for k, v in figures.items()), file=sys.stderr)
            for row in figures.keys() & samples.keys():
                samples[row][gateway].append(figures[row])
    return samples, failures, notes


def main():
    options = parse_options()
    gateways = [options.only] if options.only else list(GATEWAYS)
    SCRATCH.mkdir(exist_ok=True)
    if report.file_system(SCRATCH) in ("tmpfs", "ramfs"):
        raise BenchError(f"{SCRATCH} is held in memory, where a synced commit costs nothing")
    if "thingsboard" in gateways:
        thingsboard.install()
    namespace.isolate()
    # Unwinding stops the child processes and removes their folders.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    samples, failures, notes = measure(gateways, options.rows, options.runs)
    rows = {name: report.summarise(name, figures) for name, figures in samples.items()}
    hardware = report.hardware(SCRATCH)
    print(f"\n{report.table(rows.values())}\n\n{hardware}")
    for failure in failures:
        print(f"FAILED, and left out of the table: {failure}")
    for note in notes:
        print(f"Note: {note}")
    if not failures and not notes:
        print("Every message arrived exactly once, with its time and values.")
    if options.json:
        results = {"hardware": hardware, "rows": rows, "failures": failures, "notes": notes}
        options.json.write_text(json.dumps(results, indent=2) + "\n")
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit("bench: interrupted")
