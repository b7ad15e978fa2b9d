"""Removing some records, and leaving behind what must outlive them."""

from collections.abc import Callable, Sequence
from statistics import median_low

from waystation.derive.engine import Engine
from waystation.model import INVALID, READING_TYPES, RETRACTED, UNSYNCED_CLOCK, Record
from waystation.store.gateway import GatewayStore
from waystation.store.removal import Removed
from waystation.store.summaries import liveness_changes, precedence
from waystation.store.timeline import forget_through
from waystation.times import EARLIEST


class Expiry:
    """Lives within one transaction."""

    def __init__(
        self, store: GatewayStore, engine: Engine, present: int, records: Sequence[Record]
    ) -> None:
        """The records are old and delivered, and in the order of their ids."""
        self._store, self._engine, self._present = store, engine, present
        # Without a trusted clock, the readings that came next show best what time it was.
        self._then = median_low(store.removal.times_after(records[-1].id) or [EARLIEST])
        has_liveness = any(each.type == "liveness" for each in records)
        self._current = {each.id for each in liveness_changes(store)} if has_liveness else set()
        self.records = [each for each in records if not self._is_needed(each)]

    def carry_out(self, removed: Removed, *, keeps_keys: bool = True) -> None:
        """A key would have a later copy taken for a repeat, of a record that nobody has."""
        store, timed = self._store, [(each, self._believed_time(each)) for each in self.records]
        horizons: dict[int, int] = {}
        for record, time in timed:
            if time is not None and time > horizons.get(record.device, EARLIEST):
                horizons[record.device] = time
        for device, horizon in horizons.items():
            self._engine.seal(device, horizon, self._present)
        # Sealing brings results up to date, and one that it has changed is not delivered.
        results = {each.id: each.changed for each in self.records if each.is_own_result}
        changed = {r.id for r in store.records.by_ids(list(results)) if r.changed != results[r.id]}
        self.records = [each for each in self.records if each.id not in changed]

        readings = [each for each in timed if each[0].type in READING_TYPES]
        keyed = [each for each in readings if not each[0].flags & RETRACTED]
        store.expired.add(keyed if keeps_keys else [])
        unkeyed = [each for each in self.records if each.flags & RETRACTED or not keeps_keys]
        store.expired.unindex([(each.id, each) for each in unkeyed])
        self._keep_state([record for record, _ in keyed])
        if starts := [time for each, time in timed if time and each.type == "rollup"]:
            forget_through(store.connection, max(starts))
        store.removal.delete_records(each.id for each in self.records)
        removed.records += len(readings)
        removed.results += len(self.records) - len(readings)

    def _is_needed(self, record: Record) -> bool:
        if record.is_own_result:
            values = {} if record.flags & RETRACTED else record.values
            return bool(values.get("end", 0) is None or values.get("open") or values.get("ongoing"))
        # One that is a little ahead waits for its time, or live data would be behind the horizon.
        is_judged = not record.flags & (INVALID | UNSYNCED_CLOCK)
        return record.id in self._current or (is_judged and (record.time or 0) > self._present)

    def _believed_time(self, record: Record) -> int | None:
        """Through which its device's results can no longer be worked out from nothing."""
        if record.flags & INVALID or record.time is None or record.type in ("liveness", "check"):
            return None
        latest = max(self._then, min(record.ingested_at, self._present))
        is_unjudged = record.flags & UNSYNCED_CLOCK or record.is_own_result
        return None if is_unjudged and record.time > latest else record.time

    def _keep_state(self, records: list[Record]) -> None:
        """The newest of each field stays, apart for doubtful times, lest one hide the rest."""
        removal = self._store.removal
        before = removal.last_values({each.device for each in records})

        def group(each: Record) -> tuple[object, ...]:
            is_doubtful = bool(each.flags & UNSYNCED_CLOCK) and (each.time or 0) > self._present
            return each.device, is_doubtful, bool(each.flags & INVALID), each.type == "event"

        def fields(each: Record) -> list[tuple[object, ...]]:
            key, is_state = group(each), not each.flags & INVALID and each.type != "event"
            return [(key, name) for name in each.values] if is_state else [key]

        alike = _newest([*before, *records], lambda each: [(group(each), *each.values)])
        wanted, known = {each.id for each in _newest(alike, fields)}, {each.id for each in before}
        removal.change_last_values(wanted - known, known - wanted)


def _newest(records: list[Record], keys: Callable[[Record], Sequence[object]]) -> list[Record]:
    in_order = sorted(records, key=precedence)
    return list({key: each for each in in_order for key in keys(each)}.values())
