"""A child process, and what Linux has counted about it."""

import re
import subprocess
import time
from pathlib import Path

from tests.bench import BenchError

PATIENCE = 120


class Process:
    def __init__(self, command, log, env=None):
        self._log = log
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                command,
                cwd=log.parent,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def output(self):
        return self._log.read_text(errors="replace")

    def check_alive(self):
        if self._child.poll() is not None:
            raise self._failure(f"exited with status {self._child.returncode}")

    def wait_until(self, condition, what, interval=0.02):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self.check_alive()
            if time.monotonic() > deadline:
                raise self._failure(f"did not {what} within {PATIENCE} s")
            time.sleep(interval)

    def stop(self, signal):
        self._child.send_signal(signal)
        try:
            self._child.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            raise self._failure(f"did not stop within {PATIENCE} s") from None

    def kill(self):
        self._child.kill()
        self._child.wait()

    def cpu_seconds(self):
        # The id that clock_getcpuclockid(3) gives. /proc counts in 10 ms, too coarse for idling.
        return time.clock_gettime(~self._child.pid << 3 | 2)

    def rss_mib(self):
        return self._counter("status", "VmRSS") / 1024

    def peak_rss_mib(self):
        return self._counter("status", "VmHWM") / 1024

    def bytes_written(self):
        return self._counter("io", "write_bytes")

    def _counter(self, file, name):
        self.check_alive()
        text = Path(f"/proc/{self._child.pid}/{file}").read_text()
        return int(re.search(rf"^{name}:\s*(\d+)", text, re.MULTILINE)[1])

    def _failure(self, what):
        return BenchError(f"the {self._log.stem} {what}:\n{self.output()[-2000:]}")
