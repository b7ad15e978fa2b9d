"""One group commit: any number of batches of arrivals, in one synced transaction."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from operator import attrgetter
from typing import Any

import apsw
import msgspec
from msgspec.structs import replace

from waystation.config.gateway import HEARTBEAT_SOURCE, GatewayConfig
from waystation.intake.batches import Batch, Tally
from waystation.intake.decoding import Decoder
from waystation.intake.directory import Directory
from waystation.intake.filing import Filing
from waystation.intake.redecoding import Redecoding, Step
from waystation.intake.sorting import Sorter
from waystation.model import Record
from waystation.store import losses
from waystation.store.gateway import GatewayStore
from waystation.store.inbox import Letter
from waystation.store.naming import Naming
from waystation.store.salvaging import Owner
from waystation.store.space import Space, measure
from waystation.store.summaries import liveness_changes
from waystation.timekeeping.jobs import take_step
from waystation.transport import Arrival, Unwrapping

log = logging.getLogger(__name__)


class Pipeline:
    """All of it runs on the store's thread."""

    def __init__(
        self, store: GatewayStore, config: GatewayConfig, sorter: Sorter | None = None
    ) -> None:
        self._store = store
        self._sorter = sorter
        # Once it is set, what is still undecoded waits in the inbox for the next start.
        self.out_of_time = threading.Event()
        self.configure(config)

    def configure(self, config: GatewayConfig) -> None:
        self._config = config
        self._decoder = Decoder(config, self._store.id)
        self._unwrapping: dict[str, Unwrapping] = {
            name: each for name, each in config.sources.items() if isinstance(each, Unwrapping)
        }
        self._directory: Directory | None = None
        self._is_inbox_reviewed = False
        self._inbox_place: Letter | None = None

    def register(self) -> None:
        """Have the store know the config's devices."""
        with self._transaction():
            pass

    def catch_up(self) -> bool:
        """Decode some of the earlier frames of newly named devices. Return whether to go on."""
        if self._store.missing_through:
            return False
        if self._store.salvaging.suspect_frames:
            self._remake_lost_records()
            return True
        if not self._is_inbox_reviewed:
            self._inbox_place = self.review_inbox(self._inbox_place)
            self._is_inbox_reviewed = self._inbox_place is None
            return True
        store = self._store
        if Naming(store).is_settled:
            return False
        if Naming(store).awaits_merge():  # records must first be with their device
            return take_step(store, self._config.time_rules)
        with self._transaction() as directory:
            naming = Naming(store)
            if saved := naming.run:
                run = msgspec.convert(saved, Redecoding)
            else:
                run = Redecoding(
                    naming.take_waiting(), store.records.head(), store.events.last_id()
                )
            if run.devices:
                self._step(directory).take(run)
            naming.save_run(run if run.devices and run.remaining else None)
        return True

    def _remake_lost_records(self) -> None:
        store = self._store
        with self._transaction() as directory, losses.counting(store, 0) as lost:
            (after, last), *others = store.salvaging.suspect_frames
            self._step(directory).take(run := Redecoding(None, 0, last, events_done=after))
            left = [(run.events_done, last)] if run.remaining else []
            store.salvaging.save_suspect_frames(left + others)
            lost.damaged = max(lost.damaged - run.new, 0)

    def close_liveness(self) -> None:
        """After a crash, nothing is known of any device since the last thing that we stored."""
        store = self._store
        latest = {each.device: each for each in sorted(liveness_changes(store), key=lambda r: r.id)}
        arrivals = [
            replace(self._arrival_of(each), payload=b"unknown")
            for each in latest.values()
            if each.values["liveness"] != "unknown"
        ]
        if arrivals:
            stamp = store.events.get(store.events.last_id()).stamp
            self.commit([Batch(HEARTBEAT_SOURCE, stamp, arrivals)])

    def _arrival_of(self, change: Record) -> Arrival:
        first = change.deliveries[0]
        if event := self._store.events.find(first.event):
            return event.arrival
        return Arrival(first.path, self._store.devices.identities(change.device)[0], b"")

    def recall(self, source: str, key: str) -> Any:
        return self._store.memory(source).get(key)

    def redecode(self, run: Redecoding) -> Redecoding:
        self._store.insist_on_whole()
        run = replace(run)
        with self._transaction() as directory:
            self._step(directory).take(run)
        return run

    def _step(self, directory: Directory) -> Step:
        # With a decoder of its own, as old counters must not disturb the live ones.
        decoder = Decoder(self._config, self._store.id)
        return Step(self._store, directory, decoder, self._config.time_rules)

    def review_inbox(self, after: Letter | None) -> Letter | None:
        """Take in a page of frames if their senders are now known. Return where to go on."""
        with self._transaction() as directory:
            filing = self._filing(directory)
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

    def commit_and_measure(self, batches: Sequence[Batch]) -> tuple[list[Tally], Space]:
        space = measure(self._store.connection)
        tallies = self.commit(batches)
        with suppress(apsw.Error):  # or what is committed would be tried again
            space = measure(self._store.connection)
        return tallies, space

    @contextmanager
    def _transaction(self) -> Iterator[Directory]:
        directory, self._directory = self._directory, None  # it is void if this fails
        with self._store.transaction():
            directory = directory or self._register()
            yield directory
        self._directory = directory

    def _register(self) -> Directory:
        directory, devices = Directory(self._store, self._config), self._config.devices.values()
        named = {sender: each.profile is not None for each in devices for sender in each.senders}
        Naming(self._store).note(named)
        self._store.salvaging.note_owner(Owner(self._config.id, self._config.site, self._store.id))
        return directory

    def _filing(self, directory: Directory) -> Filing:
        rules = self._config.time_rules
        return Filing(
            self._store,
            directory,
            self._decoder,
            self._unwrapping,
            rules,
            self._sorter,
            self.out_of_time.is_set,
        )

    def _commit(self, batches: Sequence[Batch]) -> list[Tally]:
        with self._transaction() as directory:
            filing = self._filing(directory)
            tallies = []
            # A span that starts a repair must find the records of those before it in the table.
            for _, alike in groupby(batches, key=attrgetter("stamp.span")):
                tallies += [filing.take(batch) for batch in alike]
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
