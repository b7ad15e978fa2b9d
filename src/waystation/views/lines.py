"""Each device's valid positions, as lines that join nothing across a gap or a change of owner."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from operator import attrgetter, itemgetter
from typing import Final, NamedTuple

from waystation.derive.plan import Plan
from waystation.derive.tracks import TrackRules
from waystation.derive.tracks.fixes import Fix, Owner
from waystation.model import INVALID, Device, Record
from waystation.store import queries
from waystation.store.base import Store
from waystation.store.records import TYPE_NUMBERS
from waystation.store.timeline import TIME

_PAGE: Final = 1000


class Track(NamedTuple):
    """Its lines, and their fixes, can be read only once and in turn."""

    device: Device
    owner: Owner
    lines: Iterator[Iterator[Fix]]


def tracks(store: Store, devices: Sequence[int] | None, plan: Plan) -> Iterator[Track]:
    rules = plan.tracks or TrackRules()
    for number, records in groupby(_positions(store, devices), attrgetter("device")):
        device = store.devices.get(number)
        fixes = rules.sieve(plan.policy(device).fix_interval).sift(_pages(records))
        for owner, owned in groupby(fixes, attrgetter("owner")):
            lines = groupby(_with_line_numbers(owned), itemgetter(0))
            yield Track(device, owner, (map(itemgetter(1), line) for _, line in lines))


def _positions(store: Store, devices: Sequence[int] | None) -> Iterator[Record]:
    """In one pass however many devices there are, as a gateway may have no index of them."""
    chosen = "" if devices is None else f"AND device IN ({','.join(map(str, [0, *devices]))})"
    sql = f"""SELECT id FROM records WHERE type = {TYPE_NUMBERS["position"]}
        AND flags & {INVALID} = 0 {chosen} ORDER BY device, {TIME}"""
    for page in queries.in_pages(store.connection, sql, _PAGE):
        numbers = [number for (number,) in page]
        found = {record.id: record for record in store.records.by_ids(numbers)}
        # Some may have been removed or retracted meanwhile.
        yield from (found[n] for n in numbers if n in found and not found[n].flags & INVALID)


def _pages(records: Iterator[Record]) -> Iterator[list[Record]]:
    while page := list(islice(records, _PAGE)):
        yield page


def _with_line_numbers(fixes: Iterator[Fix]) -> Iterator[tuple[int, Fix]]:
    number = 0
    for fix in fixes:
        number += fix.after_gap
        yield number, fix
