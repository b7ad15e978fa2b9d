"""Loading a gateway's batch: each record in it is a claim, and claims make merged records."""

from typing import Final

from waystation import times
from waystation.config.policies import TimeRules
from waystation.config.receiver import ReceiverConfig
from waystation.errors import LinkError
from waystation.identity import Selection
from waystation.matching import reconcile
from waystation.merging import Effect, content
from waystation.model import RETRACTED, Device, Record
from waystation.receiver.claimants import identify
from waystation.store.receiver import Claim, Claimant, ReceiverStore, claim_key
from waystation.store.tokens import Grant
from waystation.timekeeping.correcting import correct
from waystation.upstreams.interface import Holdings
from waystation.wire.batches import Received
from waystation.wire.messages import ProtocolError

_MAX_CACHED_CLAIMANTS: Final = 8192
_SUPERSEDED: Final = 2**60  # above every fingerprint that a gateway can send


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
        self._store, self._config, self._site, self._stream = store, config, site, stream
        self._gateway = grant.name
        self._own = None if grant.devices is None else Selection(grant.devices)
        self._claimants: dict[str, Claimant] = {}
        with store.transaction():
            self.sender = store.sender(grant.name, their_store)
            self.holdings = store.holdings(self.sender, stream or "")

    def load(self, batch: Received, collected_at: int) -> list[str]:
        """The uids of devices that it may not speak for, once the rest is on disk.

        Loading a batch again changes no record.
        """
        store = self._store
        with store.transaction():
            self._count(batch)
            claimants = self._identify(batch)
            number = store.add_batch(self.sender, batch.sent_at, collected_at)
            claims = {}
            for copy in batch.records:
                if (claimant := claimants.get(copy.device)) is None:
                    continue
                copy.device = claimant.device
                for delivery in copy.deliveries:
                    delivery.gateway, delivery.event = self._gateway, 0
                claim = store.new_claim(copy, claimant.id, number)
                claims[claim_key(claim)] = claim, copy
            merger = _Merger(store, self._config.time_rules)
            merger.take(list(claims.values()), only_newer=self._stream is None)
            store.finish_batch(number, max(times.now(), collected_at))
        return [device.uid for n, device in batch.devices.items() if n not in claimants]

    def _count(self, batch: Received) -> None:
        """A count that is not ours means a restored store, or a newer connection elsewhere."""
        if self._stream is not None:
            if self._store.holdings(self.sender, self._stream) != self.holdings:
                raise LinkError("this connection is out of date")
            self.holdings = Holdings(batch.through, self.holdings.pages + 1)
            self._store.save_holdings(self.sender, self._stream, self.holdings)

    def _identify(self, batch: Received) -> dict[int, Claimant]:
        store, cached = self._store, self._claimants
        if len(cached) > _MAX_CACHED_CLAIMANTS or self._stream is None:
            cached.clear()
        has_old_names = self._stream is None and batch.sent_at < store.latest_sent_at(self.sender)
        for device in batch.devices.values():
            if device.uid not in cached and self._is_own(device):
                known = store.claimant(self.sender, device.uid) if has_old_names else None
                cached[device.uid] = known or identify(store, self.sender, self._site, device)
                ours = store.devices.get(cached[device.uid].device)
                store.corrections.assign(ours.id, self._config.policy(ours).assignments)
        return {n: cached[each.uid] for n, each in batch.devices.items() if each.uid in cached}

    def _is_own(self, device: Device) -> bool:
        """One of its own must not bring along a hardware id of someone else's."""
        if self._own is None:
            return True
        others = filter(None, (self._store.devices.find([each]) for each in device.hardware))
        known = self._store.claimant(self.sender, device.uid)
        strangers = (each for each in others if known is None or each.id != known.device)
        return all(each in self._own for each in (device, *strangers))


def assign_all(store: ReceiverStore, config: ReceiverConfig) -> None:
    """Bring the store's assignments in line with the config."""
    with store.transaction():
        named = [each for _, name in config.policies for each in store.devices.with_name(name)]
        for device in {*named, *map(store.devices.get, store.corrections.book.assignments)}:
            store.corrections.assign(device.id, config.policy(device).assignments)


def _age(record: Record) -> tuple[int, int]:
    return record.revision, sum(delivery.count for delivery in record.deliveries)


class _Merger:
    def __init__(self, store: ReceiverStore, rules: TimeRules) -> None:
        self._rules = rules
        self._store = store
        self._ledger = store.ledger()
        self._unsaved: list[Claim] = []

    def take(self, claims: list[tuple[Claim, Record]], *, only_newer: bool) -> None:
        stored = self._store.claims_by_key([claim for claim, _ in claims])
        known = {claim_key(claim): claim for claim in stored}
        self._ledger.prefetch([copy.key for _, copy in claims])
        revised = []
        for claim, copy in claims:
            if (old := known.get(claim_key(claim))) is None:
                self._place(claim, copy, None)
            elif (old.shape, old.body) != (claim.shape, claim.body) and (
                not only_newer or _age(copy) > _age(self._store.claimed(old))
            ):
                revised.append(claim)
        for claim in revised:
            self._save()
            self._revise(claim)
        self._save()
        self._ledger.flush()

    def _place(self, claim: Claim, copy: Record, known: Record | None) -> None:
        self._unsaved.append(claim)
        copy.revision = copy.revision or 1
        correct(copy, self._store.corrections.book, self._rules)
        if copy.flags & RETRACTED:  # it adds nothing, and takes nothing from other claims
            if (record := known or self._ledger.get(copy.key)) is None:
                self._ledger.add(record := copy)
            claim.record, claim.standing = record.id, None
            return
        match = reconcile(self._ledger, copy, known)
        claim.record = match.record.id
        claim.standing = match.standing.id if match.standing else None
        deliveries = match.record.deliveries
        if deliveries[0].gateway != deliveries[-1].gateway:
            deliveries.sort(key=lambda delivery: delivery.ingested_at)
        for absorbed in match.absorbed:
            self._save()
            self._store.move_claims(absorbed.id, match.record.id)

    def _revise(self, claim: Claim) -> None:
        """A claim may take back what it said, so its records are built afresh from all claims."""
        (old,) = self._store.claims_by_key([claim])
        ours, theirs = self._store.claimed(old), self._store.claimed(claim)
        if theirs.revision <= ours.revision and content(theirs) != content(ours):
            # Only a gateway restored from a backup goes back. What it said before still holds.
            old.fingerprint = _SUPERSEDED + (old.id or 0)
            self._store.save_claims([old])
            self._place(claim, theirs, self._ledger.by_id(old.standing or old.record))
            return
        claim.id, claim.first_batch = old.id, old.first_batch
        claim.record, claim.standing = old.record, old.standing
        records, claims = self._related(claim)
        before = [(record.revision, content(record)) for record in records]
        for record in records:
            record.flags |= RETRACTED  # until a claim revives it
        for each in claims:
            home = self._ledger.by_id(each.standing or each.record)
            self._place(each, self._store.claimed(each), home)
        for record, (old_revision, old_content) in zip(records, before, strict=True):
            changed = content(record) != old_content
            record.revision = max(old_revision + 1, theirs.revision) if changed else old_revision
            self._ledger.update(record, Effect.REVISED if changed else Effect.DELIVERED)

    def _related(self, claim: Claim) -> tuple[list[Record], list[Claim]]:
        """The claim's record with those in conflict with it, and all their claims, oldest first."""
        claims = {claim.id: claim}
        records: dict[int, Record] = {}
        waiting = [claim]
        while waiting:
            each = waiting.pop()
            for number in {each.record, each.standing or each.record} - records.keys():
                records[number] = self._ledger.by_id(number)
                found = [other for other in self._store.claims_on(number) if other.id not in claims]
                claims |= {other.id: other for other in found}
                waiting += found
        return list(records.values()), sorted(claims.values(), key=lambda each: each.id or 0)

    def _save(self) -> None:
        self._store.save_claims(self._unsaved)
        self._unsaved = []
