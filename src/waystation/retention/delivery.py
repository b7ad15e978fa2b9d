"""Which records every upstream has, going by what is on disk."""

from collections.abc import Mapping, Sequence

from waystation.model import Record
from waystation.spans import Spans
from waystation.store.gateway import GatewayStore
from waystation.store.outbox import Outbox, saved_progress
from waystation.upstreams.interface import Traits


class Delivered:
    """As of its making, so it is good for one transaction."""

    def __init__(self, store: GatewayStore, upstreams: Mapping[str, Traits]) -> None:
        self._store, head = store, store.records.head()
        self._settled: dict[str, tuple[Outbox, Spans]] = {}
        # An outline of a record is no copy of it.
        has_copies = any(not traits.sketches for traits in upstreams.values())
        self.places = everything = Spans.run(0, head if has_copies else 0)
        for name, traits in upstreams.items():
            progress = saved_progress(store, name)
            settled = everything if progress.mirrors == traits.mirrors else Spans()
            for lane, done in progress.done.items():
                replay = progress.replays.get(lane)
                settled -= done.gaps(0, replay.last if replay else head)
            self._settled[name] = Outbox(store, name, traits.mirrors), settled
            self.places -= settled.gaps(0, head)

    def among(self, records: Sequence[Record]) -> list[Record]:
        found = list(records) if self._settled else []
        for name, (outbox, settled) in self._settled.items():
            aside = self._store.removal.set_aside(name, [each.id for each in found])
            found = [
                each
                for each in found
                if (place := outbox.place(each)) in settled and aside.get(each.id) != place
            ]
        return found
