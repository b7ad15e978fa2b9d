"""A compiled codec, shared by its devices, and the time that it may cost the others."""

import json
import time
from functools import partial
from threading import Thread
from typing import Any, Final

import msgspec

from waystation.firmware_profiles.javascript import engine
from waystation.firmware_profiles.javascript.engine import LimitError, ScriptError
from waystation.firmware_profiles.javascript.worker import StuckError, Worker
from waystation.transports.bucket import Bucket

_WASTED_SHARE: Final = 0.05
_SHORT_LIMIT: Final = 0.005
# Time limits' worth of CPU before a run counts as stuck. Its retries can take four.
_PATIENCE: Final = 10
_MAX_STUCK_THREADS: Final = 2
_LOAD_LIMIT: Final = 1.0

_worker = Worker()


def allowance(seconds: float) -> Bucket:
    """Seconds that may be lost to runs that hit a limit. They come back at 5% of real time."""
    return Bucket(seconds, 1 / _WASTED_SHARE)


class Answer(msgspec.Struct):
    data: Any = None
    errors: list[str] = []
    warnings: list[str] = []
    thrown: str | None = None


class Codec:
    """Making one raises ScriptError or LimitError if the script cannot be loaded."""

    def __init__(self, source: str) -> None:
        self._allowance = allowance(1.0)
        self._stuck: list[Thread] = []
        self._program = _worker.run(partial(engine.compile_codec, source), float("inf"))
        self._spent = 0.0
        self.has_entry_point = not self._run('{"time": 0}', _LOAD_LIMIT, decode=False).errors
        # Enough for a sound frame, also with a large codec on a slow machine.
        self._short_limit = max(_SHORT_LIMIT, 10 * self._spent)

    def decode(self, frame: dict[str, Any], limit: float, device: Bucket) -> Answer:
        """A codec that keeps overrunning gets a short limit, which sound frames still meet. A
        device whose frames overrun even so is passed over for a while.
        """
        self._stuck = [thread for thread in self._stuck if thread.is_alive()]
        now = time.monotonic()
        if now < device.ready_at(0) or len(self._stuck) >= _MAX_STUCK_THREADS:
            raise LimitError("was not run, as it keeps overrunning; mend it and run redecode")
        if now < self._allowance.ready_at(0):
            limit = min(limit, self._short_limit)
        try:
            return self._run(msgspec.json.encode(frame).decode(), limit, decode=True)
        except LimitError:
            for bucket in (self._allowance, device):
                bucket.charge(time.monotonic(), self._spent)
            raise

    def _run(self, frame: str, limit: float, *, decode: bool) -> Answer:
        def timed() -> str:
            began = time.thread_time()
            try:
                return engine.run(self._program, frame, limit, decode=decode)
            finally:
                self._spent = time.thread_time() - began

        patience = max(_PATIENCE * limit, 0.5)
        try:
            text = _worker.run(timed, patience)
        except StuckError as error:
            self._stuck.append(error.thread)
            self._spent = patience
            raise LimitError(f"ran for over {limit * 1000:.0f} ms") from None
        try:
            answer = msgspec.convert(json.loads(text), Answer)
        except (ValueError, RecursionError):
            raise ScriptError("its result is nested too deep or malformed") from None
        if answer.thrown is not None:
            raise ScriptError(answer.thrown)
        return answer
