"""An environment in which a process's wall clock is wrong, OpenSSL's included."""

import os
import subprocess

from tests.support.broker import program


def wrong_clock(folder, seconds):
    """The clock is off by this much until `set_clock` says otherwise."""
    command = [program("faketime"), "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    library = subprocess.check_output(command, text=True).strip()
    set_clock(folder, seconds)
    # This machine's kernel may well be synchronised, which a faked clock must not inherit.
    (folder / "sitecustomize.py").write_text(
        "import os, time, waystation.clock\n"
        "time.CLOCK_BOOTTIME = time.CLOCK_MONOTONIC  # which an old libfaketime would fake\n"
        f"marker = {str(folder / 'ntp')!r}\n"
        "waystation.clock.kernel_is_synchronised = lambda: os.path.exists(marker)\n"
    )
    return os.environ | {
        "LD_PRELOAD": library,
        "FAKETIME_TIMESTAMP_FILE": str(folder / "faketime"),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",  # with it, a timed wait on a lock spins
        "DONT_FAKE_MONOTONIC": "1",
        "PYTHONPATH": str(folder),
    }


def set_clock(folder, seconds, synchronised=False):
    (folder / "faketime.new").write_text(f"{seconds:+}\n")
    (folder / "faketime.new").replace(folder / "faketime")
    if synchronised:
        (folder / "ntp").touch()
