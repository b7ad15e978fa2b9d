"""Which records the upstreams have, going by what is on disk."""

from collections.abc import Mapping, Sequence

from waystation.model import READING_TYPES, Record
from waystation.spans import Spans
from waystation.store.gateway import GatewayStore
from waystation.store.outbox import Outbox, saved_progress
from waystation.store.progress import Progress
from waystation.upstreams.rules import Rules


class Delivered:
    """To every upstream or, if need be, `to_any`. It is good for one transaction."""

    def __init__(
        self,
        store: GatewayStore,
        upstreams: Mapping[str, Rules],
        *,
        to_any: bool = False,
        as_of: Mapping[str, Progress] | None = None,
    ) -> None:
        self._store, self._upstreams, head = store, upstreams, store.records.head()
        self._settled: dict[str, tuple[Outbox, Spans]] = {}
        self._keepers = [name for name, rules in upstreams.items() if to_any and _keeps_all(rules)]
        # An outline of a record is no copy of it.
        has_copies = any(not rules.traits.sketches for rules in upstreams.values())
        self.places = everything = Spans.run(0, head if has_copies else 0)
        for name, rules in upstreams.items():
            progress = saved_progress(store, name) if as_of is None else as_of.get(name, Progress())
            mirrors = rules.traits.mirrors
            settled = everything if progress.mirrors == mirrors else Spans()
            for lane, done in progress.done.items():
                replay = progress.replays.get(lane)
                settled -= done.gaps(0, replay.last if replay else head)
            self._settled[name] = Outbox(store, name, mirrors), settled
            self.places -= settled.gaps(0, head)
        for name in self._keepers:
            self.places |= self._settled[name][1]

    def among(self, records: Sequence[Record]) -> list[Record]:
        settled = {name: self._settled_among(name, records) for name in self._settled}
        return [
            each
            for each in (records if settled else ())
            if all(each.id in ids for ids in settled.values())
            or any(each.id in settled[name] and self._wants(name, each) for name in self._keepers)
        ]

    def owed(self, records: Sequence[Record]) -> dict[str, int]:
        """How many of these each upstream has yet to get, where that is any."""
        counts = {}
        for name in self._settled if self._keepers else ():
            ids = self._settled_among(name, records)
            counts[name] = sum(r.id not in ids and self._wants(name, r) for r in records)
        return {name: count for name, count in counts.items() if count}

    def _settled_among(self, name: str, records: Sequence[Record]) -> set[int]:
        outbox, settled = self._settled[name]
        aside = self._store.removal.set_aside(name, [each.id for each in records])
        return {
            each.id
            for each in records
            if (place := outbox.place(each)) in settled and aside.get(each.id) != place
        }

    def _wants(self, name: str, record: Record) -> bool:
        rules = self._upstreams[name]
        if record.type not in rules.types or record.type == "check":
            return False
        return rules.wants(record, self._store.devices.get(record.device))


def _keeps_all(rules: Rules) -> bool:
    """Progress also passes what a filter left out, or another upstream took."""
    is_filtered = rules.devices or rules.projects or not rules.types.issuperset(READING_TYPES)
    return not (is_filtered or rules.standby_for or rules.traits.sketches)
