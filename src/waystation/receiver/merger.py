"""Claims make merged records."""

from typing import Final

from waystation.config.policies import TimeRules
from waystation.matching import reconcile
from waystation.merging import Effect, content
from waystation.model import RETRACTED, Record
from waystation.store.claims import Claim, claim_key
from waystation.store.receiver import ReceiverStore
from waystation.timekeeping.correcting import correct

_SUPERSEDED: Final = 2**60  # above every fingerprint that a gateway can send


def _age(record: Record) -> tuple[int, int]:
    return record.revision, sum(delivery.count for delivery in record.deliveries)


class Merger:
    """Lives within one transaction."""

    def __init__(self, store: ReceiverStore, rules: TimeRules) -> None:
        self._rules = rules
        self._store = store
        self._ledger = store.ledger()
        self._unsaved: list[Claim] = []
        # The claims on records that are about to be revised, for as long as none is touched.
        self._read_ahead: dict[int, list[Claim]] = {}

    def take(self, claims: list[tuple[Claim, Record]], *, only_newer: bool) -> None:
        stored = self._store.claims_by_key([claim for claim, _ in claims])
        known = {claim_key(claim): claim for claim in stored}
        self._ledger.prefetch([copy.key for _, copy in claims])
        self._ledger.prefetch_twins([copy for _, copy in claims])
        revised = []
        for claim, copy in claims:
            if (old := known.get(claim_key(claim))) is None:
                self._place(claim, copy, None)
            elif (old.shape, old.body) != (claim.shape, claim.body) and (
                not only_newer or _age(copy) > _age(self._store.claimed(old))
            ):
                revised.append((claim, old))
        self._save()
        self._read_ahead = self._store.claims_on_each(old.record for _, old in revised)
        for claim, old in revised:
            self._revise(claim, self._as_it_is_now(old))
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
            self._touch(claim)
            return
        match = reconcile(self._ledger, copy, known)
        claim.record = match.record.id
        claim.standing = match.standing.id if match.standing else None
        self._touch(claim)
        deliveries = match.record.deliveries
        if deliveries[0].gateway != deliveries[-1].gateway:
            deliveries.sort(key=lambda delivery: delivery.ingested_at)
        for absorbed in match.absorbed:
            self._read_ahead.clear()
            self._save()
            self._store.move_claims(absorbed.id, match.record.id)

    def _revise(self, claim: Claim, old: Claim) -> None:
        """A claim may take back what it said, so its records are built afresh from all claims."""
        ours, theirs = self._store.claimed(old), self._store.claimed(claim)
        if theirs.revision <= ours.revision and content(theirs) != content(ours):
            # Only a gateway restored from a backup goes back. What it said before still holds.
            old.fingerprint = _SUPERSEDED + (old.id or 0)
            self._touch(old)
            self._unsaved.append(old)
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
                found = [other for other in self._claims_on(number) if other.id not in claims]
                claims |= {other.id: other for other in found}
                waiting += found
        return list(records.values()), sorted(claims.values(), key=lambda each: each.id or 0)

    def _as_it_is_now(self, claim: Claim) -> Claim:
        for each in self._read_ahead.get(claim.record, ()):
            if each.id == claim.id:
                return each
        self._save()
        return self._store.claims_by_key([claim])[0]

    def _claims_on(self, record: int) -> list[Claim]:
        if record in self._read_ahead:
            return self._read_ahead.pop(record)
        self._save()
        return self._store.claims_on(record)

    def _touch(self, claim: Claim) -> None:
        if self._read_ahead:
            self._read_ahead.pop(claim.record, None)
            self._read_ahead.pop(claim.standing or 0, None)

    def _save(self) -> None:
        self._store.save_claims(self._unsaved)
        self._unsaved = []
