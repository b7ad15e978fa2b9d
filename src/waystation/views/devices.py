"""Devices with their liveness, and each one's latest values."""

from collections import defaultdict
from typing import Final, get_args

from msgspec.structs import replace

from waystation import control, identity, times
from waystation.config.gateway import GatewayConfig
from waystation.config.receiver import ReceiverConfig
from waystation.config.table import suggest
from waystation.errors import UserError
from waystation.liveness.monitor import Sighting
from waystation.liveness.states import Liveness
from waystation.logs import printable
from waystation.model import INVALID, UNSYNCED_CLOCK, Device, Record
from waystation.store import summaries
from waystation.store.base import Store
from waystation.store.gateway import GatewayStore
from waystation.store.receiver import ReceiverStore
from waystation.times import DAY, MINUTE, format_time
from waystation.views.records import View

Config = GatewayConfig | ReceiverConfig

DEFAULT_STALE_AFTER: Final = DAY
_FAR_AHEAD: Final = 180 * DAY
# A gateway's verdicts come in order, so while old ones still wait, the latest here is old too.
_TOLERABLE_BACKLOG: Final = 5 * MINUTE
_RANKS: Final = get_args(Liveness)


def present(config: Config, store: Store) -> int:
    if isinstance(config, GatewayConfig) and isinstance(store, GatewayStore):
        return store.clock(config.trust_system).stamp().at
    return times.now()


def find_device(store: Store, name: str, site: str | None = None) -> Device:
    """By its name or, as the first part of its keys, its uid."""
    named = store.devices.with_name(printable(name))
    if not named and (device := store.devices.with_uid(printable(name))):
        return device
    if not named:
        fix = suggest(name, store.devices.names(limit=1000))
        raise UserError(f"No device {name!r} has been heard. {fix}")
    found = [each for each in named if site is None or each.site in (None, site)]
    if len(found) > 1:  # a sender that was bound to another device has left its row behind
        found = [each for each in found if _is_in_use(store, each)] or found[-1:]
    if len(found) != 1:
        choices = ", ".join(
            f"{d.uid} ({d.site or ' '.join(d.hardware) or 'by name'})" for d in named
        )
        raise UserError(f"Say which {name!r} you mean, with --site or by its uid: {choices}.")
    return found[0]


def _is_in_use(store: Store, device: Device) -> bool:
    is_claimed = isinstance(store, ReceiverStore) and store.claimants_of(device.id)
    return bool(is_claimed) or summaries.has_any_of(store, device.id)


def sightings(config: Config, store: Store) -> dict[int, Sighting]:
    """By device. One that is missing has never had a heartbeat."""
    changes = summaries.liveness_changes(store)
    if isinstance(store, ReceiverStore):
        return _as_gateways_say(store, changes)
    with control.connect(config.store_path) as client:
        live = client.ask(control.AskLiveness(), dict[str, Sighting]) if client else {}
    stopped = {
        change.device: Sighting("unknown", change.time or 0, change.time or 0, None, None)
        for change in sorted(changes, key=lambda change: change.id)
    }
    ids: dict[str, int] = {}
    for device in store.devices.all():
        # Of two rows with one name, one was left behind by a sender that is now the other's.
        bearer = store.devices.find([identity.named(device.name)]) if device.name in ids else None
        ids[device.name] = (bearer or device).id
    return stopped | {ids[name]: sighting for name, sighting in live.items() if name in ids}


def _as_gateways_say(store: ReceiverStore, changes: list[Record]) -> dict[int, Sighting]:
    contacts, now = store.contacts(), times.now()
    latest = {
        (change.device, change.deliveries[0].gateway or ""): change
        for change in sorted(changes, key=lambda change: (change.time, change.id))
    }
    best: dict[int, Sighting] = {}
    for (device, gateway), change in latest.items():
        contact, since, state = contacts.get(gateway), change.time or 0, change.values["liveness"]
        as_of = max(contact.heard_at, since) if contact else since
        if not (contact and contact.is_live(now)) or contact.pulse.urgent_age > _TOLERABLE_BACKLOG:
            state, since = "unknown", as_of
        sighting = Sighting(state if state in _RANKS else "unknown", since, as_of, None, None)
        best[device] = max(best.get(device, sighting), sighting, key=_aliveness)
    return best


def _aliveness(sighting: Sighting) -> tuple[int, int]:
    return _RANKS.index(sighting.liveness), sighting.as_of


def list_devices(config: Config, store: Store) -> list[View]:
    seen, now = sightings(config, store), present(config, store)
    by_device = defaultdict(list)
    for summary in (records := summaries.summarise(store)):
        by_device[summary.device].append(summary)
    lateness = None
    if isinstance(store, GatewayStore):
        lateness = store.lateness.with_stored(records)
        for summary in summaries.summarise_last_values(store):
            by_device[summary.device].append(replace(summary, count=0))
    configured = set(config.devices) if isinstance(config, GatewayConfig) else set()
    listed = []
    for device in store.devices.all():
        if device.id in by_device or device.id in seen:
            configured.discard(device.name)
            listed.append(device)
    views = [
        _show(each, seen.get(each.id), by_device[each.id], now)
        | ({} if lateness is None else {"worst_lateness_ms": lateness.get(each.id)})
        for each in listed + [Device(0, "", name) for name in configured]
    ]
    return sorted(views, key=lambda view: view["device"])


def _show(
    device: Device, sighting: Sighting | None, records: list[summaries.Summary], now: int
) -> View:
    valid = [each for each in records if not each.flags & INVALID]
    newest = max(valid, key=lambda each: each.latest or 0, default=None)
    skew = sighting.skew if sighting else None
    return {
        "device": device.name,
        "liveness": sighting.liveness if sighting else "unknown",
        "as_of": format_time(sighting.as_of if sighting else now),
        "since": format_time(sighting.since if sighting else None),
        "heartbeat_at": format_time(sighting.heartbeat_at if sighting else None),
        "clock_ahead_ms": None if skew is None else -skew,
        "records": sum(each.count for each in records),
        "last_time": format_time(newest.latest if newest else None),
        "last_ingested_at": format_time(max((r.last_ingested_at for r in records), default=None)),
        "project": newest and newest.shape.project,
        "entity": newest and newest.shape.entity,
        "hardware": device.hardware,
    } | ({"site": device.site} if device.site else {})


def history(store: Store, device: Device) -> list[View]:
    """Its liveness as intervals. Each gateway's last one is open."""
    intervals: list[View] = []
    open_ones: dict[str | None, View] = {}
    for change in summaries.liveness_changes(store, device.id):
        gateway, start = change.deliveries[0].gateway, format_time(change.time)
        if gateway in open_ones:
            open_ones[gateway]["end"] = start
        open_ones[gateway] = {"liveness": change.values["liveness"], "start": start, "end": None}
        intervals.append(open_ones[gateway])
        if gateway is not None:
            intervals[-1]["gateway"] = gateway
    return intervals


def state(config: Config, store: Store, device: Device) -> View:
    now, budgets = present(config, store), config.stale_after(device)
    known = now
    if isinstance(config, GatewayConfig) and isinstance(store, GatewayStore):
        known = max(now, store.clock(config.trust_system).floor)
    doubtful_after = known + _FAR_AHEAD

    def newness(record: Record) -> tuple[bool, int, int]:
        is_doubtful = bool(record.flags & UNSYNCED_CLOCK) and (record.time or 0) > doubtful_after
        return not is_doubtful, *summaries.precedence(record)

    records = summaries.newest_of_each_shape(store, device.id, doubtful_after)
    if isinstance(store, GatewayStore):
        records += [r for r in store.removal.last_values([device.id]) if not r.flags & INVALID]
    fields = {}
    for record in sorted(records, key=newness):
        for name, value in record.values.items() if record.type != "event" else ():
            budget = budgets.get(name) or budgets.get("default", DEFAULT_STALE_AFTER)
            fields[name] = {
                "value": value,
                "time": format_time(record.time),
                "ingested_at": format_time(record.ingested_at),
                "stale": now - (record.time or 0) > budget,
            }
    return dict(sorted(fields.items()))
