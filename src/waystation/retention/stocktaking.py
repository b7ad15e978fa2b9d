"""The start of a pass: moving the age clock, marking what has come, and measuring lateness."""

from collections.abc import Generator

from waystation.clock import Stamp
from waystation.retention.ageing import Mark, needless
from waystation.store import queries
from waystation.store.gateway import GatewayStore
from waystation.store.removal import Standing


def take_stock(store: GatewayStore, stamp: Stamp) -> Generator[None, None, tuple[int, int]]:
    """It pauses between transactions. Returns the present, and the last place that is marked."""
    removal, standing = store.removal, store.removal.standing()
    with store.transaction():
        head, event, last = store.records.head(), store.events.last_id(), removal.last_mark()
        now = standing.clock.at(stamp)
        reading = now.reading
        if event > last.event:  # it may have come long ago, before the gateway was stopped
            then = standing.clock.at(store.events.repaired(store.events.get(event).stamp))
            now, reading = then.at(stamp), then.reading
        if (head, event) != last[:2]:
            removal.add_mark(Mark(head, event, reading), needless(removal.marks(), now.reading))
        standing.clock = now
        if store.lateness.drop_disproved():
            standing.measured = 0
        _measure_lateness(store, standing, head)
    yield
    while standing.measured < head:
        with store.transaction():
            _measure_lateness(store, standing, head)
        yield
    return max(stamp.at, now.true_time), head


def _measure_lateness(store: GatewayStore, standing: Standing, head: int) -> None:
    after = standing.measured
    standing.measured = min(after + queries.ROWS_SEARCHED_AT_ONCE, head)
    store.lateness.measure(after, standing.measured)
    store.removal.save(standing)
