"""Loading a gateway's batch: each record in it is a claim, and claims make merged records."""

from typing import Final

from waystation import times
from waystation.config.policies import TimeRules
from waystation.config.receiver import ReceiverConfig
from waystation.matching import reconcile
from waystation.merging import Effect, content
from waystation.model import RETRACTED, Record
from waystation.receiver.claimants import identify
from waystation.store.receiver import Claim, Claimant, ReceiverStore, claim_key
from waystation.timekeeping.correcting import correct
from waystation.wire.batches import Received
from waystation.wire.messages import Hello

_MAX_CACHED_CLAIMANTS: Final = 8192
_SUPERSEDED: Final = 2**60  # above every fingerprint that a gateway can send


class Loader:
    """Serves one connection, and is thrown away with it if a batch fails."""

    def __init__(self, store: ReceiverStore, hello: Hello, config: ReceiverConfig) -> None:
        self.config = config
        self._store = store
        self._hello = hello
        self._sender, self.received = store.sender(hello.gateway, hello.store)
        self._claimants: dict[str, Claimant] = {}

    def load(self, batch: Received, collected_at: int) -> None:
        """Returns once the batch is on disk. Loading one again changes no record."""
        store = self._store
        with store.transaction():
            number = store.add_batch(self._sender, batch.through, batch.sent_at, collected_at)
            claimants = self._identify(batch)
            claims = {}
            for copy in batch.records:
                claimant = claimants[copy.device]
                copy.device = claimant.device
                for delivery in copy.deliveries:
                    delivery.gateway, delivery.event = self._hello.gateway, 0
                claim = store.new_claim(copy, claimant.id, number)
                claims[claim_key(claim)] = claim, copy
            _Merger(store, self.config.time_rules).take(list(claims.values()))
            store.finish_batch(number, max(times.now(), collected_at))

    def _identify(self, batch: Received) -> dict[int, Claimant]:
        if len(self._claimants) > _MAX_CACHED_CLAIMANTS:
            self._claimants.clear()
        for device in batch.devices.values():
            if device.uid not in self._claimants:
                claimant = identify(self._store, self._sender, self._hello.site, device)
                self._claimants[device.uid] = claimant
                ours = self._store.devices.get(claimant.device)
                self._store.corrections.assign(ours.id, self.config.policy(ours).assignments)
        return {number: self._claimants[device.uid] for number, device in batch.devices.items()}


def assign_all(store: ReceiverStore, config: ReceiverConfig) -> None:
    """Bring the store's assignments in line with the config."""
    with store.transaction():
        named = [each for _, name in config.policies for each in store.devices.with_name(name)]
        for device in {*named, *map(store.devices.get, store.corrections.book.assignments)}:
            store.corrections.assign(device.id, config.policy(device).assignments)


class _Merger:
    def __init__(self, store: ReceiverStore, rules: TimeRules) -> None:
        self._rules = rules
        self._store = store
        self._ledger = store.ledger()
        self._unsaved: list[Claim] = []

    def take(self, claims: list[tuple[Claim, Record]]) -> None:
        stored = self._store.claims_by_key([claim for claim, _ in claims])
        known = {claim_key(claim): claim for claim in stored}
        self._ledger.prefetch([copy.key for _, copy in claims])
        revised = []
        for claim, copy in claims:
            if (old := known.get(claim_key(claim))) is None:
                self._place(claim, copy, None)
            elif (old.shape, old.body) != (claim.shape, claim.body):
                revised.append(claim)
        for claim in revised:
            self._save()
            self._revise(claim)
        self._save()
        self._ledger.flush()

    def _place(self, claim: Claim, copy: Record, known: Record | None) -> None:
        self._unsaved.append(claim)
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
