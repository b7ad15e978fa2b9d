"""Copying a damaged store's large tables, the newest rows first, in steps that survive a crash."""

import logging
from collections.abc import Generator, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Final

from waystation import times
from waystation.matching import reconcile
from waystation.merging import Effect
from waystation.model import READING_TYPES, RETRACTED, Record
from waystation.salvage import wrecks
from waystation.salvage.pages import Page, Pages
from waystation.salvage.soundness import Soundness
from waystation.salvage.tables import Tables
from waystation.store import losses, queries
from waystation.store.expired import ghost_of
from waystation.store.gateway import GatewayStore
from waystation.store.outbox import all_progress
from waystation.store.salvaging import Salvage
from waystation.store.space import Pressure, measure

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
            salvage.report.lost_is_estimate = True
        wrecks.close(folder, salvage)
        _conclude(store, salvage, salvages[1:])
        yield salvage.report.saved


def _conclude(store: GatewayStore, salvage: Salvage, others: list[Salvage]) -> None:
    report = salvage.report
    with losses.counting(store, times.now()) as lost:
        lost.damaged += report.lost
        lost.damaged_is_estimate |= report.lost_is_estimate
        if report.left_behind:
            salvage.progress = all_progress(store)
            store.salvaging.save_postponed([*store.salvaging.postponed, salvage])
        elif salvage.gaps:  # results may be among the lost
            store.connection.execute("UPDATE lanes SET collected = 0")
        store.salvaging.save_pending(others)
        store.salvaging.save_report(report)
        if salvage.has_own_id:  # which is part of the key of a reading that has no time
            store.salvaging.save_suspect_frames(store.salvaging.suspect_frames + salvage.suspect)
    log.warning("salvage: saved %d records, and could not read %d", report.saved, report.lost)
    if report.left_behind:
        said = "salvage: has no room yet for %d records, which wait in %s"
        log.warning(said, report.left_behind, salvage.wreck)


class _Rescue:
    def __init__(self, store: GatewayStore, tables: Tables, salvages: list[Salvage]) -> None:
        self._store, self._tables, self._salvages = store, tables, salvages
        self._salvage, self._report = salvages[0], salvages[0].report
        self._soundness = Soundness(store, self._salvage)

    def steps(self) -> Iterator[None]:
        store, salvage, tables = self._store, self._salvage, self._tables
        done = salvage.pages_done
        walks = {name: islice(tables.pages(name), done.get(name, 0), None) for name in _TABLES}
        while walks and (pressure := measure(store.connection).pressure) < Pressure.TIGHT:
            if pressure:  # the room is for records
                walks.pop("events", None)
            with store.transaction():
                for table, walk in [*walks.items()]:
                    if pages := [*islice(walk, _PAGES_PER_STEP // (5 if pressure else 1))]:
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
        self._count_the_rest(is_cut_short="records" in walks)

    def _copy(self, table: str, pages: list[Page | None]) -> None:
        rows = (row for page in pages for row in self._tables.rows_on(table, page))
        if table == "records":
            self._copy_records(rows)
            return
        found = [*filter(None, rows)]
        sound = [row for row in found if self._soundness.holds_for(table, row)]
        if len(sound) < len(found):
            self._tables.damaged.add(table)
        self._report.frames += len(sound) * (table == "events")
        connection = self._store.connection
        queries.in_bulk(connection, f"INSERT OR IGNORE INTO {table} VALUES {{rows}}", sound)
        if table == "expired":
            self._index_twins([(row[0], ghost_of(row)) for row in sound])

    def _copy_records(self, rows: Iterator[list[Any] | None]) -> None:
        salvage, found = self._salvage, []
        for row in rows:
            if (record := row and self._soundness.record(row)) and row:
                found.append((row, record))
                self._note_frame(record.deliveries[0].event or None)
            else:
                self._tables.damaged.add("records")
                salvage.is_in_gap, salvage.gaps = True, salvage.gaps + 1
        salvage.records_read += len(found)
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

    def _count_the_rest(self, is_cut_short: bool) -> None:
        """The index of keys tells how many records there were."""
        salvage, report = self._salvage, self._report
        if salvage.gaps or is_cut_short or self._tables.has_lost_commits:
            count, is_whole = self._tables.count_entries("records_by_key")
            guess = 0 if is_whole else salvage.gaps * _ROWS_PER_PAGE
            rest = max(count - salvage.records_read, guess, 0)
            report.left_behind, report.lost = (max(rest, 1), 0) if is_cut_short else (0, rest)
            report.lost_is_estimate = not is_whole or self._tables.has_lost_commits
