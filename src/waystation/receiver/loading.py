"""Loading gateways' batches: each record in one is a claim, and claims make merged records."""

from collections.abc import Sequence
from typing import Final

from msgspec import Struct, field

from waystation import times
from waystation.config.policies import Assignment
from waystation.config.receiver import ReceiverConfig
from waystation.errors import LinkError
from waystation.identity import Selection
from waystation.model import RESULT_KINDS, Device, Record, digest
from waystation.receiver.claimants import identify, is_undescribed, site_name
from waystation.receiver.merger import Merger
from waystation.store.claims import Claim, claim_key
from waystation.store.receiver import ReceiverStore
from waystation.store.tokens import Grant
from waystation.upstreams.interface import Holdings
from waystation.wire.batches import Received
from waystation.wire.messages import ProtocolError

OUT_OF_DATE: Final = "this connection is out of date"
_MAX_INTRODUCED: Final = 8192


class Shipment(Struct):
    """A batch on its way in. If its transaction fails, it may be tried again in another."""

    loader: "Loader"
    batch: Received
    collected_at: int
    own: dict[int, str] = field(default_factory=dict)  # the uids of devices that it may speak for
    is_stale: bool = False


class Loader:
    """Serves one connection, and is thrown away with it if a batch fails.

    Without a `stream`, batches come out of turn, as from a bundle or by satellite. They then never
    take back what is newer. A record at revision 0 is a sketch, which any full copy replaces.
    """

    def __init__(
        self,
        store: ReceiverStore,
        config: ReceiverConfig,
        grant: Grant,
        site: str,
        their_store: str | None,
        stream: str | None = None,
    ) -> None:
        if grant.site not in (None, site):
            raise ProtocolError(f"gateway {grant.name} is of site {grant.site}, not {site}")
        if not f"{site}{their_store}{stream}".isprintable():
            raise ProtocolError("the name of a site, a store or an upstream is not printable")
        self._store, self._config, self._site, self._stream = store, config, site, stream
        self._gateway = grant.name
        self._own = None if grant.devices is None else Selection(grant.devices)
        self._introduced: set[str] = set()  # the uids of devices whose names we have taken
        with store.transaction():
            self.generation = store.generation
            self.sender = store.sender(grant.name, their_store)
            self.holdings = store.holdings(self.sender, stream or "")

    def load(self, batch: Received, collected_at: int) -> list[str]:
        """The uids of devices that it may not speak for, once the rest is on disk.

        Loading a batch again changes no record.
        """
        shipment = Shipment(self, batch, collected_at)
        with self._store.transaction():
            self.write(self._store, self._config, [shipment])
        return self.settle(shipment)

    @staticmethod
    def write(store: ReceiverStore, config: ReceiverConfig, shipments: Sequence[Shipment]) -> None:
        """Within a transaction, and in about as many statements for many senders as for one."""
        if not (shipments := Loader._count(store, shipments)):
            return
        store.prefetch_claimants(
            [(s.loader.sender, each.uid) for s in shipments for each in s.batch.devices.values()]
        )
        for each in shipments:
            each.own = each.loader._identify(each.batch)
        numbered = list(enumerate(shipments, store.next_batch()))
        claims = [claim for number, each in numbered for claim in each.loader._claims(each, number)]
        is_out_of_turn = any(each.loader._stream is None for each in shipments)
        Merger(store, config.time_rules).take(claims, only_newer=is_out_of_turn)
        now = times.now()
        store.add_batches(
            [
                (n, s.loader.sender, s.batch.sent_at, s.collected_at, max(now, s.collected_at))
                for n, s in numbered
            ]
        )

    def settle(self, shipment: Shipment) -> list[str]:
        """Once what `write` did is committed. Returns what `load` does."""
        if shipment.is_stale:
            raise LinkError(OUT_OF_DATE)
        if self._stream is not None:
            self.holdings = self._holdings_after(shipment.batch)
            if len(self._introduced) > _MAX_INTRODUCED:
                self._introduced.clear()
            self._introduced.update(shipment.own.values())
        return [each.uid for n, each in shipment.batch.devices.items() if n not in shipment.own]

    @staticmethod
    def _count(store: ReceiverStore, shipments: Sequence[Shipment]) -> list[Shipment]:
        """A count that is not ours means a restored store, or a newer connection elsewhere."""
        streams = [(each.loader.sender, each.loader._stream or "") for each in shipments]
        held, counted = store.holdings_of(streams), {}
        for stream, each in zip(streams, shipments, strict=True):
            loader = each.loader
            each.is_stale = loader.generation != store.generation
            if loader._stream is not None and not each.is_stale:
                each.is_stale = held[stream] != loader.holdings
                if not each.is_stale:
                    held[stream] = counted[stream] = loader._holdings_after(each.batch)
        store.save_holdings(counted)
        return [each for each in shipments if not each.is_stale]

    def _holdings_after(self, batch: Received) -> Holdings:
        return Holdings(batch.through, self.holdings.pages + 1)

    def _identify(self, batch: Received) -> dict[int, str]:
        store, own = self._store, {}
        has_old_names = self._stream is None and batch.sent_at < store.latest_sent_at(self.sender)
        for number, device in batch.devices.items():
            if device.uid not in self._introduced:
                if not self._is_own(device):
                    continue
                known = store.claimant(self.sender, device.uid) if has_old_names else None
                if known is None or is_undescribed(known, device.uid):
                    known = identify(store, self.sender, self._site, device)
                ours = store.devices.get(known.device)
                store.corrections.assign(ours.id, _assignments(store, self._config, ours))
            own[number] = device.uid
        return own

    def _claims(self, shipment: Shipment, batch: int) -> list[tuple[Claim, Record]]:
        claimants = {n: self._store.claimant(self.sender, uid) for n, uid in shipment.own.items()}
        claims = {}
        for record in shipment.batch.records:
            if (claimant := claimants.get(record.device)) is not None:
                copy = record.duplicate()
                copy.device = claimant.device
                if copy.type in RESULT_KINDS:  # apart from ours, and from other gateways'
                    copy.fingerprint = digest(self._gateway, copy.fingerprint)
                for delivery in copy.deliveries:
                    delivery.gateway, delivery.event = self._gateway, 0
                claim = self._store.new_claim(copy, claimant.id, batch)
                claims[claim_key(claim)] = claim, copy
        return list(claims.values())

    def _is_own(self, device: Device) -> bool:
        """One of its own must not bring along a hardware id or a name of someone else's."""
        if self._own is None:
            return True
        known, identities = self._store.claimant(self.sender, device.uid), [*device.hardware]
        if known is None or (known.name, known.hardware) != (device.name, device.hardware):
            identities.append(site_name(self._site, device.name))
        others = filter(None, (self._store.devices.find([each]) for each in identities))
        strangers = (each for each in others if known is None or each.id != known.device)
        return all(each in self._own for each in (device, *strangers))


def assign_all(store: ReceiverStore, config: ReceiverConfig) -> None:
    """Bring the store's assignments in line with the config."""
    with store.transaction():
        store.save_roster({named: each.assignments for named, each in config.policies.items()})
        for device in store.devices.all():
            store.corrections.assign(device.id, _assignments(store, config, device))


def _assignments(store: ReceiverStore, config: ReceiverConfig, device: Device) -> list[Assignment]:
    if (roster := store.roster) is None:
        return config.policy(device).assignments
    return roster.get((device.site, device.name), roster.get((None, device.name), []))
