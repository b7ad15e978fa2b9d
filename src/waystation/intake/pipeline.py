"""One group commit: any number of batches of arrivals, in one synced transaction."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Final

import apsw
from msgspec import Struct, field
from msgspec.structs import replace

from waystation.clock import Stamp
from waystation.config.gateway import GatewayConfig
from waystation.intake.decoding import Decoder, Outcome
from waystation.intake.directory import Directory
from waystation.intake.redecoding import Redecoding, Step
from waystation.matching import reconcile
from waystation.merging import Effect
from waystation.model import INVALID, LOG_PATHS, digest
from waystation.store.gateway import GatewayStore
from waystation.store.inbox import Letter
from waystation.transport import MAX_PAYLOAD, Arrival, Unwrapping

log = logging.getLogger(__name__)

_MAX_HELD_RECORDS: Final = 2048
_MAX_TALLIED_PROBLEMS: Final = 10


class Batch(Struct):
    source: str
    stamp: Stamp
    arrivals: list[Arrival]
    forget_packet_ids: bool = False
    remember: tuple[str, Any] | None = None


class Problem(Struct):
    place: int  # of the arrival in its batch
    sender: str | None
    text: str


class Tally(Struct):
    """What became of a batch. A reading is either new or known; it is frames that are damaged."""

    new: int = 0
    known: int = 0
    damaged: int = 0
    invalid: int = 0  # of the new ones, conflicts included
    invalid_because: str | None = None  # for the first of them
    problems: list[Problem] = field(default_factory=list)  # the first few

    def add(self, other: "Tally", place: int) -> None:
        """Count in a later tally, whose first arrival has this place."""
        self.new += other.new
        self.known += other.known
        self.damaged += other.damaged
        self.invalid += other.invalid
        self.invalid_because = self.invalid_because or other.invalid_because
        self.problems += [replace(each, place=place + each.place) for each in other.problems]
        del self.problems[_MAX_TALLIED_PROBLEMS:]


class _Decoded(Struct, gc=False):
    event: int
    origin: int
    clock: int
    arrival: Arrival
    outcome: Outcome


class Pipeline:
    """All of it runs on the store's thread."""

    def __init__(self, store: GatewayStore, config: GatewayConfig) -> None:
        self._store = store
        self.configure(config)

    def configure(self, config: GatewayConfig) -> None:
        self._config = config
        self._decoder = Decoder(config, self._store.id)
        self._unwrapping: dict[str, Unwrapping] = {
            name: each for name, each in config.sources.items() if isinstance(each, Unwrapping)
        }
        self._directory: Directory | None = None

    def recall(self, source: str, key: str) -> Any:
        return self._store.memory(source).get(key)

    def redecode(self, run: Redecoding) -> Redecoding:
        run = replace(run)
        with self._transaction() as directory:
            # With a decoder of its own, as old counters must not disturb the live ones.
            Step(self._store, directory, Decoder(self._config, self._store.id)).take(run)
        return run

    def review_inbox(self, after: Letter | None) -> Letter | None:
        """Take in a page of frames if their senders are now known. Return where to go on."""
        with self._transaction() as directory:
            filing = _Filing(self._store, directory, self._decoder, self._unwrapping)
            page = self._store.inbox.page_after(after)
            for letter in page:
                if arrival := filing.admit(letter.source, letter.arrival):
                    filing.file(letter.source, letter.stamp, [(0, arrival)])
                    self._store.inbox.remove(letter)
            filing.flush()
        return page[-1] if page else None

    def commit(self, batches: Sequence[Batch]) -> list[Tally]:
        """Raises only if the store fails, and then the same batches can be tried again."""
        try:
            return self._commit(batches)
        except apsw.Error:
            raise
        except Exception:
            log.exception("intake failed on a message, which is kept undecoded")
        return [self._commit_one_by_one(batch) for batch in batches]

    @contextmanager
    def _transaction(self) -> Iterator[Directory]:
        directory, self._directory = self._directory, None  # it is void if this fails
        with self._store.transaction():
            directory = directory or Directory(self._store, self._config)
            yield directory
        self._directory = directory

    def _commit(self, batches: Sequence[Batch]) -> list[Tally]:
        with self._transaction() as directory:
            filing = _Filing(self._store, directory, self._decoder, self._unwrapping)
            tallies = [filing.take(batch) for batch in batches]
            filing.flush()
        return tallies

    def _commit_one_by_one(self, batch: Batch) -> Tally:
        """A fault in a plug-in or in us must cost only the message that provokes it."""
        total = Tally()
        for place, arrival in enumerate(batch.arrivals):
            try:
                (tally,) = self._commit([Batch(batch.source, batch.stamp, [arrival])])
            except apsw.Error:
                raise
            except Exception as error:
                problem = f"intake failed on it with {type(error).__name__}"
                bare = replace(arrival, problem=problem, link=None, path_time=None, port=None)
                bare.message_id, bare.id_window, bare.note = None, 0, None
                (tally,) = self._commit([Batch(batch.source, batch.stamp, [bare])])
            total.add(tally, place)
            batch.arrivals = batch.arrivals[1:]  # so that trying again after a failure skips it
        self._commit([replace(batch, arrivals=[])])
        return total


class _Filing:
    """Lives within one transaction."""

    def __init__(
        self,
        store: GatewayStore,
        directory: Directory,
        decoder: Decoder,
        unwrapping: dict[str, Unwrapping],
    ) -> None:
        self._store = store
        self._events = store.events
        self._directory = directory
        self._decoder = decoder
        self._unwrapping = unwrapping
        self._ledger = store.ledger()
        self._last_event = store.events.last_id()
        self._held = 0

    def take(self, batch: Batch) -> Tally:
        source, arrivals = batch.source, batch.arrivals
        if batch.forget_packet_ids:
            self.flush()
            self._events.forget_packet_ids(source)
        if batch.remember:
            self._store.memory(source).set(*batch.remember)
        if any(arrival.resent for arrival in arrivals):
            self.flush()
            arrivals = self._events.not_yet_stored(source, arrivals)
        admitted, strangers = [], []
        for place, arrival in enumerate(arrivals):
            if opened := self.admit(source, arrival):
                admitted.append((place, opened))
            else:
                strangers.append(arrival)
        if strangers:
            self._store.inbox.add(source, batch.stamp, strangers)
        return self.file(source, batch.stamp, admitted)

    def admit(self, source: str, arrival: Arrival) -> Arrival | None:
        """The arrival as it is to be stored, or None if it is a stranger's."""
        if len(arrival.payload) > MAX_PAYLOAD:
            arrival.problem = f"it is over {MAX_PAYLOAD // 1024} KiB, and only its start is kept"
            arrival.payload = arrival.payload[:4096]
        if source in self._unwrapping and arrival.problem is None:
            arrival = self._unwrapping[source].unwrap(arrival, self._store.memory(source))
        if arrival.unvouched and not self._directory.is_configured(arrival.sender):
            return None
        return arrival

    def file(self, source: str, stamp: Stamp, arrivals: list[tuple[int, Arrival]]) -> Tally:
        """The arrivals come with their places in their batch."""
        tally = Tally()
        clock = self._events.clocks.id_of(stamp.span)
        frames = []
        for place, arrival in arrivals:
            known = self._directory.look_up(source, arrival.path, arrival.sender)
            self._last_event += 1
            outcome = self._decoder.decode(self._last_event, source, stamp, arrival, known)
            if arrival.as_json is not None and known.profile is not None:
                arrival = replace(arrival, as_json=None)  # not worth its space
            frames.append(_Decoded(self._last_event, known.origin, clock, arrival, outcome))
            if outcome.remark is not None and outcome.remark.problem:
                problem = Problem(0, arrival.sender, outcome.remark.problem)
                tally.add(Tally(damaged=1, problems=[problem]), place)
            self._held += len(outcome.copies)
            if self._held >= _MAX_HELD_RECORDS:
                self._match(frames, stamp, tally)
                self.flush()
                frames = []
        self._match(frames, stamp, tally)
        return tally

    def flush(self) -> None:
        self._ledger.flush()
        self._events.flush()
        self._held = 0

    def _match(self, frames: list[_Decoded], stamp: Stamp, tally: Tally) -> None:
        ledger = self._ledger
        ledger.prefetch([copy.key for frame in frames for copy in frame.outcome.copies])
        for frame in frames:
            # A log is downloaded again and again, so only frames that add something are kept.
            keep = frame.arrival.path not in LOG_PATHS
            for copy in frame.outcome.copies:
                match = reconcile(ledger, copy)
                if (effect := match.effect) is Effect.CREATED:
                    tally.new += 1
                    if match.record.flags & INVALID:
                        reason = match.record.reason or "it disagrees with an earlier copy"
                        tally.add(Tally(invalid=1, invalid_because=reason), 0)
                else:
                    tally.known += 1
                keep = keep or effect is not Effect.COUNTED
            if (remark := frame.outcome.remark) is not None:
                if frame.arrival.path in LOG_PATHS:
                    remark.digest = digest(frame.origin, frame.arrival.payload)
                    keep = keep or not self._events.has_remark(remark.digest)
                if keep:
                    self._events.add_remark(frame.event, remark)
            if keep:
                self._events.add(frame.event, frame.origin, frame.clock, stamp.at, frame.arrival)
