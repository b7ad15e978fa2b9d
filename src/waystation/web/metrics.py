"""Prometheus metrics. Labels name parts of the config and gateways, and never a device."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Final, get_args

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from waystation.liveness.states import Liveness
from waystation.store.base import Store
from waystation.supervisor import ActorStatus
from waystation.times import SECOND, parse_moment
from waystation.views.devices import Config, sightings
from waystation.views.records import View
from waystation.views.words import FAILURES
from waystation.web import health
from waystation.web.standing import standing
from waystation.web.surveys import Surveys

MEDIA_TYPE: Final = CONTENT_TYPE_PLAIN_0_0_4
MAX_GATEWAYS: Final = 1000

# For each field of the status: its metric, and what that means.
_TOTALS: Final = {
    "records": ("records", "Records in the store."),
    "invalid": ("invalid_records", "Records whose time cannot be used."),
    "conflicts": ("conflicts", "Records that disagree with an earlier copy."),
    "devices": ("devices", "Devices in the store."),
    "store_bytes": ("store_bytes", "The size of the store."),
    "disk_free_bytes": ("disk_free_bytes", "Room on the store's disk."),
    "clock_trusted": ("clock_trusted", "1 if something has vouched for the clock."),
    "undecodable": ("undecodable_frames", "Frames that are kept but could not be decoded."),
    "inbox": ("inbox_frames", "Frames of unknown senders."),
    "inbox_dropped": ("inbox_dropped_total", "Frames that the full inbox has dropped."),
    "lost": ("lost_readings", "Frames and records lost to a full or damaged disk."),
    "salvaging": ("salvaging", "1 while old records are coming back from a damaged store."),
}
_LOSSES: Final = {"rebuilds": ("rebuilds_total", "Times that the store was rebuilt.")}
_UPSTREAMS: Final = {
    "pending": ("upstream_pending", "Records that wait to be sent."),
    "set_aside": ("upstream_set_aside", "Records that it has refused for good."),
    "connected": ("upstream_connected", "1 while it is connected."),
    "delivered_at": ("upstream_delivered_timestamp_seconds", "Its latest acknowledgement."),
}
_BUDGETS: Final = {
    "spent": ("upstream_budget_spent_bytes", "Spent in this period."),
    "size": ("upstream_budget_bytes", "Allowed in each period."),
}
_GATEWAYS: Final = {
    "is_live": ("gateway_live", "1 while its heartbeats come."),
    "as_of": ("gateway_heard_timestamp_seconds", "Its latest heartbeat."),
    "backlog": ("gateway_backlog", "Records that waited there at its latest heartbeat."),
    "lost": ("gateway_lost_readings", "What it has lost to a full or damaged disk."),
    "disk_full": ("gateway_disk_full", "1 if its disk was full at its latest heartbeat."),
    "rebuilds": ("gateway_rebuilds_total", "Times that its store was rebuilt."),
}
_ACTORS: Final = {
    "is_failing": ("actor_failing", "1 while it is down or has crashed."),
    "restarts": ("actor_restarts_total", "Its failed attempts."),
}
_HEALTH: Final = {
    "is_healthy": ("healthy", "1 if /health answers 200."),
    "is_full": ("disk_full", "1 while the store's disk is too full to take what comes."),
}
_LIVENESS: Final = {"count": ("watched_devices", "Devices that have had a heartbeat.")}

_Rows = Mapping[tuple[str, ...], View]  # by their labels' values


def scrape(
    config: Config, store: Store, actors: Mapping[str, ActorStatus], surveys: Surveys
) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Waystation(config, store, actors, surveys))
    return generate_latest(registry)


@dataclass(eq=False)
class _Waystation(Collector):
    config: Config
    store: Store
    actors: Mapping[str, ActorStatus]
    surveys: Surveys

    def collect(self) -> Iterator[Metric]:
        config, store = self.config, self.store
        status = self.surveys.take(standing, config, store)
        faults = health.faults_of(self.actors) | health.faults_in(config, store)
        is_full = None if store.is_shared else health.DISK_FULL in faults
        yield from _families(_HEALTH, [], {(): {"is_healthy": not faults, "is_full": is_full}})
        yield from _families(_LOSSES, [], {(): status.get("losses", {})})
        yield from _families(_TOTALS, [], {(): status})
        upstreams = status.get("upstreams", {}).items()
        yield from _families(_UPSTREAMS, ["upstream"], {(n,): each for n, each in upstreams})
        budgets: _Rows = {(n, b["period"]): b for n, each in upstreams for b in each["budgets"]}
        yield from _families(_BUDGETS, ["upstream", "period"], budgets)
        gateways: _Rows = {
            (name,): each | {"is_live": each["liveness"] == "live"}
            for name, each in sorted(status.get("gateways", {}).items())[:MAX_GATEWAYS]
        }
        yield from _families(_GATEWAYS, ["gateway"], gateways)
        actors: _Rows = {
            (name,): {"is_failing": each.state in FAILURES, "restarts": each.restarts}
            for name, each in self.actors.items()
        }
        yield from _families(_ACTORS, ["actor"], actors)
        seen = self.surveys.take(_count_liveness, config, store)
        states: _Rows = {(state,): {"count": seen[state]} for state in get_args(Liveness)}
        yield from _families(_LIVENESS, ["liveness"], states)


def _count_liveness(config: Config, store: Store) -> Counter[Liveness]:
    return Counter(each.liveness for each in sightings(config, store).values())


def _families(
    fields: Mapping[str, tuple[str, str]], labels: list[str], rows: _Rows
) -> Iterator[Metric]:
    for field, (name, meaning) in fields.items():
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"waystation_{name}", meaning, labels=labels)
        for values, row in rows.items():
            if row.get(field) is not None:
                family.add_metric(values, _number(row[field]))
        if family.samples:
            yield family


def _number(value: Any) -> float:
    return parse_moment(value) / SECOND if isinstance(value, str) else float(value)
