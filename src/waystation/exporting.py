"""Writing a gateway's records into a bundle."""

from collections.abc import Callable
from pathlib import Path

from waystation import durable
from waystation.store.base import Store
from waystation.store.outbox import Outbox
from waystation.store.progress import Progress
from waystation.upstreams.interface import Traits
from waystation.upstreams.pacing import LARGEST
from waystation.upstreams.planning import Planner, Room
from waystation.upstreams.rules import Rules
from waystation.wire import bundles
from waystation.wire.batches import BatchEncoder
from waystation.wire.messages import MAX_RECORDS, Heading


def export(
    store: Store,
    heading: Heading,
    left_out: Progress,
    target: Path,
    report: Callable[[int], None],
) -> int:
    """The number of records. `report` hears how many places are left."""
    rules = Rules(Traits(mirrors=True, revises=True), in_order=True)
    planner, count = Planner(store, Outbox(store, "", mirrors=True), rules), 0
    done, is_last = Progress(done=left_out.done), False
    with durable.new_file(target) as file:
        writer = bundles.Writer(file, heading)
        while not is_last:
            page = planner.plan(done, Room(2 * LARGEST, MAX_RECORDS))
            done, is_last = done.covering(page.covers), page.is_last
            count += len(page.records)
            if page.records:
                # Each with its own dictionary, so that damage to one costs no other.
                encoder = BatchEncoder(heading.site)
                writer.add(encoder.encode(page.records, page.devices, 0, heading.made_at))
            report(store.records.head() - done.through)
        writer.end(done.through)
    return count
