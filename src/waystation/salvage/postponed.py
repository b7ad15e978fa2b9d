"""Readings for which a salvage had no room. They come in like late ones, as draining makes some."""

import logging
from collections.abc import Callable, Generator, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Final

from waystation import times
from waystation.model import READING_TYPES, RETRACTED, Record
from waystation.retention.delivery import Delivered
from waystation.retention.recognising import file_copy
from waystation.salvage import wrecks
from waystation.salvage.pages import Pages
from waystation.salvage.soundness import Soundness
from waystation.salvage.tables import Tables
from waystation.store import losses
from waystation.store.gateway import GatewayStore
from waystation.store.salvaging import Salvage
from waystation.store.space import Pressure, measure
from waystation.upstreams.rules import Rules

log = logging.getLogger(__name__)

_PAGES_PER_STEP: Final = 10

Upstreams = Callable[[], Mapping[str, Rules]]


def take_in(store: GatewayStore, upstreams: Upstreams) -> Generator[bool, None, None]:
    """Yields after each step whether there was room for it. Start it afresh if one fails."""
    folder = Path(store.connection.filename).parent
    while postponed := store.salvaging.postponed:
        report, wreck = postponed[0].report, folder / postponed[0].wreck
        if wreck.exists():
            with Pages(wreck) as pages:
                yield from _steps(store, Tables(pages, store.connection), postponed, upstreams)
        unread, report.left_behind = report.left_behind, 0
        report.lost += unread
        wrecks.close(folder, postponed[0])
        with losses.counting(store, times.now()) as lost:
            lost.damaged += unread
            store.salvaging.save_postponed(postponed[1:])
            store.salvaging.save_report(report)
        log.warning("salvage: has taken in the rest, but for %d that cannot be read", unread)


def _steps(
    store: GatewayStore, tables: Tables, postponed: list[Salvage], upstreams: Upstreams
) -> Iterator[bool]:
    salvage, report = postponed[0], postponed[0].report
    walk = islice(tables.pages("records"), salvage.pages_done.get("records", 0), None)
    soundness = Soundness(store, salvage)
    while True:
        while measure(store.connection).pressure >= Pressure.TIGHT:
            yield False
        if not (pages := [*islice(walk, _PAGES_PER_STEP)]):
            return
        rows = filter(None, (row for page in pages for row in tables.rows_on("records", page)))
        found = [*filter(None, map(soundness.record, rows))]
        with store.transaction():
            delivered = Delivered(store, upstreams(), as_of=salvage.progress).among(found)
            filed = _file(store, found, {each.id for each in delivered})
            report.saved, report.left_out = (
                report.saved + filed,
                report.left_out + len(found) - filed,
            )
            report.left_behind = max(report.left_behind - len(found), 0)
            salvage.pages_done["records"] = salvage.pages_done.get("records", 0) + len(pages)
            store.salvaging.save_postponed(postponed)
        yield True


def _file(store: GatewayStore, records: list[Record], delivered: set[int]) -> int:
    ledger = store.ledger()
    readings = [each for each in records if each.type in READING_TYPES]
    due = [each for each in readings if each.id not in delivered and not each.flags & RETRACTED]
    ledger.prefetch([each.key for each in due])
    for record in due:
        record.changed = record.revised = None
        file_copy(ledger, record)
    ledger.flush()
    return len(due)
