"""Counting what waits for an upstream, without a scan of a long backlog.

Each full block of the change sequence has a count of the records that stand in it. Records only
ever leave such a block, and a trigger counts them off.
"""

from bisect import bisect_left, bisect_right

from waystation.spans import Spans
from waystation.store import blocks, queries
from waystation.store.blocks import Block
from waystation.store.gateway import GatewayStore
from waystation.store.outbox import Outbox
from waystation.store.progress import ORDINARY, URGENT, Progress


def count_pending(store: GatewayStore, upstream: str, progress: Progress) -> int:
    """What `Outbox.count_pending` says, which is left to scan only the edges."""
    outbox, size = Outbox(store, upstream, progress.mirrors), blocks.sizes(store.connection)[0]
    sql = "SELECT number, count FROM places WHERE number >= ? AND mirrors = ? AND lane = ?"
    total = 0
    with queries.snapshot(store.connection):
        for lane in (URGENT, ORDINARY):
            done, whole = progress.done[lane], []
            bindings = done.unbroken // size, progress.mirrors, lane
            counts = dict(queries.all_rows(store.connection, sql, bindings))
            sizes_done = _sizes_by_block(done, size, sorted(counts))
            for number, count in counts.items():
                if sizes_done.get(number, 0) < size / 2:
                    whole.append(Block(size, number).run)
                    total += count
            counted = Spans() | whole
            total -= _count(store, outbox, lane, done - counted.gaps(0, store.records.head()))
            progress = progress.covering([(lane, counted)])
        return total + outbox.count_pending(progress)


def due(store: GatewayStore) -> list[Block]:
    """Those in which no record stands are passed over."""
    size, found = blocks.sizes(store.connection)[0], []
    number = store.connection.execute("SELECT max(number) + 1 FROM places").get or 0
    end = (store.records.head() + 1) // size
    while number < end and (number := _next_place(store, number * size, end * size) // size) < end:
        found.append(Block(size, number))
        number += 1
    return found


def fill(store: GatewayStore, block: Block) -> None:
    """Within a transaction, and in the order in which they are due."""
    spans = Spans.run(max(block.run[0], 0), block.run[1])
    rows = [
        (block.number, mirrors, lane, _count(store, Outbox(store, "", mirrors), lane, spans))
        for mirrors in (False, True)
        for lane in (URGENT, ORDINARY)
    ]
    queries.insert(store.connection, "places", rows)


def _next_place(store: GatewayStore, first: int, otherwise: int) -> int:
    sql = "SELECT min({0}) FROM records WHERE {0} >= ?"
    found = (
        store.connection.execute(sql.format(column), (first,)).get
        for column in ("id", "changed", "revised")
    )
    return int(min(filter(None, found), default=otherwise))


def _count(store: GatewayStore, outbox: Outbox, lane: int, spans: Spans) -> int:
    """The records of a lane that stand in these places."""
    everything = Spans.run(0, store.records.head())
    done = {URGENT: everything, ORDINARY: everything, lane: everything - spans}
    return outbox.count_pending(Progress(done=done))


def _sizes_by_block(done: Spans, size: int, numbers: list[int]) -> dict[int, int]:
    """Of these blocks, which are in order."""
    sizes: dict[int, int] = {}
    for after, through in done:
        first = bisect_left(numbers, (after + 1) // size)
        for number in numbers[first : bisect_right(numbers, through // size)]:
            start, end = Block(size, number).run
            sizes[number] = sizes.get(number, 0) + min(through, end) - max(after, start)
    return sizes
