"""What each endpoint answers, from one snapshot of the store and within one reader's limits."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Final, TypeVar, get_args

import msgspec
from msgspec import Struct

from waystation.config.receiver import ReceiverConfig
from waystation.derive.plan import WINDOWS
from waystation.errors import UserError
from waystation.identity import Selection, parse_key
from waystation.liveness.monitor import Sighting
from waystation.model import INVALID, RETRACTED, Device, Record
from waystation.packing import Natural, Offset
from waystation.receiver.api import parameters
from waystation.receiver.api.cursors import InTime, Walk
from waystation.receiver.api.problems import ApiError, bad_parameter
from waystation.store import feed
from waystation.store.derived import Sought, find_places
from waystation.store.feed import Spot, Wanted
from waystation.store.receiver import ReceiverStore
from waystation.store.tokens import Grant
from waystation.times import format_time, now
from waystation.views import devices as device_views
from waystation.views.derived import Listing
from waystation.views.records import View, show_records
from waystation.views.status import gateways_heard
from waystation.views.trace import trace

P = TypeVar("P")

PAGE_BYTES: Final = 1_000_000  # a page ends with the item that reaches this
_SHOWN_TYPES: Final = get_args(parameters.ShownType)


class Page(Struct):
    items: list[msgspec.Raw]
    next: str | None
    more: bool


class Reader:
    def __init__(self, config: ReceiverConfig, store: ReceiverStore, grant: Grant) -> None:
        self.config = config
        self.store = store
        self.grant = grant
        self._own = None if grant.devices is None else Selection(grant.devices)
        self.is_limited = grant.site is not None or self._own is not None

    def sees(self, device: Device) -> bool:
        return self.grant.site in (None, device.site) and (self._own is None or device in self._own)

    def choose(self, names: Sequence[str] = (), site: str | None = None) -> list[Device]:
        named = Selection(names)
        chosen = [
            each
            for each in self.store.devices.all()
            if site in (None, each.site)
            and (not names or each.uid in names or each in named)
            and self.sees(each)
        ]
        return sorted(chosen, key=lambda each: each.id)

    def narrowed_to(self, query: parameters.DevicesQuery) -> list[int] | None:
        if not (self.is_limited or query.device or query.site):
            return None
        return [each.id for each in self.choose(query.device, query.site)]


def records(reader: Reader, query: parameters.RecordsQuery) -> Page:
    store, chosen, span = reader.store, reader.narrowed_to(query), query.span()
    hidden, labels = RETRACTED if query.all else INVALID, (query.project, query.entity)
    wanted = Wanted(chosen, query.type or _SHOWN_TYPES, hidden, *labels, *span)
    question = "records", _filters(query), sorted(query.type), hidden, labels, span, query.order
    walk = Walk[Spot](store, InTime, question, chosen)
    after = walk.resume(query.cursor)
    # One more shows whether this page is the last.
    spots, through = feed.by_time(store, wanted, after, query.limit + 1, query.order == "newest")
    items = _fill(_shown(store, spots[: query.limit]))
    if len(items) < len(spots):
        through = spots[len(items) - 1]
    return Page(items, walk.cursor_at(through) if through else None, through is not None)


def changes(reader: Reader, query: parameters.ChangesQuery) -> Page:
    store, chosen = reader.store, reader.narrowed_to(query)
    walk = Walk[int](store, Natural, ("changes", _filters(query), sorted(query.type)), chosen)
    head, after = walk.mark.head, walk.resume(query.cursor)
    if after is None:
        after = head if query.start == "now" else 0
    wanted = Wanted(chosen, query.type or _SHOWN_TYPES)
    spots, through = feed.by_change(store, wanted, after, head, query.limit)
    items = _fill(_shown(store, spots))
    if len(items) < len(spots):
        through = spots[len(items) - 1][0]
    return Page(items, walk.cursor_at(through), through < head)


def record(reader: Reader, query: parameters.RecordQuery) -> View:
    def is_visible(key: str) -> bool:
        if (parsed := parse_key(key)) is None:
            raise bad_parameter("key", "is not a record's key", "Take one from /v1/records.")
        device = reader.store.devices.with_uid(parsed[1])
        return device is not None and reader.sees(device) and parsed[2] in _SHOWN_TYPES

    if is_visible(query.key):
        with suppress(UserError):
            view = trace(reader.store, query.key)
            if is_visible(view["key"]):  # a gateway's key may lead to another device's record
                return view
    raise ApiError(404, "There is no record with this key.")


def derived(reader: Reader, query: parameters.DerivedQuery) -> Page:
    """A cursor names a start and a device, and how many of their lines have been given."""
    store, chosen, span = reader.store, reader.narrowed_to(query), query.span()
    sought = Sought(
        query.kind, chosen, *span, WINDOWS.get(query.window or ""), query.metric, query.all
    )
    question = "derived", _filters(query), query.kind, span, query.window, query.metric, query.all
    walk = Walk[tuple[int, int, int]](store, tuple[Offset, Natural, Natural], question, chosen)
    start, device, _ = after = walk.resume(query.cursor) or (sought.start, 0, 0)
    places, onward = find_places(store, sought, (start, device), query.limit + 1)
    lines = (
        ((*place, number), view)
        for place, views in Listing(store, reader.config.plan, sought).at(places)
        for number, view in enumerate(views, 1)
    )
    page = _page_of((each for each in lines if each[0] > after), query.limit, walk)
    if onward and not page.more:
        return Page(page.items, walk.cursor_at((*onward, 0)), True)
    return page


def devices(reader: Reader, query: parameters.DevicesQuery) -> Page:
    store, chosen = reader.store, reader.choose(query.device, query.site)
    walk = Walk[int](store, Natural, ("devices", _filters(query)))
    after = walk.resume(query.cursor) or 0
    sightings = device_views.sightings(reader.config, store)

    def shown() -> Iterator[tuple[int, View]]:
        for device in (each for each in chosen if each.id > after):
            newest, sighting = _newest(store, device), sightings.get(device.id)
            if newest or store.claimants_of(device.id):  # a merged device leaves its row behind
                yield device.id, _show_device(device, sighting, newest)

    return _page_of(shown(), query.limit, walk)


def _newest(store: ReceiverStore, device: Device) -> Record | None:
    wanted = Wanted([device.id], _SHOWN_TYPES, INVALID)
    spots, _ = feed.by_time(store, wanted, None, 1, newest_first=True)
    return store.records.by_id(spots[0][1]) if spots else None


def _show_device(device: Device, sighting: Sighting | None, newest: Record | None) -> View:
    """As the command does, but for its counts, which take a pass over all records."""
    return {
        "device": device.name,
        "uid": device.uid,
        "site": device.site,
        "hardware": device.hardware,
        "liveness": sighting.liveness if sighting else "unknown",
        "as_of": format_time(sighting.as_of if sighting else now()),
        "since": format_time(sighting.since if sighting else None),
        "last_time": format_time(newest.time if newest else None),
        "project": newest and newest.project,
        "entity": newest and newest.entity,
    }


def state(reader: Reader, query: parameters.StateQuery) -> View:
    """Looks among the reader's own devices only, so that no answer hints at another."""
    chosen = reader.choose(site=query.site)
    found = [each for each in chosen if query.device in (each.name, each.uid)]
    if len(found) > 1:
        found = [each for each in found if _newest(reader.store, each)] or found[-1:]
    if not found:
        raise ApiError(404, "There is no such device. /v1/devices lists them.")
    if len(found) > 1:
        choices = ", ".join(f"{each.uid} ({each.site})" for each in found[:20])
        fix = f"Add site, or ask by uid: {choices}."
        raise bad_parameter("device", "is the name of several", fix)
    return device_views.state(reader.config, reader.store, found[0])


def gateways(reader: Reader, query: parameters.PageQuery) -> Page:
    walk = Walk[str](reader.store, str, "gateways")
    after = walk.resume(query.cursor) or ""
    views = gateways_heard(reader.config, reader.store)
    names = {name for name in views if name > after}
    if reader.is_limited:
        own = {each.id for each in reader.choose()}
        names &= {gateway for device, gateway in feed.delivered_by(reader.store) if device in own}
    shown = ((name, {"gateway": name} | views[name]) for name in sorted(names))
    return _page_of(shown, query.limit, walk)


def _filters(query: parameters.DevicesQuery) -> object:
    return sorted(query.device), query.site


def _shown(store: ReceiverStore, spots: Sequence[Spot]) -> Iterator[View]:
    for part in feed.load(store, spots):
        yield from show_records(store, part)


def _page_of(views: Iterable[tuple[P, View]], limit: int, walk: Walk[P]) -> Page:
    rest = list(islice(views, limit + 1))
    items = _fill(view for _, view in rest[:limit])
    more = len(items) < len(rest)
    return Page(items, walk.cursor_at(rest[len(items) - 1][0]) if more else None, more)


def _fill(views: Iterable[View]) -> list[msgspec.Raw]:
    items, size = [], 0
    for view in views:
        items.append(msgspec.Raw(msgspec.json.encode(view)))
        if (size := size + len(items[-1])) >= PAGE_BYTES:
            break
    return items
