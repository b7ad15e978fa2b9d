"""One reading, one record: finding the record that a copy belongs to.

The gateway and the receiver both run this, each over its own ledger. It does no I/O.
"""

from collections.abc import Iterable
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from waystation.merging import Effect, agree, merge
from waystation.model import CONFLICT, RETRACTED, UNSYNCED_CLOCK, Key, Record, Twin, digest


class Ledger(Protocol):
    """Records within one transaction. Each is one object, however often it is looked up."""

    def get(self, key: Key) -> Record | None: ...

    def near(self, device: int, signature: int, start: int, end: int) -> Iterable[Record]:
        """At least the records that have a twin with this signature between these times."""

    def add(self, record: Record) -> None: ...

    def update(self, record: Record, effect: Effect) -> None: ...


class Match(Struct, gc=False):
    record: Record  # the one that holds the copy
    effect: Effect
    standing: Record | None = None  # if `record` is a conflict, the one it disagrees with
    absorbed: tuple[Record, ...] = ()  # retracted, as the copy showed them to be `record`


def reconcile(ledger: Ledger, copy: Record, known: Record | None = None) -> Match:
    """File a copy. `known` is its record, if the caller has a better idea than its key."""
    if copy.flags & CONFLICT:  # where it comes from; here a copy that agrees may have come first
        known = ledger.get((*copy.key[:3], 0))
        if known is not None and not known.flags & RETRACTED and agree(known, copy):
            copy.flags &= ~CONFLICT
        else:
            known = None
    keyed = known or ledger.get(copy.key)
    if keyed is None and not copy.twins:
        return _create(ledger, copy, None)
    matches = _find(ledger, copy, keyed)
    if not matches or (known is not None and known.flags & RETRACTED):
        match = _create(ledger, copy, keyed)
    elif agree(matches[0], copy):
        match = Match(matches[0], _merge(ledger, matches.pop(0), copy))
    else:
        return _conflict(ledger, matches[0], copy)
    _absorb(ledger, match, copy, matches)
    return match


def absorb_twins(ledger: Ledger, record: Record) -> None:
    """For one whose twins' times are now right. Times that are still in doubt prove nothing."""
    found = _find(ledger, record, None)
    others = [each for each in found if not each.flags & UNSYNCED_CLOCK]
    _absorb(ledger, Match(record, Effect.REVISED), record, others)


def _absorb(ledger: Ledger, match: Match, copy: Record, others: list[Record]) -> None:
    """A copy can be the missing link between records that had nothing in common."""
    for other in others:
        record = match.record
        if _shares_form(other, record.twins, besides=copy.twins) or not agree(record, other):
            continue
        match.record, newer = (record, other) if record.id < other.id else (other, record)
        _merge(ledger, match.record, newer)
        newer.flags |= RETRACTED
        newer.revision += 1
        ledger.update(newer, Effect.REVISED)
        match.absorbed += (newer,)
        match.effect = Effect.REVISED


def _create(ledger: Ledger, copy: Record, retracted: Record | None) -> Match:
    if retracted is None:
        ledger.add(copy)
        return Match(copy, Effect.CREATED)
    kept = ("id", "changed", "revised", "device", "key_time", "fingerprint", "revision")
    for name in Record.__struct_fields__:
        if name not in kept:
            setattr(retracted, name, getattr(copy, name))
    retracted.revision += 1
    ledger.update(retracted, Effect.REVISED)
    return Match(retracted, Effect.CREATED)


def _merge(ledger: Ledger, record: Record, copy: Record) -> Effect:
    effect = merge(record, copy)
    ledger.update(record, effect)
    return effect


def _conflict(ledger: Ledger, standing: Record, copy: Record) -> Match:
    """Keep a disagreeing copy under a key that its own repeats will find."""
    conflict = replace(
        copy,
        key_time=standing.key_time,
        fingerprint=digest(standing.fingerprint, copy.values),
        flags=copy.flags | CONFLICT,
        twins=(),
    )
    known = ledger.get(conflict.key)
    if known is None or known.flags & RETRACTED:
        match = _create(ledger, conflict, known)
    else:
        match = Match(known, _merge(ledger, known, conflict))
    match.standing = standing

    if undisputed := undisputed_part(standing, copy):
        match.effect = max(match.effect, _merge(ledger, standing, undisputed))
    return match


def undisputed_part(standing: Record, copy: Record) -> Record | None:
    """A disagreeing copy's further metrics. The fields of a position, though, belong together."""
    further = {name: value for name, value in copy.values.items() if name not in standing.values}
    part = replace(copy, values=further, twins=())
    return part if further and copy.type != "position" and agree(standing, part) else None


def _find(ledger: Ledger, copy: Record, keyed: Record | None) -> list[Record]:
    """The records that the copy may be, the surest first."""
    sure = [] if keyed is None or keyed.flags & RETRACTED else [keyed]
    likely = []
    for twin in copy.twins:
        same_form, other_form = _nearest(ledger, copy, twin)
        if same_form is not None:
            sure.append(same_form)
        if other_form is not None:
            likely.append(other_form)
    return list({record.id: record for record in sure + likely}.values())


def _nearest(ledger: Ledger, copy: Record, twin: Twin) -> tuple[Record | None, Record | None]:
    """The nearest record seen in this twin's form, and the nearest that still lacks that form."""
    reach = max(twin.within, twin.within_form)
    same_form, other_form = [], []
    for record in ledger.near(copy.device, twin.signature, twin.time - reach, twin.time + reach):
        if record is copy or record.type != copy.type or record.flags & RETRACTED:
            continue
        for seen in record.twins:
            if seen.signature != twin.signature:
                continue
            distance = abs(seen.time - twin.time)
            if seen.form == twin.form:
                if distance <= min(twin.within_form, seen.within_form):
                    same_form.append((distance, record.id, record))
            elif distance <= min(twin.within, seen.within) and not _shares_form(record, copy.twins):
                other_form.append((distance, record.id, record))
    return _closest(same_form), _closest(other_form)


def _closest(candidates: list[tuple[int, int, Record]]) -> Record | None:
    return min(candidates, key=lambda candidate: candidate[:2])[2] if candidates else None


def _shares_form(record: Record, twins: Iterable[Twin], besides: tuple[Twin, ...] = ()) -> bool:
    forms = {(twin.signature, twin.form) for twin in twins}
    forms -= {(twin.signature, twin.form) for twin in besides}
    return any((seen.signature, seen.form) in forms for seen in record.twins)
