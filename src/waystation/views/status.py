"""How a gateway or a receiver is doing."""

from itertools import islice
from typing import Final

from msgspec.structs import asdict

from waystation import control
from waystation.clock import Stamp
from waystation.config.gateway import GatewayConfig
from waystation.config.receiver import ReceiverConfig
from waystation.model import CONFLICT, INVALID
from waystation.store import losses, places, problems, queries
from waystation.store.base import Store
from waystation.store.gateway import GatewayStore
from waystation.store.outbox import Outbox, saved_progress
from waystation.store.receiver import Contact, ReceiverStore
from waystation.store.summaries import Summary, summarise
from waystation.supervisor import ActorStatus
from waystation.times import format_time, now
from waystation.views.events import show_event
from waystation.views.records import View
from waystation.views.retention import is_disk_full, show_retention

_RECENT_PROBLEMS: Final = 3
_PROBLEM_FIELDS: Final = ("event", "ingested_at", "source", "device", "problem")


def gateway_status(config: GatewayConfig, store: GatewayStore) -> View:
    live = control.live_status(config.store_path)
    actors = {name: _show_actor(actor) for name, actor in (live.actors if live else {}).items()}
    stamp = live.stamp if live else store.clock(config.trust_system).stamp()
    upstreams = {}
    for name in config.upstream_names:
        progress = (live and live.progress.get(name)) or saved_progress(store, name)
        outbox = Outbox(store, name, progress.mirrors)
        upstreams[name] = {
            "pending": places.count_pending(store, name, progress),
            "set_aside": outbox.count_set_aside(),
            "connected": actors.get(f"upstreams.{name}", {}).get("state") == "up",
            "delivered_at": format_time(progress.delivered_at),
            "bytes_spent": {budget: spent.count for budget, spent in progress.spent.items()},
        }
    records = summarise(store)
    recent = islice(store.events.newest_first(only_problems=True), _RECENT_PROBLEMS)
    return {
        "gateway": config.id,
        "site": config.site,
        "running": live is not None,
        "clock_trusted": stamp.span.trusted,
        "clock_vouched_by": stamp.span.voucher,
        **_totals(store, records),
        "undecodable": problems.count(store),
        "inbox": store.inbox.count(),
        "inbox_dropped": store.inbox.count_dropped(),
        "recent_problems": [
            {name: view[name] for name in _PROBLEM_FIELDS}
            for view in (show_event(store, event) for event in recent)
        ],
        **show_disk(config, store, stamp, records, live.unsaved_losses if live else 0),
        "upstreams": upstreams,
        "actors": dict(sorted(actors.items())),
    }


def show_disk(
    config: GatewayConfig,
    store: GatewayStore,
    stamp: Stamp,
    records: list[Summary],
    unsaved: int = 0,
) -> View:
    lost = losses.read(store)
    if unsaved:
        lost.frames, lost.last_at = lost.frames + unsaved, stamp.at
    return {
        "lost": lost.total,
        "salvaging": bool(store.missing_through),
        "losses": asdict(lost) | {"last_at": format_time(lost.last_at)},
        "retention": show_retention(config, store, stamp, records),
    }


def receiver_status(config: ReceiverConfig, store: ReceiverStore) -> View:
    totals = _totals(store, summarise(store))
    return {**totals, "disk_full": is_disk_full(store), "gateways": gateways_heard(config, store)}


def gateways_heard(config: ReceiverConfig, store: ReceiverStore) -> View:
    heard = dict.fromkeys(config.gateway_ids) | store.last_heard()
    contacts = store.contacts()
    return {
        name: {"collected_at": format_time(at), **_show_contact(contacts.get(name))}
        for name, at in heard.items()
    }


def _show_contact(contact: Contact | None) -> View:
    if contact is None:
        return {"liveness": "dark", "as_of": None}
    pulse = contact.pulse
    return {
        "liveness": "live" if contact.is_live(now()) else "dark",
        "as_of": format_time(contact.heard_at),
        "clock_vouched_by": pulse.clock,
        "clock_ahead_ms": pulse.time - contact.heard_at,
        "backlog": pulse.backlog,
        "backlog_since": format_time(pulse.backlog_since),
        "set_aside": pulse.set_aside,
        "disk_free_mb": pulse.disk_free_mb,
        "undecodable": pulse.undecodable,
        "inbox_dropped": pulse.dropped,
        "failing": pulse.failing,
        "disk_full": pulse.disk_full,
        "salvaging": pulse.salvaging,
        "lost": pulse.lost,
        "rebuilds": pulse.rebuilds,
        "lost_at": format_time(pulse.lost_at),
    }


def _totals(store: Store, records: list[Summary]) -> View:
    conflicts = sum(each.count for each in records if each.flags & CONFLICT)
    return {
        "records": sum(each.count for each in records),
        "invalid": sum(each.count for each in records if each.flags & INVALID) - conflicts,
        "conflicts": conflicts,
        "devices": store.devices.count(),
        "to_correct": store.corrections.remaining(),
        "store_bytes": queries.size_in_bytes(store.connection),
    }


def _show_actor(actor: ActorStatus) -> View:
    return {
        "state": actor.state,
        "since": format_time(actor.since),
        "detail": actor.detail,
        "restarts": actor.restarts,
    }
