"""Copying a damaged store's large tables, the newest rows first, in steps that survive a crash."""

import logging
from collections.abc import Callable, Generator, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Final

import apsw
import msgspec

from waystation import times
from waystation.matching import reconcile
from waystation.merging import Effect
from waystation.model import INVALID, READING_TYPES, RETRACTED, Record
from waystation.salvage import wrecks
from waystation.salvage.pages import Page, Pages
from waystation.salvage.tables import Tables
from waystation.store import losses, queries
from waystation.store.expired import ghost_of
from waystation.store.gateway import GatewayStore
from waystation.store.outbox import Outbox, lane_of, saved_progress
from waystation.store.salvaging import Salvage
from waystation.store.space import Pressure, measure
from waystation.store.timeline import Timeline
from waystation.wire.batches import would_be_taken

log = logging.getLogger(__name__)

_TABLES: Final = (
    *("records", "remarks", "events", "expired"),
    *("checkpoints", "last_values", "set_aside", "spared"),
)
_PAGES_PER_STEP: Final = 50  # of each table
_ROWS_PER_PAGE: Final = 14  # of records, roughly
_MAX_RANGES: Final = 1000
_TWINS: Final = "INSERT OR IGNORE INTO twins VALUES {rows}"


def rescue(store: GatewayStore) -> Generator[int, None, None]:
    """Yields how many records are back after each transaction. Start it afresh if one fails."""
    folder = Path(store.connection.filename).parent
    while salvages := store.salvaging.pending:
        salvage = salvages[0]
        if (wreck := folder / salvage.wreck).exists():
            with Pages(wreck) as pages:
                for _ in _Rescue(store, Tables(pages, store.connection), salvages).steps():
                    yield salvage.report.saved
        else:
            log.error("salvage: %s is gone, with all that was not yet saved from it", wreck)
        if not Path(salvage.wreck).is_absolute():  # another card is only read
            wrecks.close(wreck.parent, salvage.report)
        _conclude(store, salvage, salvages[1:])
        yield salvage.report.saved


def _conclude(store: GatewayStore, salvage: Salvage, others: list[Salvage]) -> None:
    report = salvage.report
    with losses.counting(store, times.now()) as lost:
        lost.damaged += report.lost + report.left_behind
        store.salvaging.save_pending(others)
        store.salvaging.save_report(report)
        if salvage.has_own_id:  # which is part of the key of a reading that has no time
            store.salvaging.save_suspect_frames(store.salvaging.suspect_frames + salvage.suspect)
    log.warning("salvage: saved %d records, and could not read %d", report.saved, report.lost)
    if report.left_behind:
        said = "salvage: had no room for %d undelivered records, which stay in %s"
        log.error(said, report.left_behind, salvage.wreck)


class _Rescue:
    def __init__(self, store: GatewayStore, tables: Tables, salvages: list[Salvage]) -> None:
        self._store, self._tables, self._salvages = store, tables, salvages
        self._salvage, self._report = salvages[0], salvages[0].report
        self._pressure = Pressure.NONE

    def steps(self) -> Iterator[None]:
        store, salvage, tables = self._store, self._salvage, self._tables
        done = salvage.pages_done
        walks = {name: islice(tables.pages(name), done.get(name, 0), None) for name in _TABLES}
        while walks:
            self._pressure = measure(store.connection).pressure
            with store.transaction():
                for table, walk in [*walks.items()]:
                    if pages := [*islice(walk, _PAGES_PER_STEP)]:
                        self._copy(table, pages)
                        done[table] = done.get(table, 0) + len(pages)
                    else:
                        del walks[table]
                self._report.damaged_tables = sorted(
                    {*self._report.damaged_tables, *tables.damaged}
                )
                store.salvaging.save_pending(self._salvages)
            if walks:
                yield
        self._note_frame(0)
        self._count_the_lost()

    def _copy(self, table: str, pages: list[Page | None]) -> None:
        rows = (row for page in pages for row in self._tables.rows_on(table, page))
        if table == "records":
            self._copy_records(rows)
            return
        if table == "events" and self._pressure:
            return
        sound = [row for row in rows if row and self._is_sound(table, row)]
        self._report.frames += len(sound) * (table == "events")
        connection = self._store.connection
        queries.in_bulk(connection, f"INSERT OR IGNORE INTO {table} VALUES {{rows}}", sound)
        if table == "expired":
            self._index_twins([(row[0], ghost_of(row)) for row in sound])

    def _is_sound(self, table: str, row: list[Any]) -> bool:
        store, salvage = self._store, self._salvage
        checks: dict[str, Callable[[], object]] = {
            "events": lambda: (
                row[0] <= salvage.last_event
                and self._is_old(origins=row[1], clocks=row[2])
                and store.events.from_row([*row, None, None, 0])
            ),
            "remarks": lambda: row[0] <= salvage.last_event,
            "expired": lambda: (
                row[0] <= salvage.last_place
                and self._is_old(devices=row[2], shapes=row[5])
                and store.records.shapes.get(row[5])
                and ghost_of(row)
            ),
            "checkpoints": lambda: (
                self._is_old(devices=row[0]) and [msgspec.msgpack.decode(row[5])]
            ),
            "last_values": lambda: self._record(row),
        }
        try:
            is_sound = table not in checks or checks[table]()
        except (apsw.CorruptError, ValueError, LookupError, RecursionError):
            is_sound = False
        if not is_sound:
            self._tables.damaged.add(table)
        return bool(is_sound)

    def _is_old(self, **numbers: int) -> bool:
        """Whether they mean what they did. A test record has no device."""
        if any(number > self._salvage.last_ids[table] for table, number in numbers.items()):
            return False
        return not numbers.get("devices") or bool(self._store.devices.get(numbers["devices"]))

    def _record(self, row: list[Any]) -> Record | None:
        try:
            if row[0] <= self._salvage.last_place and self._is_old(devices=row[4], shapes=row[12]):
                record = self._store.records.from_row(row)
                if (record.device or record.type == "check") and would_be_taken(record):
                    return record
        except (apsw.CorruptError, LookupError):
            pass
        return None

    def _copy_records(self, rows: Iterator[list[Any] | None]) -> None:
        salvage, found = self._salvage, []
        for row in rows:
            if (record := row and self._record(row)) and row:
                found.append((row, record))
                self._note_frame(record.deliveries[0].event or None)
            else:
                self._tables.damaged.add("records")
                salvage.is_in_gap, salvage.gaps = True, salvage.gaps + 1
        salvage.records_read += len(found)
        found = self._with_room(found) if self._pressure else found
        moved = [record for _, record in found if (record.changed or 0) > salvage.last_place]
        for row, record in found:
            row[1:3] = (None, None) if record in moved else row[1:3]
        sql = "INSERT OR IGNORE INTO records VALUES {rows} RETURNING id"
        fresh = {n for (n,) in queries.in_bulk(self._store.connection, sql, [r for r, _ in found])}
        self._index_twins([(record.id, record) for _, record in found if record.id in fresh])
        self._report.saved += sum(record.type in READING_TYPES for _, record in found)
        self._rejoin([r for _, r in found if r.id not in fresh], [r.id for r in moved])

    def _rejoin(self, displaced: list[Record], moved: list[int]) -> None:
        """Records that have come again meanwhile, or whose place has been given to another."""
        records, ledger = self._store.records, self._store.ledger()
        for record in records.by_ids(moved):
            ledger.update(ledger.hold(record), Effect.REVISED)
        present = {each.id for each in records.by_ids([each.id for each in displaced])}
        for old in displaced:
            if old.id not in present and not old.flags & RETRACTED:
                revision, old.changed, old.revised = old.revision, None, None
                record = reconcile(ledger, old).record
                record.deliveries.sort(key=lambda each: each.ingested_at)
                record.revision = max(record.revision, revision) + 1
                ledger.update(record, Effect.REVISED)
        ledger.flush()

    def _with_room(self, found: list[tuple[list[Any], Record]]) -> list[tuple[list[Any], Record]]:
        """What is delivered is left out first, as retention would have it."""
        store = self._store
        names = [name for (name,) in store.connection.execute("SELECT name FROM upstreams")]
        upstreams = [
            (Outbox(store, name, progress.mirrors), progress.done)
            for name in names
            for progress in [saved_progress(store, name)]
        ]
        kept = []
        for row, record in found:
            if names and all(box.place(record) in done[lane_of(record)] for box, done in upstreams):
                self._report.left_out += 1
                is_past = not record.flags & INVALID and (record.time or 0) < times.now()
                timeline = Timeline(store, record.device)
                if (
                    is_past
                    and record.type in READING_TYPES
                    and (record.time or 0) > timeline.horizon
                ):
                    timeline.move_horizon(record.time or 0, times.EARLIEST)
            elif self._pressure >= Pressure.FULL:
                self._report.left_behind += 1
            else:
                kept.append((row, record))
        return kept

    def _index_twins(self, records: list[tuple[int, Record]]) -> None:
        rows = [(r.device, t.signature, t.time, number) for number, r in records for t in r.twins]
        queries.in_bulk(self._store.connection, _TWINS, rows)

    def _note_frame(self, event: int | None) -> None:
        salvage = self._salvage
        if event is None:
            return
        if salvage.is_in_gap:
            after, last = sorted((max(event - 1, 0), salvage.frame_above))
            if len(salvage.suspect) >= _MAX_RANGES:
                last = max(last, salvage.suspect.pop()[1])
            salvage.suspect.append((after, last))
        salvage.frame_above, salvage.is_in_gap = event, False

    def _count_the_lost(self) -> None:
        """The index of keys tells how many there were."""
        salvage, report = self._salvage, self._report
        if salvage.gaps or self._tables.has_lost_commits:
            count, is_whole = self._tables.count_entries("records_by_key")
            guess = 0 if is_whole else salvage.gaps * _ROWS_PER_PAGE
            report.lost = max(count - salvage.records_read, guess, 0)
            report.lost_is_estimate = not is_whole or self._tables.has_lost_commits
