"""Each device's valid positions, as lines that join nothing across a gap or a change of owner."""

from collections.abc import Iterator
from itertools import groupby, islice
from operator import attrgetter, itemgetter
from typing import Final, NamedTuple

from msgspec.structs import replace

from waystation.derive.plan import Plan
from waystation.derive.tracks import TrackRules
from waystation.derive.tracks.fixes import Fix, Owner
from waystation.model import Device, Record
from waystation.store.base import Store
from waystation.store.feed import Wanted
from waystation.store.listing import Listing

_PAGE: Final = 1000


class Track(NamedTuple):
    """Its lines, and their fixes, can be read only once and in turn."""

    device: Device
    owner: Owner
    lines: Iterator[Iterator[Fix]]


def tracks(store: Store, wanted: Wanted, plan: Plan, limit: int | None = None) -> Iterator[Track]:
    """`limit` is of the positions in all."""
    for device, fixes in groupby(islice(_fixes(store, wanted, plan), limit), itemgetter(0)):
        for owner, owned in groupby(map(itemgetter(1), fixes), lambda each: each[1].owner):
            lines = groupby(owned, itemgetter(0))
            yield Track(device, owner, (map(itemgetter(1), line) for _, line in lines))


def _fixes(store: Store, wanted: Wanted, plan: Plan) -> Iterator[tuple[Device, tuple[int, Fix]]]:
    """Each with the number of its line."""
    rules = plan.tracks or TrackRules()
    positions = replace(wanted, types=[each for each in wanted.types if each == "position"])
    if (wanted.project, wanted.entity) != (None, None):  # other owners' fixes still end a line
        devices = Listing(store, positions).devices()
        positions = replace(positions, devices=devices, project=None, entity=None)
    for number, records in groupby(Listing(store, positions).by_device(), attrgetter("device")):
        device, line, owner = store.devices.get(number), 0, None
        for fix in rules.sieve(plan.policy(device).fix_interval).sift(_pages(records)):
            line, owner = line + (fix.after_gap or fix.owner != owner), fix.owner
            if wanted.project in (None, owner[0]) and wanted.entity in (None, owner[1]):
                yield device, (line, fix)


def _pages(records: Iterator[Record]) -> Iterator[list[Record]]:
    while page := list(islice(records, _PAGE)):
        yield page
