"""The figures as a table, and the machine that gave them."""

import os
import platform
import re
import statistics
import subprocess
from pathlib import Path

from tests.bench import thingsboard
from tests.bench.rows import ROWS

VERDICTS = {True: "met", False: "missed", None: ""}


def summarise(name, samples):
    """One row, from each gateway's list of figures."""
    row = ROWS[name]
    theirs, ours = (
        statistics.median(samples[gateway]) if samples.get(gateway) else None
        for gateway in ("thingsboard", "waystation")
    )
    ratio = ours / theirs if theirs and ours is not None else None
    return {
        "label": row.label,
        "thingsboard": theirs,
        "waystation": ours,
        "ratio": ratio,
        "target": row.target and str(row.target),
        "met": row.target and row.target.is_met(ours, ratio),
        "samples": samples,
    }


def table(summaries):
    lines = [["Figure", f"ThingsBoard {thingsboard.VERSION}", "Waystation", "Ratio", "Target", ""]]
    for row in summaries:
        figures = [number(row[column]) for column in ("thingsboard", "waystation", "ratio")]
        lines.append([row["label"], *figures, row["target"] or "", VERDICTS[row["met"]]])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip("<>>><<", widths, strict=True))
    return "\n".join(layout.format(*line).rstrip() for line in lines)


def number(value):
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def file_system(folder):
    command = ["findmnt", "--noheadings", "--output", "FSTYPE", "--target", folder]
    return subprocess.check_output(command, text=True).split()[-1]


def hardware(folder):
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory:.1f} GiB, {file_system(folder)}, Linux {platform.release()}, "
        f"Python {platform.python_version()}"
    )
