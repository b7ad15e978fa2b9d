"""What each gateway claims: its devices, and its version of each record."""

from collections.abc import Iterable, Sequence
from typing import Any, Final

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from waystation.model import Device, Key, Record
from waystation.packing import Detail, Row, pack, unpack
from waystation.store import queries
from waystation.store.base import Store
from waystation.store.records import TYPE_NUMBERS

_Body = tuple[int, int, int | None, int, list[Any], Detail | None]
_encode_body = msgspec.msgpack.Encoder().encode
_decode_body = msgspec.msgpack.Decoder(_Body).decode

_CLAIMANT: Final = "id, sender, name, hardware, device"
_MAX_CACHED_CLAIMANTS: Final = 131_072


class Claimant(Struct, frozen=True, gc=False):
    id: int
    sender: int
    name: str
    hardware: tuple[str, ...]
    device: int


class Claim(Struct, gc=False):
    """One gateway's record as it last sent it, and the merged record that it is part of."""

    id: int | None
    key_time: int
    claimant: int
    type: int
    fingerprint: int
    record: int
    standing: int | None
    first_batch: int
    last_batch: int
    shape: int
    body: bytes
    device: int


class ClaimStore(Store):
    is_receivers = True

    def claimant(self, sender: int, uid: str) -> Claimant | None:
        self.prefetch_claimants([(sender, uid)])
        return self._known[sender, uid]

    def prefetch_claimants(self, wanted: Sequence[tuple[int, str]]) -> None:
        if len(self._known) > _MAX_CACHED_CLAIMANTS:
            self._known.clear()
        if unknown := [each for each in wanted if self._known.get(each) is None]:
            self._known.update(dict.fromkeys(unknown))
            condition = "(sender, uid) = (column1, column2)"
            for uid, *row in self._look_up(f"uid, {_CLAIMANT}", "claimants", condition, unknown):
                self._known[row[1], uid] = _claimant(*row)

    def claimants_of(self, device: int) -> list[Claimant]:
        sql = f"SELECT {_CLAIMANT} FROM claimants WHERE device = ?"
        return [_claimant(*row) for row in sorted(self.connection.execute(sql, (device,)))]

    def save_claimant(self, sender: int, theirs: Device, device: int) -> Claimant:
        sql = f"""INSERT INTO claimants VALUES ({queries.next_id("claimants")}, ?1, ?2, ?3, ?4, ?5)
            ON CONFLICT (sender, uid) DO UPDATE SET name = ?3, hardware = ?4, device = ?5
            RETURNING {_CLAIMANT}"""
        row = (sender, theirs.uid, theirs.name, " ".join(theirs.hardware), device)
        saved = self._known[sender, theirs.uid] = _claimant(*self.connection.execute(sql, row).get)
        return saved

    def inherit_claimant(self, sender: int, theirs: Device) -> Claimant | None:
        """Take over the one with this uid and name from another store of the same gateway."""
        sql = """SELECT max(sender) FROM claimants WHERE uid = ? AND name = ? AND sender IN (
            SELECT id FROM senders WHERE gateway = (SELECT gateway FROM senders WHERE id = ?))"""
        if (old := self.connection.execute(sql, (theirs.uid, theirs.name, sender)).get) is None:
            return None
        sql = "UPDATE claimants SET sender = ? WHERE sender = ? AND uid = ?"
        self.connection.execute(sql, (sender, old, theirs.uid))
        self._known.pop((old, theirs.uid), None)
        return self.claimant(sender, theirs.uid)

    def new_claim(self, copy: Record, claimant: int, batch: int) -> Claim:
        row = pack(copy)
        body = (row.revision, row.flags, row.time, row.ingested_at, row.values, row.detail)
        return Claim(
            None,
            copy.key_time,
            claimant,
            TYPE_NUMBERS[copy.type],
            copy.fingerprint,
            0,
            None,
            batch,
            batch,
            self.records.shapes.id_of(row.shape),
            _encode_body(body),
            copy.device,
        )

    def claimed(self, claim: Claim) -> Record:
        """The record as the gateway has it."""
        revision, flags, time, ingested_at, values, detail = _decode_body(claim.body)
        shape = self.records.shapes.get(claim.shape)
        key = claim.device, claim.key_time, claim.fingerprint
        return unpack(Row(shape, *key, revision, flags, time, ingested_at, 0, values, detail))

    def claims_by_key(self, claims: Sequence[Claim]) -> list[Claim]:
        """The stored claims that these would replace."""
        condition = "(key_time, claimant, type, fingerprint) = (column1, column2, column3, column4)"
        return self._claims(condition, [claim_key(claim) for claim in claims])

    def claims_on(self, record: int) -> list[Claim]:
        """The claims that a record holds, and those that disagree with it."""
        return self.claims_on_each([record])[record]

    def claims_on_each(self, records: Iterable[int]) -> dict[int, list[Claim]]:
        found: dict[int, list[Claim]] = {number: [] for number in records}
        claims = self._claims("record = column1 OR standing = column1", [(n,) for n in found])
        for _, claim in sorted({claim.id or 0: claim for claim in claims}.items()):
            for number in found.keys() & {claim.record, claim.standing or claim.record}:
                found[number].append(claim)
        return found

    def record_claimed_as(self, key: Key) -> int | None:
        """The merged record for a gateway's key, which near twins can make differ from its own."""
        time, device, kind, fingerprint = key
        sql = """SELECT min(record) FROM claims CROSS JOIN claimants WHERE claimants.id = claimant
            AND (key_time, device, type, fingerprint) = (?, ?, ?, ?)"""
        bindings = (time, device, TYPE_NUMBERS[kind], fingerprint)
        record: int | None = self.connection.execute(sql, bindings).get
        return record

    def save_claims(self, claims: Sequence[Claim]) -> None:
        sql = """INSERT INTO claims VALUES {rows} ON CONFLICT (id) DO UPDATE SET
            fingerprint = excluded.fingerprint, record = excluded.record,
            standing = excluded.standing, last_batch = excluded.last_batch,
            shape = excluded.shape, body = excluded.body"""
        queries.in_bulk(self.connection, sql, [astuple(each)[:-1] for each in claims if each.id])
        if new := [astuple(each)[1:-1] for each in claims if not each.id]:
            first = self.connection.execute(f"SELECT {queries.next_id('claims')}").get
            rows = [(number, *row) for number, row in enumerate(new, first)]
            queries.insert(self.connection, "claims", rows)

    def move_claims(self, old: int, new: int) -> None:
        for column in ("record", "standing"):
            sql = f"UPDATE claims SET {column} = ? WHERE {column} = ?"
            self.connection.execute(sql, (new, old))

    def _claims(self, condition: str, wanted: Sequence[Sequence[int]]) -> list[Claim]:
        columns = "claims.*, (SELECT device FROM claimants WHERE id = claimant)"
        return [Claim(*row) for row in self._look_up(columns, "claims", condition, wanted)]

    def _look_up(
        self, columns: str, table: str, condition: str, wanted: Sequence[Sequence[int | str]]
    ) -> list[Any]:
        return queries.look_up(self.connection, columns, table, condition, wanted)

    def _forget_edited(self) -> None:
        super()._forget_edited()
        self._known: dict[tuple[int, str], Claimant | None] = {}


def _claimant(number: int, sender: int, name: str, hardware: str, device: int) -> Claimant:
    return Claimant(number, sender, name, tuple(hardware.split()), device)


def claim_key(claim: Claim) -> tuple[int, int, int, int]:
    return claim.key_time, claim.claimant, claim.type, claim.fingerprint
