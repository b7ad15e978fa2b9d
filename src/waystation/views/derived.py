"""Listing derived results. A receiver has its own and its gateways', and shows each thing once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Final

from waystation.derive.forms import Alarm, form_of
from waystation.derive.plan import Plan
from waystation.model import INVALID, Record, RecordType
from waystation.store import derived
from waystation.store.base import Store
from waystation.store.derived import Place, Sought
from waystation.store.receiver import ReceiverStore
from waystation.store.timeline import PERIODIC, Timeline
from waystation.times import LATEST
from waystation.views.records import View
from waystation.views.results import show_result

_PLACES_AT_ONCE: Final = 50_000
_LOADED_AT_ONCE: Final = 128
_MAX_CACHED_DEVICES: Final = 8192


class Listing:
    def __init__(self, store: Store, plan: Plan, sought: Sought) -> None:
        self._store, self._sought = store, sought
        self._derives_kind = sought.kind in plan.kinds
        self._is_ours = lru_cache(_MAX_CACHED_DEVICES)(self._is_derived_here)
        self._own_fingerprints = lru_cache(_MAX_CACHED_DEVICES)(self._find_own_fingerprints)

    def __iter__(self) -> Iterator[View]:
        first: Place | None = self._sought.start, 0
        while first is not None:
            places, first = derived.find_places(self._store, self._sought, first, _PLACES_AT_ONCE)
            for _, views in self.at(places):
                yield from views

    def at(self, places: Sequence[Place]) -> Iterator[tuple[Place, list[View]]]:
        for n in range(0, len(places), _LOADED_AT_ONCE):
            part, found = places[n : n + _LOADED_AT_ONCE], defaultdict[Place, list[Record]](list)
            for record in derived.results_at(self._store, self._sought.kind, part):
                if self._is_sought(record):
                    found[record.key_time, record.device].append(record)
            for place in part:
                yield place, [v for each in self._choose(found[place]) for v in self._show(each)]

    def _is_sought(self, record: Record) -> bool:
        sought = self._sought
        if record.flags & INVALID and not sought.retracted_too:
            return False
        return sought.window is None or record.values["end"] - record.key_time == sought.window

    def _choose(self, records: list[Record]) -> list[Record]:
        """Of those at one place. Where several end together too, the best stands for all."""
        records.sort(key=lambda record: record.id)
        if self._sought.kind == "alarm":
            return [
                each for each in records if each.is_own_result or not self._is_raised_here(each)
            ]
        if self._sought.kind != "rollup" and self._store.is_receivers:
            records = [each for each in records if each.is_own_result == self._is_ours(each.device)]
        if len(records) < 2:
            return records
        best = {each.values["end"]: each for each in sorted(records, key=_rank, reverse=True)}
        return [best[end] for end in sorted(best)]

    def _show(self, record: Record) -> list[View]:
        store, arrived_at = self._store, None
        if record.type == "alarm" and isinstance(store, ReceiverStore) and not record.is_own_result:
            arrived_at, _ = store.receipt_times([record]).get(record.id, (None, None))
        views = show_result(store.devices.get(record.device), record, arrived_at)
        metric = self._sought.metric
        return views if metric is None else [view for view in views if view["metric"] == metric]

    def _is_derived_here(self, device: int) -> bool:
        """Results of our own show that it had readings, even if retention has taken them."""
        if not self._derives_kind:
            return False
        is_gap = self._sought.kind == "gap"
        kinds: Sequence[RecordType] = ["gap"] if is_gap else ["trip", "idle"]
        if any(self._own_fingerprints(device, kind) for kind in kinds):
            return True
        types: Sequence[RecordType] = PERIODIC if is_gap else ["position"]
        return bool(Timeline(self._store, device).latest_times(types, LATEST, 1))

    def _is_raised_here(self, record: Record) -> bool:
        """Whether one of our own alarms of the same rule name overlaps a gateway's."""
        theirs = form_of(record, Alarm)
        for fingerprint in self._own_fingerprints(record.device, "alarm"):
            last = derived.last_in_force(
                self._store, record.device, "alarm", fingerprint, theirs.end or LATEST
            )
            ours = form_of(last, Alarm) if last else None
            if ours and ours.rule == theirs.rule and (ours.end or LATEST) >= record.key_time:
                return True
        return False

    def _find_own_fingerprints(self, device: int, kind: RecordType) -> list[int]:
        known = derived.fingerprints(self._store, device, kind)
        samples = (derived.last_in_force(self._store, device, kind, each) for each in known)
        return [each.fingerprint for each in samples if each and each.is_own_result]


def _rank(record: Record) -> tuple[bool, int, str]:
    """The least is the best: in force, of the most readings, and our own."""
    count = sum(statistics[0] for statistics in record.values.get("metrics", {}).values())
    return bool(record.flags & INVALID), -count, record.deliveries[0].gateway or ""
