"""The beat of a live command, and the ways in which it ends."""

import select
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

_INTERVAL: Final = 0.25  # that of the gateway's commits


@contextmanager
def until_interrupted() -> Iterator[None]:
    """Ctrl-C, SIGTERM and a terminal that hangs up all end the block quietly."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield


def ticks(seconds: float | None) -> Iterator[None]:
    """At least one. They end early once nothing reads our output."""
    deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
    output = select.poll()
    output.register(sys.stdout, select.POLLERR | select.POLLHUP)
    yield
    while (left := deadline - time.monotonic()) > 0:
        if output.poll(1000 * min(left, _INTERVAL)):
            return
        yield
