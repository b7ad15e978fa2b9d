"""The status of either kind of daemon, with its budgets and its disk."""

import shutil

from waystation.config.gateway import GatewayConfig
from waystation.config.receiver import ReceiverConfig
from waystation.store.base import Store
from waystation.store.gateway import GatewayStore
from waystation.store.receiver import ReceiverStore
from waystation.times import format_time
from waystation.upstreams.budget import Limit
from waystation.views.devices import Config, present
from waystation.views.records import View
from waystation.views.status import gateway_status, receiver_status


def standing(config: Config, store: Store) -> View:
    if isinstance(config, ReceiverConfig) and isinstance(store, ReceiverStore):
        status = receiver_status(config, store)
    else:
        assert isinstance(config, GatewayConfig) and isinstance(store, GatewayStore)
        status = gateway_status(config, store)
        now = present(config, store) if status["clock_trusted"] else None
        for name, (_, rules) in config.upstreams.items():
            upstream = status["upstreams"][name]
            upstream["budgets"] = [_budget(each, upstream, now) for each in rules.limits]
    if not store.is_shared:
        status["disk_free_bytes"] = shutil.disk_usage(config.store_path.parent).free
    return status


def _budget(limit: Limit, upstream: View, now: int | None) -> View:
    return {
        "period": limit.name,
        "size": limit.size,
        "spent": upstream["bytes_spent"].get(limit.name, 0),
        "renews_at": format_time(now and limit.period(now)[1]),
    }
