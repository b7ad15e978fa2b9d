"""What retention has done at a gateway, and how late its devices are."""

import shutil
from typing import Final

import apsw
from msgspec.structs import asdict

from waystation.clock import Stamp
from waystation.config.gateway import GatewayConfig
from waystation.retention.sweeping import is_short_of_space
from waystation.store.base import Store
from waystation.store.gateway import GatewayStore
from waystation.store.space import NEARLY_FULL, Pressure, measure
from waystation.store.summaries import Summary, summarise
from waystation.views.records import View

_LEAST_FREE: Final = 10**6  # bytes


def is_disk_full(store: Store) -> bool:
    """A gateway's is from when it holds senders back. Room within its file counts."""
    connection = store.connection
    if not (isinstance(connection, apsw.Connection) and connection.filename):
        return False
    if store.is_receivers:
        return shutil.disk_usage(connection.filename).free < _LEAST_FREE
    return measure(connection).pressure >= Pressure.FULL


def _is_on_reserve(store: GatewayStore) -> bool:
    """However small the store, and so its margins."""
    free = shutil.disk_usage(store.connection.filename).free
    return free < _LEAST_FREE and measure(store.connection).room < NEARLY_FULL


def show_retention(
    config: GatewayConfig, store: GatewayStore, stamp: Stamp, records: list[Summary] | None = None
) -> View:
    """`records` saves summarising them again."""
    rules, standing = config.retention, store.removal.standing()
    lateness = store.lateness.with_stored(summarise(store) if records is None else records)
    worst = max(lateness, key=lateness.__getitem__, default=None)
    kept = rules.raw_age(max(lateness.values(), default=0))
    if standing.cut_at is not None:
        kept = min(kept, standing.clock.at(stamp).reading - standing.cut_at)
    folder, exists = config.data_dir, bool(store.connection.filename)
    return {
        "worst_lateness_ms": None if worst is None else lateness[worst],
        "worst_lateness_device": None if worst is None else store.devices.get(worst).name,
        "raw_kept_ms": kept,
        "max_bytes": rules.size_limit(folder) if exists else rules.max_size,
        "short_of_space": exists
        and (is_short_of_space(store, rules, folder) or _is_on_reserve(store)),
        "disk_full": is_disk_full(store),
        "removed": asdict(standing.removed),
    }
