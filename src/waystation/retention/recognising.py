"""Filing a copy of a reading whose record may have expired, leaving only its key."""

from typing import Final

from msgspec.structs import replace

from waystation.matching import Match, reconcile
from waystation.merging import Effect
from waystation.model import Record, digest
from waystation.store.expired import GatewayLedger, is_ghost

ONLY_IN_FRAME: Final = "it adds fields to a position whose record has expired"


def file_copy(ledger: GatewayLedger, copy: Record) -> Match:
    """Further metrics become a record of their own, as a revision would replace the old ones."""
    match = reconcile(ledger, copy)
    if not is_ghost(ghost := match.record):
        return match
    names = ledger.lay_to_rest(ghost)
    further = {name: value for name, value in copy.values.items() if name not in names}
    if not further or match.standing is not None:
        return Match(ghost, Effect.COUNTED)
    if copy.type == "position":  # its fields belong together, so they are left in the frame
        return Match(ghost, Effect.DELIVERED)
    rest = replace(copy.duplicate(), values=further, twins=(), key_time=ghost.key_time)
    rest.fingerprint = digest(ghost.fingerprint, "further")
    rest.precision = {n: p for n, p in (copy.precision or {}).items() if n in further} or None
    return file_copy(ledger, rest)
