"""Filing arrivals as events and records, within one transaction."""

from collections.abc import Callable
from time import monotonic
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from waystation.clock import Stamp
from waystation.config.policies import TimeRules
from waystation.intake import waiting
from waystation.intake.batches import Batch, Problem, Tally
from waystation.intake.decoding import Decoder, Outcome
from waystation.intake.directory import Directory, Known
from waystation.intake.sorting import Sorter
from waystation.intake.timing import is_live, with_true_path_time
from waystation.intake.waiting import SLOW, Lanes, Waited
from waystation.liveness.clocks import DeviceClock
from waystation.merging import Effect
from waystation.model import INVALID, LOG_PATHS, Record, digest
from waystation.retention.recognising import ONLY_IN_FRAME, file_copy
from waystation.store.events import Remark
from waystation.store.expired import is_ghost
from waystation.store.gateway import GatewayStore
from waystation.timekeeping.correcting import correct
from waystation.transport import MAX_PAYLOAD, Arrival, Unwrapping

_MAX_HELD_RECORDS: Final = 2048


class _Decoded(Struct, gc=False):
    event: int
    origin: int
    clock: int
    arrival: Arrival
    outcome: Outcome
    is_stored: bool


class Filing:
    def __init__(
        self,
        store: GatewayStore,
        directory: Directory,
        decoder: Decoder,
        unwrapping: dict[str, Unwrapping],
        rules: TimeRules,
        sorter: Sorter | None,
        is_out_of_time: Callable[[], bool],
    ) -> None:
        self._is_out_of_time = is_out_of_time
        self._rules = rules
        self._sorter = sorter
        self._watched = sorter.watched if sorter else ()
        self._store = store
        self._events = store.events
        self._directory = directory
        self._decoder = decoder
        self._unwrapping = unwrapping
        self._ledger = store.ledger()
        self._first_event = self._last_event = store.events.last_id()
        self._lanes = Lanes(store)
        self._held = 0

    def take(self, batch: Batch) -> Tally:
        source, arrivals = batch.source, batch.arrivals
        if arrivals and isinstance(arrivals[0], Waited):
            is_due = not self._is_out_of_time() and self._lanes.take_out(arrivals[0])
            return self.file(source, batch.stamp, [(0, arrivals[0])]) if is_due else Tally()
        if batch.forget_packet_ids:
            self.flush()
            self._events.forget_packet_ids(source)
        for key, value in batch.remember.items():
            self._store.memory(source).set(key, value)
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
        stamp = self._events.repaired(stamp)
        clock, book = self._store.note_span(stamp.span), self._store.corrections.book
        frames = []
        postponed = []
        for place, arrival in arrivals:
            event = 0
            if has_waited := type(arrival) is Waited:
                arrival, event = self._resume(arrival)
            elif self._is_out_of_time() and source not in self._unwrapping:
                # What a broker numbered was never acknowledged, and will come again.
                postponed += [arrival] if arrival.packet_id is None else []
                continue
            else:
                if stamp.system_error:
                    arrival = with_true_path_time(arrival, stamp)
                if source in self._unwrapping and self._is_heartbeat(source, stamp, arrival, tally):
                    continue
            known = self._directory.look_up(source, arrival.path, arrival.sender)
            if not (is_stored := bool(event)):
                event = self._last_event = self._last_event + 1
            if self._lanes.are_needed and not has_waited and self._must_wait(known, arrival):
                self._lanes.add(known.device, source, stamp, event, arrival)
                # Only its profile can say that it holds no keys.
                outcome = Outcome([], Remark(note=waiting.NOTE, secret=True))
            else:
                began = monotonic()
                outcome = self._decoder.decode(event, source, stamp, arrival, known)
                if (took := monotonic() - began) > SLOW and took > SLOW * len(outcome.copies):
                    self._lanes.charge(known, took)
            for copy in outcome.copies if book.curations or book.assignments else ():
                correct(copy, book, self._rules)
            if arrival.clock is not None and not _needs(arrival.clock, outcome):
                arrival = replace(arrival, clock=None)
            if arrival.path == "serial" and known.profile and known.profile.tells_time:
                exact = [each.time for each in outcome.copies if each.time_source == "true"]
                tally.fix_time = exact[-1] if exact else tally.fix_time
            if arrival.as_json is not None and known.profile is not None:
                arrival = replace(arrival, as_json=None)  # not worth its space
            frames.append(_Decoded(event, known.origin, clock, arrival, outcome, is_stored))
            if outcome.remark is not None and outcome.remark.problem:
                problem = Problem(0, arrival.sender, outcome.remark.problem)
                tally.add(Tally(damaged=1, problems=[problem]), place)
            self._held += len(outcome.copies)
            if self._held >= _MAX_HELD_RECORDS:
                self._match(frames, stamp, tally)
                self.flush()
                frames = []
        self._match(frames, stamp, tally)
        if postponed:
            self._store.inbox.add(source, stamp, postponed)
        return tally

    def flush(self) -> None:
        self._ledger.flush()
        self._events.flush()
        self._lanes.save()
        self._held = 0

    def _must_wait(self, known: Known, arrival: Arrival) -> bool:
        """Only a daemon, which has a sorter, comes back to it. And an import reports its counts."""
        may_wait = self._sorter is not None and arrival.path != "file"
        return may_wait and self._lanes.must_wait(known, self._last_event - self._first_event)

    def _resume(self, arrival: Arrival) -> tuple[Arrival, int]:
        """With its event, or with 0 if that has expired and it is to be stored anew."""
        assert isinstance(arrival, Waited)
        if self._events.find(arrival.event):
            return arrival, arrival.event
        return replace(arrival, packet_id=None), 0

    def _is_heartbeat(self, source: str, stamp: Stamp, arrival: Arrival, tally: Tally) -> bool:
        """For a frame that could not be told from data until it was opened."""
        heartbeat = self._sorter and self._sorter.heartbeat_in(source, arrival)
        if heartbeat and arrival.sender and arrival.note is None and is_live(arrival, stamp):
            tally.heartbeats.append((arrival.path, arrival.sender, heartbeat.time))
        return bool(heartbeat and not heartbeat.is_data_too)

    def _match(self, frames: list[_Decoded], stamp: Stamp, tally: Tally) -> None:
        ledger = self._ledger
        ledger.prefetch([copy.key for frame in frames for copy in frame.outcome.copies])
        for frame in frames:
            # A log is downloaded again and again, so only frames that add something are kept.
            keep = frame.arrival.path not in LOG_PATHS
            for copy in frame.outcome.copies:
                match = file_copy(ledger, copy)
                if (effect := match.effect) is Effect.CREATED:
                    tally.new += 1
                    if (sender := frame.arrival.sender) in self._watched and sender is not None:
                        _note_age(tally, sender, copy, frame.arrival, stamp)
                    if match.record.flags & INVALID:
                        reason = match.record.reason or "it disagrees with an earlier copy"
                        tally.add(Tally(invalid=1, invalid_because=reason), 0)
                else:
                    tally.known += 1
                    if effect is Effect.DELIVERED and is_ghost(match.record):
                        # A remark has a log's frame kept once, however often it comes.
                        frame.outcome.remark = frame.outcome.remark or Remark(note=ONLY_IN_FRAME)
                        continue
                keep = keep or effect is not Effect.COUNTED
            if frame.is_stored:
                self._events.replace_remark(self._events.get(frame.event), frame.outcome.remark)
                continue
            if (remark := frame.outcome.remark) is not None:
                if frame.arrival.path in LOG_PATHS:
                    remark.digest = digest(frame.origin, frame.arrival.payload)
                    is_waiting = remark.note == waiting.NOTE
                    keep = keep or is_waiting or not self._events.has_remark(remark.digest)
                if keep:
                    self._events.add_remark(frame.event, remark)
            if keep:
                self._events.add(frame.event, frame.origin, frame.clock, stamp.at, frame.arrival)


def _needs(clock: DeviceClock, outcome: Outcome) -> bool:
    return clock.awaits_trust or any(copy.skew is not None for copy in outcome.copies)


def _note_age(tally: Tally, sender: str, copy: Record, arrival: Arrival, stamp: Stamp) -> None:
    if copy.type != "liveness" and is_live(arrival, stamp):
        is_comparable = stamp.span.trusted and not copy.flags & INVALID
        age = stamp.at - copy.time if is_comparable and copy.time is not None else 0
        tally.ages[sender] = max(tally.ages.get(sender, 0), age)
