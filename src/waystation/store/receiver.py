"""A receiver's store: merged records, and what each gateway claims about them."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

import msgspec
from msgspec import Struct

from waystation.model import Device, Key, Record
from waystation.packing import Detail, Row, pack, unpack
from waystation.store import queries
from waystation.store.base import Store
from waystation.store.records import TYPE_NUMBERS
from waystation.store.tokens import Grant, Tokens
from waystation.times import SECOND
from waystation.upstreams.interface import Holdings, Pulse

_Body = tuple[int, int, int | None, int, list[Any], Detail | None]
_encode_body = msgspec.msgpack.Encoder().encode
_decode_body = msgspec.msgpack.Decoder(_Body).decode

_SELECT_CLAIMS: Final = "SELECT claims.*, claimants.device FROM"
_WITH_DEVICE: Final = "CROSS JOIN claimants ON claimants.id = claimant"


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


class BatchTimes(Struct):
    gateway: str
    sent_at: int
    collected_at: int
    loaded_at: int


class Contact(Struct):
    """A gateway's latest heartbeat."""

    pulse: Pulse
    heard_at: int
    connected: bool

    def is_live(self, now: int) -> bool:
        return self.connected and now - self.heard_at <= 2.5 * self.pulse.interval + SECOND


class ReceiverStore(Store):
    is_receivers = True

    @property
    def tokens(self) -> Tokens:
        return Tokens(self.connection)

    def save_tokens(self, tokens: Mapping[str, Grant]) -> None:
        with self.transaction():
            for digest, grant in tokens.items():
                self.tokens.save(digest, grant)

    def contacts(self) -> dict[str, Contact]:
        rows = queries.all_rows(self.connection, "SELECT * FROM contacts")
        return {gateway: msgspec.msgpack.decode(body, type=Contact) for gateway, body in rows}

    def save_contact(self, gateway: str, contact: Contact) -> None:
        with self.transaction():
            row = gateway, _encode_body(contact)
            self.connection.execute("INSERT OR REPLACE INTO contacts VALUES (?, ?)", row)

    def end_contacts(self) -> None:
        """A crash leaves them open."""
        for gateway, contact in self.contacts().items():
            if contact.connected:
                contact.connected = False
                self.save_contact(gateway, contact)

    def sender(self, gateway: str, store: str | None) -> int:
        """The number here of a gateway's store or, if that is not stated, of its latest."""
        sql = "SELECT store, id FROM senders WHERE gateway = ? ORDER BY coalesce(last_batch, 0)"
        known: dict[str, int] = dict(queries.all_rows(self.connection, sql, (gateway,)))
        if store is None and known:
            return known.popitem()[1]
        if store in known:
            return known[store]
        if "" in known:  # so far it was only heard by a path too narrow to name its store
            self.connection.execute("UPDATE senders SET store = ? WHERE id = ?", (store, known[""]))
            return known[""]
        sql = "INSERT INTO senders (gateway, store) VALUES (?, ?) RETURNING id"
        return int(self.connection.execute(sql, (gateway, store or "")).get)

    def holdings(self, sender: int, stream: str) -> Holdings:
        sql = "SELECT received, batches FROM streams WHERE sender = ? AND name = ?"
        return Holdings(*self.connection.execute(sql, (sender, stream)).get or (0, 0))

    def save_holdings(self, sender: int, stream: str, holdings: Holdings) -> None:
        row = sender, stream, holdings.through, holdings.pages
        self.connection.execute("INSERT OR REPLACE INTO streams VALUES (?, ?, ?, ?)", row)

    def latest_sent_at(self, sender: int) -> int:
        sql = "SELECT latest_sent_at FROM senders WHERE id = ?"
        return int(self.connection.execute(sql, (sender,)).get)

    def add_batch(self, sender: int, sent_at: int, collected_at: int) -> int:
        sql = "INSERT INTO batches VALUES (NULL, ?, ?, ?, 0) RETURNING id"
        batch: int = self.connection.execute(sql, (sender, sent_at, collected_at)).get
        sql = """UPDATE senders SET last_batch = ?, latest_sent_at = max(latest_sent_at, ?)
            WHERE id = ?"""
        self.connection.execute(sql, (batch, sent_at, sender))
        return batch

    def finish_batch(self, batch: int, loaded_at: int) -> None:
        self.connection.execute("UPDATE batches SET loaded_at = ? WHERE id = ?", (loaded_at, batch))

    def batch_times(self, batch: int) -> BatchTimes:
        sql = """SELECT gateway, sent_at, collected_at, loaded_at
            FROM batches JOIN senders ON senders.id = sender WHERE batches.id = ?"""
        return BatchTimes(*self.connection.execute(sql, (batch,)).get)

    def last_heard(self) -> dict[str, int | None]:
        """When each gateway's latest batch was collected."""
        sql = """SELECT gateway, max(collected_at) FROM senders
            LEFT JOIN batches ON batches.id = last_batch GROUP BY gateway"""
        return dict(queries.all_rows(self.connection, sql))

    def receipt_times(self, records: Sequence[Record]) -> dict[int, tuple[int, int]]:
        """For each record, when it was first collected and when a claim to it was last loaded."""
        sql = """SELECT record, min(first.collected_at), max(last.loaded_at)
            FROM (VALUES {rows}) CROSS JOIN claims ON record = column1
            JOIN batches first ON first.id = first_batch JOIN batches last ON last.id = last_batch
            GROUP BY record"""
        rows = queries.in_bulk(self.connection, sql, [(record.id,) for record in records])
        return {record: (collected_at, loaded_at) for record, collected_at, loaded_at in rows}

    def claimant(self, sender: int, uid: str) -> Claimant | None:
        return next(iter(self._claimants("sender = ? AND uid = ?", sender, uid)), None)

    def claimants_of(self, device: int) -> list[Claimant]:
        return self._claimants("device = ?", device)

    def save_claimant(self, sender: int, theirs: Device, device: int) -> Claimant:
        sql = """INSERT INTO claimants VALUES (NULL, ?1, ?2, ?3, ?4, ?5)
            ON CONFLICT DO UPDATE SET name = ?3, hardware = ?4, device = ?5 RETURNING id"""
        row = (sender, theirs.uid, theirs.name, " ".join(theirs.hardware), device)
        number = self.connection.execute(sql, row).get
        return Claimant(number, sender, theirs.name, theirs.hardware, device)

    def _claimants(self, condition: str, *bindings: object) -> list[Claimant]:
        sql = f"SELECT id, sender, name, hardware, device FROM claimants WHERE {condition}"
        return [
            Claimant(number, sender, name, tuple(hardware.split()), device)
            for number, sender, name, hardware, device in queries.all_rows(
                self.connection, sql, bindings
            )
        ]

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
        sql = f"""{_SELECT_CLAIMS} (VALUES {{rows}}) CROSS JOIN claims
            ON (key_time, claimant, type, fingerprint) = (column1, column2, column3, column4)
            {_WITH_DEVICE}"""
        rows = queries.in_bulk(self.connection, sql, [claim_key(claim) for claim in claims])
        return [Claim(*row) for row in rows]

    def claims_on(self, record: int) -> list[Claim]:
        """The claims that a record holds, and those that disagree with it."""
        sql = f"{_SELECT_CLAIMS} claims {_WITH_DEVICE} WHERE record = ?1 OR standing = ?1"
        return [Claim(*row) for row in queries.all_rows(self.connection, sql, (record,))]

    def record_claimed_as(self, key: Key) -> int | None:
        """The merged record for a gateway's key, which near twins can make differ from its own."""
        time, device, kind, fingerprint = key
        sql = f"""SELECT record FROM claims {_WITH_DEVICE}
            WHERE (key_time, device, type, fingerprint) = (?, ?, ?, ?) LIMIT 1"""
        bindings = (time, device, TYPE_NUMBERS[kind], fingerprint)
        record: int | None = self.connection.execute(sql, bindings).get
        return record

    def save_claims(self, claims: Sequence[Claim]) -> None:
        rows = [msgspec.structs.astuple(claim)[:-1] for claim in claims]
        queries.in_bulk(self.connection, "INSERT OR REPLACE INTO claims VALUES {rows}", rows)

    def move_claims(self, old: int, new: int) -> None:
        self.connection.execute(
            "UPDATE claims SET record = ?2 WHERE record = ?1;"
            "UPDATE claims SET standing = ?2 WHERE standing = ?1",
            (old, new, old, new),
        )


def claim_key(claim: Claim) -> tuple[int, int, int, int]:
    return claim.key_time, claim.claimant, claim.type, claim.fingerprint
