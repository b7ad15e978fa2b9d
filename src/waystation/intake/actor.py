"""The intake actor, which gathers what sources hand over into group commits."""

import logging
import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final, NoReturn
from weakref import WeakSet

import trio

from waystation.clock import Clock, Stamp
from waystation.config.gateway import HEARTBEAT_SOURCE, GatewayConfig
from waystation.crew import UPSTREAM_RETRY
from waystation.errors import LinkError
from waystation.intake import waiting
from waystation.intake.admission import Admission
from waystation.intake.batches import Batch, Tally
from waystation.intake.inlet import SourceInlet
from waystation.intake.pipeline import Pipeline
from waystation.intake.redecoding import Redecoding
from waystation.intake.sorting import Sorter
from waystation.liveness.monitor import Monitor
from waystation.store.worker import Worker
from waystation.supervisor import Health, supervise
from waystation.timekeeping.keeper import Keeper
from waystation.transport import Arrival

log = logging.getLogger(__name__)

# A commit writes several pages however little it holds, so small ones are spaced out.
COMMIT_SPACING: Final = 0.25
WORTH_A_COMMIT: Final = 64
_MAX_GROUP_ARRIVALS: Final = 4096
_MAX_GROUP_BYTES: Final = 512 * 1024
_LAST_DECODING: Final = 0.75
_QUEUED_BATCHES: Final = 8
_RADIOS_PATIENCE: Final = 10.0  # with a failing store, after which the kernel would drop unseen
_COORDINATE: Final = re.compile(r"\d+\.\d{3,}")  # a problem may quote the name of a value


class Submission:
    def __init__(self, batch: Batch, hurry: bool) -> None:
        self.batch = batch
        self.hurry = hurry
        self._tally = Tally()
        self._done = trio.Event()

    @property
    def is_committed(self) -> bool:
        return self._done.is_set()

    async def committed(self) -> Tally:
        await self._done.wait()
        return self._tally

    def settle(self, tally: Tally) -> None:
        self._tally = tally
        self._done.set()


class Intake:
    def __init__(
        self,
        pipeline: Pipeline,
        worker: Worker,
        clock: Clock,
        monitor: Monitor,
        sorter: Sorter,
        admission: Admission,
    ) -> None:
        self.admission = admission
        self.clock = clock
        self.monitor = monitor
        self.sorter = sorter
        self.keeper = Keeper(clock, self.flush)
        self.after_commit: Callable[[], None] = lambda: None
        self._has_started = False
        self.next_commit = trio.Event()
        self._attempted = trio.Event()
        self._has_earlier_frames = trio.Event()
        self._is_finishing = False
        self._failing_since = math.inf
        self._pipeline = pipeline
        self._worker = worker
        self._send, self._receive = trio.open_memory_channel[Submission](_QUEUED_BATCHES)
        # Outlives a run, so that what a failed commit held is tried again.
        self._group: list[Submission] = []
        self._arrivals = self._bytes = 0
        # Weak, so that one whose sender gave up before it was queued is forgotten.
        self._submitted = submitted = WeakSet[Submission]()
        admission.queued = lambda: [each.batch for each in submitted if not each.is_committed]

    def inlet(self, source: str) -> SourceInlet:
        return SourceInlet(self, source)

    async def enqueue(self, batch: Batch, hurry: bool) -> Submission:
        self._submitted.add(submission := Submission(batch, hurry))
        try:
            self._send.send_nowait(submission)  # even if cancelled: a radio cannot repeat itself
        except trio.WouldBlock:
            if batch.source in self.admission.radios and batch.arrivals:
                await self._queue_or_drop(submission)
            else:
                await self._send.send(submission)
        return submission

    async def _queue_or_drop(self, submission: Submission) -> None:
        while (deadline := self._failing_since + _RADIOS_PATIENCE) > trio.current_time():
            with trio.move_on_at(min(deadline, trio.current_time() + _RADIOS_PATIENCE)):
                await self._send.send(submission)
                return
        self.admission.drop(submission.batch)
        submission.settle(Tally())

    def unstored(self) -> list[Batch]:
        """What radios handed over, once it has stopped without storing that."""
        with suppress(trio.WouldBlock):
            while True:
                self._hold(self._receive.receive_nowait())
        return [each.batch for each in self._group if each.batch.source in self.admission.radios]

    async def run(self, health: Health) -> NoReturn:
        if not self._has_started:
            self._note_attempt()
            await self._worker.run(self._pipeline.close_liveness)
            self._has_started = True
        async with trio.open_nursery() as nursery:
            nursery.start_soon(supervise, self._catch_up, Health("earlier frames"), UPSTREAM_RETRY)
            await self._collect(health)
        raise AssertionError("collecting never ends")

    async def _catch_up(self, health: Health) -> NoReturn:
        """In short steps, between which commits take their turn."""
        while True:
            await self._has_earlier_frames.wait()
            self._has_earlier_frames = trio.Event()
            try:
                while not self._is_finishing and await self._take_step():
                    health.worked()
                    self.announce_commit()
            except BaseException:
                self._has_earlier_frames.set()
                raise

    async def _take_step(self) -> bool:
        has_more = await self._worker.run(self._pipeline.catch_up)
        if batches := await self._worker.run(waiting.next_turn, self._pipeline.recall):
            tallies, space = await self._worker.run(self._pipeline.commit_and_measure, batches)
            self.admission.note(space)
            for batch, tally in zip(batches, tallies, strict=True):
                self._learn(batch, tally)
        return has_more or bool(batches)

    async def _collect(self, health: Health) -> NoReturn:
        not_before = 0.0
        if not self._group:
            health.up("collecting")
        while True:
            if not self._group:
                self._hold(await self._receive.receive())
            with trio.move_on_at(not_before):
                while self._arrivals < WORTH_A_COMMIT and not self._is_urgent():
                    self._hold(await self._receive.receive())
            not_before = trio.current_time() + COMMIT_SPACING
            try:
                await self._commit()
            except LinkError:
                self._failing_since = min(self._failing_since, trio.current_time())
                await self.admission.look()
                raise
            finally:
                self._note_attempt()
            self._failing_since = math.inf
            health.up("collecting")
            health.worked()

    async def record(
        self,
        source: str,
        stamp: Stamp,
        arrivals: list[Arrival],
        remember: dict[str, Any] | None = None,
    ) -> None:
        """Queue what the gateway itself has to say."""
        await self.enqueue(Batch(source, stamp, arrivals, remember=remember or {}), hurry=False)

    async def recall(self, source: str, key: str) -> Any:
        return await self._worker.run(self._pipeline.recall, source, key)

    async def register_devices(self) -> None:
        """Have the store know the config's. Their earlier frames follow in the background."""
        self._has_earlier_frames.set()
        await self._worker.run(self._pipeline.register)
        self.announce_commit()

    async def configure(self, config: GatewayConfig) -> None:
        await self._worker.run(self._pipeline.configure, config)
        self.monitor.configure(config)
        self.sorter.configure(config)

    async def prove_progress(self) -> None:
        """Return once what waits now has been tried, even if the disk refuses it."""
        if self._group or self._receive.statistics().current_buffer_used:
            await self._attempted.wait()
        await self._worker.run(lambda: None)

    async def redecode(self, run: Redecoding) -> Redecoding:
        run = await self._worker.run(self._pipeline.redecode, run)
        self.announce_commit()
        return run

    async def finish(self) -> None:
        """Commit what is left once the sources have stopped, however slow its profiles are."""
        self._is_finishing = True
        with trio.move_on_after(_LAST_DECODING):
            await self.flush()
        self._pipeline.out_of_time.set()
        await self.flush()

    async def flush(self) -> None:
        """Return once all that was submitted is on disk."""
        await (await self.inlet("").submit([], hurry=True)).committed()

    def _note_attempt(self) -> None:
        self._attempted.set()
        self._attempted = trio.Event()

    def _is_urgent(self) -> bool:
        return self._group[-1].hurry or self._bytes >= _MAX_GROUP_BYTES

    def _hold(self, submission: Submission) -> None:
        self._group.append(submission)
        self._arrivals += len(submission.batch.arrivals)
        self._bytes += sum(len(arrival.payload) for arrival in submission.batch.arrivals)

    async def _commit(self) -> None:
        while self._arrivals < _MAX_GROUP_ARRIVALS and self._bytes < _MAX_GROUP_BYTES:
            try:
                self._hold(self._receive.receive_nowait())
            except trio.WouldBlock:
                break
        for submission in self._group:
            submission.batch = self.admission.without_unstorable(submission.batch)
        batches = [submission.batch for submission in self._group]
        # As late as possible, as a heartbeat on another connection may lag its data a little.
        for batch in batches if self.monitor.watched else ():
            for arrival in batch.arrivals if batch.source != HEARTBEAT_SOURCE else ():
                arrival.clock = self.monitor.clock_for(arrival.sender, batch.stamp)
        began = trio.current_time()
        tallies, space = await self._worker.run(self._pipeline.commit_and_measure, batches)
        if trio.current_time() - began > waiting.DEVICES_SHARE:  # or no frame was left to wait
            self._has_earlier_frames.set()
        group, self._group, self._arrivals, self._bytes = self._group, [], 0, 0
        self.admission.note(space)
        for submission, tally in zip(group, tallies, strict=True):
            submission.settle(tally)
            self._learn(submission.batch, tally)
        self.announce_commit()
        if self.admission.unsaved_losses:
            await self.admission.save_losses(self.clock.stamp().at)

    def _learn(self, batch: Batch, tally: Tally) -> None:
        self.monitor.note_data(tally.ages)
        waited = self.clock.stamp().at - batch.stamp.at if tally.heartbeats else 0
        for path, sender, time in tally.heartbeats:
            self.monitor.beat(batch.source, path, sender, None if time is None else time + waited)
        if tally.fix_time is not None:
            self.keeper.hear_fix(tally.fix_time, batch.stamp.uptime)
        for problem in tally.problems:
            sender, text = problem.sender or "an unknown sender", _COORDINATE.sub("#", problem.text)
            log.warning("%s: kept a bad frame from %.140s: %s", batch.source, sender, text)

    def announce_commit(self) -> None:
        self.after_commit()
        self.next_commit.set()
        self.next_commit = trio.Event()
