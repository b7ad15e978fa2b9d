"""One group commit: any number of batches of arrivals, in one synced transaction."""

import logging
from collections.abc import Sequence
from typing import Final

import apsw
from msgspec import Struct, field
from msgspec.structs import replace

from waystation import values
from waystation.clock import Stamp
from waystation.config.gateway import GatewayConfig
from waystation.intake.directory import Directory, Known
from waystation.intake.timing import Timing, has_own_time
from waystation.matching import reconcile
from waystation.merging import Effect
from waystation.model import LOG_PATHS, Delivery, Record, digest
from waystation.profile import Decoded
from waystation.store.events import Remark
from waystation.store.gateway import GatewayStore
from waystation.transport import MAX_PAYLOAD, Arrival

log = logging.getLogger(__name__)

_MAX_HELD_RECORDS: Final = 2048
_REMARKS_SPELLED_OUT: Final = 5
_MAX_TALLIED_PROBLEMS: Final = 10


class Batch(Struct):
    source: str
    stamp: Stamp
    arrivals: list[Arrival]
    forget_packet_ids: bool = False


class Problem(Struct):
    place: int  # of the arrival in its batch
    sender: str | None
    text: str


class Tally(Struct):
    """What became of a batch. A reading is either new or known; it is frames that are damaged."""

    new: int = 0
    known: int = 0
    damaged: int = 0
    problems: list[Problem] = field(default_factory=list)  # the first few

    def add(self, other: "Tally", place: int) -> None:
        """Count in a later tally, whose first arrival has this place."""
        self.new += other.new
        self.known += other.known
        self.damaged += other.damaged
        self.problems += [replace(each, place=place + each.place) for each in other.problems]
        del self.problems[_MAX_TALLIED_PROBLEMS:]


class _Decoded(Struct, gc=False):
    event: int
    origin: int
    clock: int
    arrival: Arrival
    copies: list[Record]
    remark: Remark | None


class Pipeline:
    def __init__(self, store: GatewayStore, config: GatewayConfig) -> None:
        self._store = store
        self._config = config
        self._directory: Directory | None = None

    def commit(self, batches: Sequence[Batch]) -> list[Tally]:
        """Raises only if the store fails, and then the same batches can be tried again."""
        try:
            return self._commit(batches)
        except apsw.Error:
            raise
        except Exception:
            log.exception("intake failed on a message, which is kept undecoded")
        return [self._commit_one_by_one(batch) for batch in batches]

    def _commit(self, batches: Sequence[Batch]) -> list[Tally]:
        directory, self._directory = self._directory, None
        with self._store.transaction():
            directory = directory or Directory(self._store, self._config)
            transaction = _Transaction(self._store, self._config, directory)
            tallies = [transaction.take(batch) for batch in batches]
            transaction.flush()
        self._directory = directory
        return tallies

    def _commit_one_by_one(self, batch: Batch) -> Tally:
        """A fault in a plug-in or in us must cost only the message that provokes it."""
        total = Tally()
        self._commit([replace(batch, arrivals=[])])
        for place, arrival in enumerate(batch.arrivals):
            try:
                (tally,) = self._commit([Batch(batch.source, batch.stamp, [arrival])])
            except apsw.Error:
                raise
            except Exception as error:
                problem = f"intake failed on it with {type(error).__name__}"
                bare = replace(arrival, problem=problem, link=None, path_time=None, port=None)
                (tally,) = self._commit([Batch(batch.source, batch.stamp, [bare])])
            total.add(tally, place)
        return total


class _Transaction:
    def __init__(self, store: GatewayStore, config: GatewayConfig, directory: Directory) -> None:
        self._events = store.events
        self._directory = directory
        self._ledger = store.ledger()
        self._last_event = store.events.last_id()
        self._held = 0
        self._timing = Timing(config.clock, store.id)

    def take(self, batch: Batch) -> Tally:
        arrivals = batch.arrivals
        if batch.forget_packet_ids:
            self.flush()
            self._events.forget_packet_ids(batch.source)
        if any(arrival.resent for arrival in arrivals):
            self.flush()
            arrivals = self._events.not_yet_stored(batch.source, arrivals)
        tally = Tally()
        clock = self._events.clocks.id_of(batch.stamp.span)
        frames = []
        for place, arrival in enumerate(arrivals):
            frame = self._decode(batch, clock, arrival)
            frames.append(frame)
            if frame.remark is not None and frame.remark.problem:
                problem = Problem(0, arrival.sender, frame.remark.problem)
                tally.add(Tally(damaged=1, problems=[problem]), place)
            self._held += len(frame.copies)
            if self._held >= _MAX_HELD_RECORDS:
                self._file(frames, batch.stamp, tally)
                self.flush()
                frames = []
        self._file(frames, batch.stamp, tally)
        return tally

    def flush(self) -> None:
        self._ledger.flush()
        self._events.flush()
        self._held = 0

    def _decode(self, batch: Batch, clock: int, arrival: Arrival) -> _Decoded:
        known = self._directory.look_up(batch.source, arrival.path, arrival.sender)
        if len(arrival.payload) > MAX_PAYLOAD:
            problem = f"it is over {MAX_PAYLOAD // 1024} KiB, and only its start is kept"
            arrival = replace(arrival, payload=arrival.payload[:4096], problem=problem)
        decoded = _read(known, arrival)
        self._last_event = event = self._last_event + 1
        copies = []
        for position, reading in enumerate(decoded.readings):
            if arrival.retained and not has_own_time(reading):
                decoded.notes.append("a retained message with no time of its own is no new reading")
            elif sound := values.sift(reading.values, decoded.problems):
                reading.values = sound
                stamp = batch.stamp
                delivery = Delivery(arrival.path, batch.source, stamp.at, arrival.path_time, event)
                copies.append(
                    self._timing.copy_of(reading, position, known.device, arrival, delivery, stamp)
                )
        remark = None
        if decoded.problems or decoded.notes or decoded.secret or not copies:
            remark = Remark(_summary(decoded.problems), _summary(decoded.notes), decoded.secret)
        return _Decoded(event, known.origin, clock, arrival, copies, remark)

    def _file(self, frames: list[_Decoded], stamp: Stamp, tally: Tally) -> None:
        ledger = self._ledger
        ledger.prefetch([copy.key for frame in frames for copy in frame.copies])
        for frame in frames:
            # A log is downloaded again and again, so only frames that add something are kept.
            keep = frame.arrival.path not in LOG_PATHS
            for copy in frame.copies:
                effect = reconcile(ledger, copy).effect
                if effect is Effect.CREATED:
                    tally.new += 1
                else:
                    tally.known += 1
                keep = keep or effect is not Effect.COUNTED
            if frame.remark is not None:
                if frame.arrival.path in LOG_PATHS:
                    frame.remark.digest = digest(frame.origin, frame.arrival.payload)
                    keep = keep or not self._events.has_remark(frame.remark.digest)
                if keep:
                    self._events.add_remark(frame.event, frame.remark)
            if keep:
                self._events.add(frame.event, frame.origin, frame.clock, stamp.at, frame.arrival)


def _read(known: Known, arrival: Arrival) -> Decoded:
    if arrival.problem is not None or known.profile is None:
        return Decoded(problems=[arrival.problem or known.problem or ""])
    try:
        return known.profile.decode(arrival.payload, arrival.path, arrival.port)
    except Exception as error:  # a plug-in's fault; its message might quote a position
        return Decoded(problems=[f"the profile failed on it with {type(error).__name__}"])


def _summary(remarks: list[str]) -> str | None:
    distinct = list(dict.fromkeys(remarks))
    if len(distinct) > _REMARKS_SPELLED_OUT:
        distinct[_REMARKS_SPELLED_OUT:] = [f"and {len(distinct) - _REMARKS_SPELLED_OUT} more"]
    return "; ".join(distinct) or None
