"""A receiver's store: beside the claims, who sent what and when, and who may."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Final

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from waystation.config.policies import Assignment
from waystation.model import Record
from waystation.store import queries
from waystation.store.claims import ClaimStore
from waystation.store.tokens import Grant, Tokens
from waystation.times import SECOND
from waystation.upstreams.interface import Holdings, Pulse

_Named = tuple[str | None, str]  # a site and a name
Roster = dict[_Named, list[Assignment]]

_ROSTER: Final = "SELECT body FROM roster"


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
    connection: int = 0  # the number of the one that it came by

    def is_live(self, now: int) -> bool:
        return self.connected and now - self.heard_at <= 2.5 * self.pulse.interval + SECOND


_decode_contact = msgspec.json.Decoder(Contact).decode


class ReceiverStore(ClaimStore):
    _roster: Roster | None

    @property
    def tokens(self) -> Tokens:
        return Tokens(self.connection)

    @property
    def roster(self) -> Roster | None:
        """Receivers that share a store follow this, so that an old config undoes no reload."""
        if self._roster is None and (body := self.connection.execute(_ROSTER).get):
            entries = msgspec.json.decode(body, type=list[tuple[_Named, list[Assignment]]])
            self._roster = dict(entries)
        return self._roster

    def save_roster(self, roster: Roster) -> None:
        if roster != self.roster:
            sql = """INSERT INTO roster VALUES (1, ?)
                ON CONFLICT (id) DO UPDATE SET body = excluded.body"""
            self.connection.execute(sql, (_json(list(roster.items())),))
            self._roster = roster

    def save_tokens(self, tokens: Mapping[str, Grant]) -> None:
        with self.transaction():
            self.edition += 1
            for digest, grant in tokens.items():
                self.tokens.save(digest, grant)

    def note_tokens(self, loaded: Mapping[str, Grant]) -> None:
        """Those from a config, so that they can be revoked whatever becomes of their files."""
        with self.transaction():
            stored, news = self.tokens.all(), {}
            for digest, grant in loaded.items():
                old = stored.get(digest)
                if old is None or (old.role, old.name) != (grant.role, grant.name):
                    news[digest] = replace(grant, revoked_at=old.revoked_at if old else None)
            self.save_tokens(news)

    def contacts(self, gateways: Iterable[str] | None = None) -> dict[str, Contact]:
        if gateways is None:
            rows = queries.all_rows(self.connection, "SELECT gateway, body FROM contacts")
        else:
            wanted = [(gateway,) for gateway in gateways]
            rows = self._look_up("gateway, body", "contacts", "gateway = column1", wanted)
        return {gateway: _decode_contact(body) for gateway, body in sorted(rows) if body}

    def save_contacts(self, contacts: Mapping[str, Contact]) -> None:
        sql = """INSERT INTO contacts VALUES {rows}
            ON CONFLICT (gateway) DO UPDATE SET body = excluded.body"""
        rows = [(gateway, 0, _json(contact)) for gateway, contact in contacts.items()]
        with self.transaction():
            queries.in_bulk(self.connection, sql, rows)

    def count_connection(self, gateway: str) -> int:
        """A number above those of its earlier connections, to whichever receiver."""
        sql = """INSERT INTO contacts VALUES (?, 1, NULL) ON CONFLICT (gateway)
            DO UPDATE SET connections = contacts.connections + 1 RETURNING connections"""
        return int(self.connection.execute(sql, (gateway,)).get)

    def end_contacts(self) -> None:
        """A crash leaves them open. In a shared store they may be another's, and so only lapse."""
        if not self.is_shared:
            left = {name: each for name, each in self.contacts().items() if each.connected}
            self.save_contacts(
                {name: replace(each, connected=False) for name, each in left.items()}
            )

    def sender(self, gateway: str, store: str | None) -> int:
        """The number here of a gateway's store or, if that is not stated, of its latest."""
        sql = """SELECT store, id FROM senders WHERE gateway = ?
            ORDER BY coalesce(last_batch, 0), store"""
        known: dict[str, int] = dict(queries.all_rows(self.connection, sql, (gateway,)))
        if store is None and known:
            return known.popitem()[1]
        if store in known:
            return known[store]
        if "" in known:  # so far it was only heard by a path too narrow to name its store
            self.connection.execute("UPDATE senders SET store = ? WHERE id = ?", (store, known[""]))
            return known[""]
        sql = (
            f"INSERT INTO senders VALUES ({queries.next_id('senders')}, ?, ?, NULL, 0) RETURNING id"
        )
        return int(self.connection.execute(sql, (gateway, store or "")).get)

    def holdings(self, sender: int, stream: str) -> Holdings:
        return self.holdings_of([(sender, stream)])[sender, stream]

    def holdings_of(self, streams: Sequence[tuple[int, str]]) -> dict[tuple[int, str], Holdings]:
        rows = self._look_up("streams.*", "streams", "(sender, name) = (column1, column2)", streams)
        return dict.fromkeys(streams, Holdings(0, 0)) | {r[:2]: Holdings(*r[2:]) for r in rows}

    def save_holdings(self, holdings: Mapping[tuple[int, str], Holdings]) -> None:
        sql = """INSERT INTO streams VALUES {rows} ON CONFLICT (sender, name)
            DO UPDATE SET received = excluded.received, batches = excluded.batches"""
        rows = [(*stream, held.through, held.pages) for stream, held in holdings.items()]
        queries.in_bulk(self.connection, sql, rows)

    def latest_sent_at(self, sender: int) -> int:
        sql = "SELECT latest_sent_at FROM senders WHERE id = ?"
        return int(self.connection.execute(sql, (sender,)).get)

    def next_batch(self) -> int:
        return int(self.connection.execute(f"SELECT {queries.next_id('batches')}").get)

    def add_batches(self, batches: Sequence[tuple[int, int, int, int, int]]) -> None:
        """Each is its number, its sender, and when it was sent, collected and loaded."""
        queries.insert(self.connection, "batches", batches)
        sql = """UPDATE senders SET last_batch = column1, latest_sent_at =
                CASE WHEN column3 > latest_sent_at THEN column3 ELSE latest_sent_at END
            FROM (VALUES {rows}) AS latest WHERE id = column2"""
        queries.in_bulk(self.connection, sql, list({row[1]: row[:3] for row in batches}.values()))

    def batch_times(self, batch: int) -> BatchTimes:
        sql = """SELECT gateway, sent_at, collected_at, loaded_at
            FROM batches JOIN senders ON senders.id = sender WHERE batches.id = ?"""
        return BatchTimes(*self.connection.execute(sql, (batch,)).get)

    def last_heard(self) -> dict[str, int | None]:
        """When each gateway's latest batch was collected."""
        sql = """SELECT gateway, max(collected_at) FROM senders
            LEFT JOIN batches ON batches.id = last_batch GROUP BY gateway"""
        return dict(sorted(queries.all_rows(self.connection, sql)))

    def receipt_times(self, records: Sequence[Record]) -> dict[int, tuple[int, int]]:
        """For each record, when it was first collected and when a claim to it was last loaded."""
        rows = self._look_up(
            """record, (SELECT collected_at FROM batches WHERE id = first_batch),
                (SELECT loaded_at FROM batches WHERE id = last_batch)""",
            "claims",
            "record = column1",
            [(record.id,) for record in records],
        )
        receipts: dict[int, tuple[int, int]] = {}
        for record, collected_at, loaded_at in rows:
            first, last = receipts.get(record, (collected_at, loaded_at))
            receipts[record] = min(first, collected_at), max(last, loaded_at)
        return receipts

    def _forget_edited(self) -> None:
        super()._forget_edited()
        self._roster = None


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
