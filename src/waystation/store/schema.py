"""The store formats. A format's version is the number of its migrations that have been run.

Never edit a released migration: append one, and have salvage/ read the older tables too.
docs/architecture.md explains the layout.
"""

from collections.abc import Callable
from typing import Final, NamedTuple

import apsw

from waystation.store import block_schema
from waystation.store.sql_views import SQLITE_1


class Format(NamedTuple):
    role: str
    application_id: int
    migrations: tuple[str | Callable[[apsw.Connection], None], ...]


_RECORDS_1: Final = """
CREATE TABLE store (id TEXT NOT NULL) STRICT;
INSERT INTO store VALUES (lower(hex(randomblob(8))));

CREATE TABLE devices (
    id INTEGER PRIMARY KEY,
    uid TEXT NOT NULL,
    name TEXT NOT NULL,
    hardware TEXT NOT NULL,         -- identities, separated by spaces
    site TEXT
) STRICT;
CREATE UNIQUE INDEX devices_by_uid ON devices (uid);
CREATE TABLE identities (
    identity TEXT PRIMARY KEY,
    device INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE shapes (id INTEGER PRIMARY KEY, body TEXT NOT NULL UNIQUE) STRICT;
CREATE TABLE records (
    id INTEGER PRIMARY KEY,         -- with `changed`, one sequence of all changes
    changed INTEGER,
    revised INTEGER,
    key_time INTEGER NOT NULL,
    device INTEGER NOT NULL,
    type INTEGER NOT NULL,
    fingerprint INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    flags INTEGER NOT NULL,
    time_offset INTEGER,            -- from key_time; NULL when the time is unreadable
    ingest_offset INTEGER NOT NULL,
    event INTEGER NOT NULL,         -- of the first delivery
    shape INTEGER NOT NULL,
    readings TEXT NOT NULL,         -- a JSON array, named by the shape
    detail BLOB
) STRICT;
-- Time comes first so that new readings of all devices share the last page.
CREATE UNIQUE INDEX records_by_key ON records (key_time, device, type, fingerprint);
CREATE INDEX records_by_changed ON records (changed) WHERE changed IS NOT NULL;
CREATE INDEX liveness ON records (device, (key_time + time_offset)) WHERE type = 4;
CREATE INDEX results ON records (device, type, fingerprint, key_time) WHERE type > 4 AND type < 9;

CREATE TABLE lanes (                -- of derivation
    lane INTEGER PRIMARY KEY,
    signature INTEGER NOT NULL,     -- of its settings
    collected INTEGER NOT NULL      -- every change up to this one has marked its hour dirty
) STRICT;
CREATE TABLE dirty (
    lane INTEGER NOT NULL,
    waits INTEGER NOT NULL,         -- until it is due
    device INTEGER NOT NULL,
    hour INTEGER NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    types INTEGER NOT NULL,
    count INTEGER NOT NULL,
    due INTEGER NOT NULL,
    PRIMARY KEY (lane, waits, device, hour)
) STRICT, WITHOUT ROWID;
CREATE TABLE checkpoints (
    device INTEGER NOT NULL,
    fold INTEGER NOT NULL,
    time INTEGER NOT NULL,
    settled INTEGER NOT NULL,
    count INTEGER NOT NULL,
    state BLOB NOT NULL,
    lane INTEGER NOT NULL,
    PRIMARY KEY (device, fold, time)
) STRICT;
CREATE TABLE horizons (             -- up to which each device's records may have been deleted
    device INTEGER PRIMARY KEY,
    time INTEGER NOT NULL,
    first INTEGER NOT NULL          -- the time of its first periodic reading
) STRICT;
CREATE TABLE notices (              -- of alarms, until they are sent
    id INTEGER PRIMARY KEY,
    channel TEXT NOT NULL,
    announcement INTEGER NOT NULL,
    expires INTEGER,                -- only a raising does
    not_before INTEGER NOT NULL,    -- the end of a sender's lease
    may_have_arrived INTEGER NOT NULL,
    body BLOB NOT NULL
) STRICT;
CREATE INDEX notices_by_channel ON notices (channel, id);
CREATE INDEX notices_by_announcement ON notices (announcement);
CREATE TABLE announcements (        -- alarms whose end is still to be told
    id INTEGER PRIMARY KEY,
    device INTEGER NOT NULL,
    rule INTEGER NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (device, rule)
) STRICT;
CREATE TABLE watches (              -- from which place in the change sequence each rule has applied
    rule INTEGER PRIMARY KEY,
    signature INTEGER NOT NULL,
    place INTEGER NOT NULL
) STRICT;

CREATE TABLE curations (
    device INTEGER NOT NULL,
    start INTEGER NOT NULL,
    until INTEGER NOT NULL,
    shift INTEGER NOT NULL,
    reason TEXT NOT NULL,
    author TEXT NOT NULL,
    made_at INTEGER NOT NULL,
    scope TEXT,
    id INTEGER PRIMARY KEY,
    undone_at INTEGER
) STRICT;
CREATE TABLE assignments (device INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    device INTEGER,
    argument INTEGER NOT NULL,
    done INTEGER NOT NULL,
    last INTEGER NOT NULL
) STRICT;

CREATE TABLE twins (
    device INTEGER NOT NULL,
    signature INTEGER NOT NULL,
    time INTEGER NOT NULL,
    record INTEGER NOT NULL,
    PRIMARY KEY (device, signature, time, record)
) STRICT, WITHOUT ROWID;
"""

_GATEWAY_1: Final = """
CREATE TABLE origins (id INTEGER PRIMARY KEY, body TEXT NOT NULL UNIQUE) STRICT;
CREATE TABLE clocks (id INTEGER PRIMARY KEY, body TEXT NOT NULL UNIQUE) STRICT;
CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    origin INTEGER NOT NULL,
    clock INTEGER NOT NULL,
    ingested_at INTEGER NOT NULL,
    packet_id INTEGER,
    payload BLOB NOT NULL,
    facts BLOB
) STRICT;
CREATE TABLE resendable (           -- what is left of expired events that a broker may send again
    event INTEGER PRIMARY KEY,
    origin INTEGER NOT NULL,
    packet_id INTEGER NOT NULL,
    digest INTEGER NOT NULL
) STRICT;
CREATE TABLE remarks (
    event INTEGER PRIMARY KEY,
    problem TEXT,
    note TEXT,
    secret INTEGER NOT NULL,
    digest INTEGER                  -- of a log frame, so that it is kept once
) STRICT;
CREATE INDEX remarks_by_digest ON remarks (digest) WHERE digest IS NOT NULL;
CREATE INDEX remarks_with_problem ON remarks (event) WHERE problem IS NOT NULL;

CREATE TABLE inbox (
    source TEXT NOT NULL,
    number INTEGER NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (source, number)
) STRICT;
CREATE TABLE memory (
    source TEXT NOT NULL,
    key TEXT NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (source, key)
) STRICT, WITHOUT ROWID;
CREATE TABLE upstreams (
    name TEXT PRIMARY KEY,
    body BLOB NOT NULL              -- its progress
) STRICT;
CREATE TABLE set_aside (
    upstream TEXT NOT NULL,
    record INTEGER NOT NULL,
    place INTEGER NOT NULL,
    reason TEXT NOT NULL,
    at INTEGER NOT NULL,
    PRIMARY KEY (upstream, record)
) STRICT, WITHOUT ROWID;

CREATE TABLE marks (                -- of retention: what had come by each reading of the age clock
    place INTEGER NOT NULL,
    event INTEGER NOT NULL,
    reading INTEGER NOT NULL,
    PRIMARY KEY (place, event)
) STRICT, WITHOUT ROWID;
CREATE TABLE spared (record INTEGER PRIMARY KEY) STRICT;    -- old, but it could not go yet
CREATE TABLE expired (              -- what is left of a record
    id INTEGER PRIMARY KEY,
    key_time INTEGER NOT NULL,
    device INTEGER NOT NULL,
    type INTEGER NOT NULL,
    fingerprint INTEGER NOT NULL,
    shape INTEGER NOT NULL,
    time_offset INTEGER,            -- NULL unless its time moved its device's horizon
    twins BLOB
) STRICT;
CREATE UNIQUE INDEX expired_by_key ON expired (key_time, device, type, fingerprint);
CREATE TABLE last_values AS SELECT * FROM records;          -- expired, but still a device's state
CREATE UNIQUE INDEX last_values_by_id ON last_values (id);
CREATE INDEX last_values_by_device ON last_values (device);
CREATE TABLE lateness (
    device INTEGER PRIMARY KEY,
    worst INTEGER NOT NULL,
    record INTEGER NOT NULL
) STRICT;

CREATE INDEX records_by_revised ON records (revised) WHERE revised IS NOT NULL;
CREATE INDEX positions ON records (id) WHERE type = 1;
CREATE INDEX urgent ON records (id) WHERE type BETWEEN 3 AND 5;
"""

_RECEIVER_1: Final = """
CREATE TABLE senders (              -- one store of one gateway
    id INTEGER PRIMARY KEY,
    gateway TEXT NOT NULL,
    store TEXT NOT NULL,
    last_batch INTEGER,
    latest_sent_at INTEGER NOT NULL DEFAULT 0,
    UNIQUE (gateway, store)
) STRICT;
CREATE TABLE streams (              -- one upstream of one sender
    sender INTEGER NOT NULL,
    name TEXT NOT NULL,
    received INTEGER NOT NULL,      -- how far its change sequence is here
    batches INTEGER NOT NULL,
    PRIMARY KEY (sender, name)
) STRICT, WITHOUT ROWID;
CREATE TABLE tokens (
    digest TEXT PRIMARY KEY,
    role TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL              -- what it allows, and when it was made and revoked
) STRICT, WITHOUT ROWID;
CREATE INDEX tokens_by_name ON tokens (role, name);
CREATE TABLE contacts (             -- each gateway's latest heartbeat
    gateway TEXT PRIMARY KEY,
    connections INTEGER NOT NULL,   -- how many it has made, which numbers them
    body TEXT
) STRICT, WITHOUT ROWID;
CREATE TABLE roster (               -- the config's assignments, as last started or reloaded
    id INTEGER PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;
CREATE TABLE batches (
    id INTEGER PRIMARY KEY,
    sender INTEGER NOT NULL,
    sent_at INTEGER NOT NULL,
    collected_at INTEGER NOT NULL,
    loaded_at INTEGER NOT NULL
) STRICT;
CREATE TABLE claimants (            -- a device as one sender knows it
    id INTEGER PRIMARY KEY,
    sender INTEGER NOT NULL,
    uid TEXT NOT NULL,
    name TEXT NOT NULL,
    hardware TEXT NOT NULL,
    device INTEGER NOT NULL,
    UNIQUE (sender, uid)
) STRICT;
CREATE INDEX claimants_by_device ON claimants (device);
CREATE TABLE claims (
    id INTEGER PRIMARY KEY,
    key_time INTEGER NOT NULL,
    claimant INTEGER NOT NULL,
    type INTEGER NOT NULL,
    fingerprint INTEGER NOT NULL,
    record INTEGER NOT NULL,
    standing INTEGER,               -- if `record` is a conflict, the record that it disagrees with
    first_batch INTEGER NOT NULL,
    last_batch INTEGER NOT NULL,
    shape INTEGER NOT NULL,
    body BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX claims_by_key ON claims (key_time, claimant, type, fingerprint);
CREATE INDEX claims_by_record ON claims (record);
CREATE INDEX claims_by_standing ON claims (standing) WHERE standing IS NOT NULL;
CREATE INDEX devices_by_name ON devices (name);
CREATE INDEX records_by_time ON records ((key_time + coalesce(time_offset, 0)), id);
"""

_COMMON_1: Final = _RECORDS_1 + block_schema.TABLES_1
RECEIVER_TABLES_1: Final = _COMMON_1 + _RECEIVER_1  # PostgreSQL's are made from these too

GATEWAY: Final = Format(
    "gateway",
    int.from_bytes(b"WSgw"),
    (_COMMON_1 + _GATEWAY_1 + block_schema.SQLITE_1 + block_schema.GATEWAY_1,),
)
RECEIVER: Final = Format(
    "receiver", int.from_bytes(b"WSrc"), (RECEIVER_TABLES_1 + block_schema.SQLITE_1 + SQLITE_1,)
)
