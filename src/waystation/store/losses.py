"""What a gateway has lost, for good, to a full disk or a damaged one."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec import Struct, field

from waystation.store.gateway import GatewayStore


class Losses(Struct):
    frames: int = 0  # of radios, which made no record
    records: int = 0  # of radios, removed before any upstream had them
    damaged: int = 0  # records that could not be read back
    damaged_is_estimate: bool = False
    withheld: dict[str, int] = field(default_factory=dict)  # by upstream: only others had them
    raw_copies: int = 0  # frames that were removed early, though their records stayed
    rebuilds: int = 0  # of the store, after damage
    last_at: int | None = None

    def for_upstream(self, name: str) -> int:
        return self.frames + self.records + self.damaged + self.withheld.get(name, 0)

    @property
    def total(self) -> int:
        return self.frames + self.records + self.damaged + max(self.withheld.values(), default=0)


def read(store: GatewayStore) -> Losses:
    return msgspec.convert(store.memory("").get("losses") or {}, Losses)


@contextmanager
def counting(store: GatewayStore, now: int) -> Iterator[Losses]:
    """The count stands or falls with the transaction that causes the loss."""
    with store.transaction():
        losses = read(store)
        before = losses.total + losses.rebuilds + sum(losses.withheld.values())
        yield losses
        if before < losses.total + losses.rebuilds + sum(losses.withheld.values()):
            losses.last_at = now
        store.memory("").set("losses", losses)
