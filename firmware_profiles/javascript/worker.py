"""The thread that all codecs run on."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, Final, TypeAlias, TypeVar

T = TypeVar("T")
_Job: TypeAlias = tuple[Callable[[], Any], Future[Any]]

_CHECK_SECONDS: Final = 0.1


class StuckError(Exception):
    """The job was left to finish by itself."""

    def __init__(self, job: Future[Any]) -> None:
        self.job = job


class Worker:
    """Does one job at a time.

    The engine cannot interrupt some built-ins, such as joining an array of a billion holes. A
    thread that is stuck in one is left behind, and the next job gets a new thread.
    """

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._jobs: SimpleQueue[_Job | None] | None = None
        self._cpu_clock = 0

    def run(self, job: Callable[[], T], patience: float) -> T:
        """`patience` is in seconds of the thread's CPU, so a busy machine does not use it up."""
        future: Future[T] = Future()
        with self._turn:
            jobs = self._jobs or self._start()
            deadline = time.clock_gettime(self._cpu_clock) + patience
            jobs.put((job, future))
            while not wait([future], _CHECK_SECONDS).done:
                if time.clock_gettime(self._cpu_clock) > deadline:
                    jobs.put(None)
                    self._jobs = None
                    raise StuckError(future)
        return future.result()

    def _start(self) -> "SimpleQueue[_Job | None]":
        self._jobs = SimpleQueue()
        # A daemon, which no executor's thread is, so that a stuck one does not hold up our exit.
        thread = threading.Thread(target=_serve, args=(self._jobs,), name="codecs", daemon=True)
        thread.start()
        assert thread.ident is not None
        self._cpu_clock = time.pthread_getcpuclockid(thread.ident)
        return self._jobs


def _serve(jobs: "SimpleQueue[_Job | None]") -> None:
    for job, future in iter(jobs.get, None):
        try:
            future.set_result(job())
        except Exception as error:  # it is the caller's to handle
            future.set_exception(error)
