"""The thread that all codecs run on."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Final, TypeVar, cast

T = TypeVar("T")

_CHECK_SECONDS: Final = 0.1


class StuckError(Exception):
    """The job was left to finish by itself, and its thread ends with it."""

    def __init__(self, thread: threading.Thread) -> None:
        self.thread = thread


class _Servant(threading.Thread):
    """Two bare queues, as a `Future` costs a tenth as much as a codec's whole run."""

    def __init__(self) -> None:
        # A daemon, which no executor's thread is, so that a stuck one does not hold up our exit.
        super().__init__(name="codecs", daemon=True)
        self.jobs: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()
        self.outcomes: SimpleQueue[Any] = SimpleQueue()
        self.start()

    def run(self) -> None:
        for job in iter(self.jobs.get, None):
            try:
                self.outcomes.put(job())
            except Exception as error:  # it is the caller's to handle
                self.outcomes.put(error)

    def outcome(self, job: Callable[[], Any], patience: float) -> Any:
        assert self.ident is not None
        cpu_clock = time.pthread_getcpuclockid(self.ident)
        deadline = time.clock_gettime(cpu_clock) + patience
        self.jobs.put(job)
        while True:
            with suppress(Empty):
                return self.outcomes.get(timeout=_CHECK_SECONDS)
            if time.clock_gettime(cpu_clock) > deadline:
                raise StuckError(self)


class Worker:
    """Does one job at a time.

    The engine cannot interrupt some built-ins, such as joining an array of a billion holes. A
    thread that is stuck in one is left behind, and the next job gets a new thread.
    """

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._servant: _Servant | None = None

    def run(self, job: Callable[[], T], patience: float) -> T:
        """`patience` is in seconds of the thread's CPU, so a busy machine does not use it up."""
        with self._turn:
            servant = self._servant = self._servant or _Servant()
            try:
                outcome = servant.outcome(job, patience)
            except BaseException:  # or its late outcome would pass for the next job's
                servant.jobs.put(None)
                self._servant = None
                raise
        if isinstance(outcome, Exception):
            raise outcome
        return cast(T, outcome)
