"""Writing a gateway's records into a bundle."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from waystation import durable
from waystation.model import digest
from waystation.store.base import Store
from waystation.store.outbox import Outbox
from waystation.store.progress import ORDINARY, URGENT, Progress, Replay
from waystation.upstreams.native import TRAITS
from waystation.upstreams.pacing import LARGEST
from waystation.upstreams.packing import Room
from waystation.upstreams.planning import Planner
from waystation.upstreams.rules import Rules
from waystation.wire import bundles
from waystation.wire.batches import BatchEncoder
from waystation.wire.bundles import Ending
from waystation.wire.messages import MAX_RECORDS, Heading


class Choice(Struct):
    upstream: str = ""  # whose refusals go in as well
    rules: Rules = Rules(TRAITS)
    left_out: Progress = field(default_factory=Progress)


def ending_at(store: Store, through: int) -> Ending:
    """Its mark tells this store from one that was restored, and has used the places again."""
    newest = store.records.newest_through(through)
    return Ending(through, digest(newest.id, newest.key) if newest else 0)


def export(
    store: Store, heading: Heading, choice: Choice, target: Path, report: Callable[[int], None]
) -> int:
    """The number of records. `report` hears how many places are left."""
    outbox, rules = (
        Outbox(store, choice.upstream, mirrors=True),
        replace(choice.rules, in_order=True),
    )
    planner, count = Planner(store, outbox, rules), 0
    done, is_last = Progress(done={n: choice.left_out.done[n] for n in (URGENT, ORDINARY)}), False
    if outbox.count_set_aside():
        done = done.replaying(Replay(None, store.records.head()))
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
        writer.end(ending_at(store, done.through))
    return count
