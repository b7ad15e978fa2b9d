"""Large stores, written by SQL as the intake would have written them, only far sooner."""

import json

import msgspec

from waystation import times
from waystation.derive.engine import Engine
from waystation.identity import default_uid
from waystation.packing import Shape
from waystation.store import opening, queries
from waystation.store.events import Origin
from waystation.store.filling import fill_all
from waystation.store.records import LIVENESS

STEP = 1000  # milliseconds from one record to the next
LATE = 40
_VARIANTS = 307
_CHUNK = 250_000
_DERIVED = 50_000  # only the latest records, as deriving all would take long
# In each 26 rounds of the devices, one is of changes of liveness and 12 are of positions.
_ROUNDS = 26
_KINDS = {
    0: ("measurement", ("temperature", "battery"), lambda n: [10 + n / 20, 3.6]),
    1: ("position", ("lat", "lon"), lambda n: [-24 + n / 10**4, 31.5 + n * n % 97 / 10**5]),
    LIVENESS: ("liveness", ("liveness",), lambda n: [("live", "dark")[n % 2]]),
}


def device_name(number):
    return f"probe-{number}"


def build(config, records, devices, alone=0, bad_frames=0):
    """The first device has the first `alone` records to itself. The rest are interleaved."""
    with opening.for_writing(config) as store:
        link = store.connection
        if not store.is_shared:
            link.execute("PRAGMA synchronous = OFF; PRAGMA cache_size = -200000")
        ids = records + (records - alone) // (_ROUNDS - 1)
        start = times.now() - ids * STEP
        with store.transaction():
            _describe(store, devices)
        for first in range(1, ids + 1, _CHUNK):
            rows = _rows(first, min(first + _CHUNK - 1, ids), start, devices, alone)
            with store.transaction():
                link.execute(f"""{rows} INSERT INTO records SELECT n, NULL, NULL, at, device, kind,
                    0, 1, 0, 0, {LATE}, n, shape, readings, NULL FROM made""")
                (_add_claims if store.is_receivers else _add_events)(store, rows)
        with store.transaction():
            if store.is_receivers:
                store.add_batches([(1, 1, *[times.now()] * 3)])
            elif bad_frames:
                _add_bad_frames(link, bad_frames)
        engine = Engine(store, config.plan)
        engine.adopt(config.plan, times.now())
        with store.transaction():
            link.execute("UPDATE lanes SET collected = ?", (max(ids - _DERIVED, 0),))
        engine.catch_up(times.now())
        if store.is_shared:
            link.execute("VACUUM ANALYZE")
        fill_all(store)


def _describe(store, devices):
    link, gateway = store.connection, "ridge-1" if store.is_receivers else None
    blob = "bytea" if store.is_shared else "BLOB"
    link.execute(f"""CREATE TEMP TABLE shaped (device bigint, kind bigint, shape bigint,
            PRIMARY KEY (device, kind));
        CREATE TEMP TABLE variants (kind bigint, variant bigint, readings text, body {blob},
            PRIMARY KEY (kind, variant))""")
    sender = store.sender(gateway, "0" * 16) if gateway else None
    for name in map(device_name, range(1, devices + 1)):
        device = store.devices.create(default_uid("bench", name, ()), name, (), gateway and "north")
        if gateway:
            store.save_claimant(sender, device, device.id)
        else:
            store.devices.bind(device, [f"name:{name}"])
            store.events.origins.id_of(Origin("sensors", "mqtt", f"name:{name}"))
        for number, (kind, names, _) in _KINDS.items():
            owner = (f"project-{device.id % 10}", f"animal-{device.id}") if devices > 1 else ()
            shape = Shape(kind, "device", names, "mqtt", "sensors", gateway, False, *owner)
            queries.insert(link, "shaped", [(device.id, number, store.records.shapes.id_of(shape))])
    for number, (_, _, values) in _KINDS.items():
        rows = [
            (number, n, json.dumps(each), msgspec.msgpack.encode((1, 0, 0, LATE, each, None)))
            for n, each in enumerate(map(values, range(_VARIANTS)))
        ]
        queries.insert(link, "variants", rows)
    if gateway is None:
        store.note_span(store.clock(trust_system=True).stamp().span)


def _rows(first, last, start, devices, alone):
    """A WITH clause for `made`."""
    turn = f"(n - {alone}) / {devices}"
    return f"""WITH RECURSIVE series (n) AS (
            SELECT CAST({first} AS bigint) UNION ALL SELECT n + 1 FROM series WHERE n < {last}
        ), planned AS (
            SELECT n, {start} + n * {STEP} AS at,
                CASE WHEN n <= {alone} THEN 1 ELSE n % {devices} + 1 END AS who,
                CASE WHEN n <= {alone} THEN 0 WHEN {turn} % {_ROUNDS} = {_ROUNDS - 1}
                    THEN {LIVENESS} ELSE {turn} % {_ROUNDS} % 2 END AS what,
                CASE WHEN n <= {alone} THEN n ELSE {turn} END % {_VARIANTS} AS which
            FROM series
        ), made AS (
            SELECT n, at, device, what AS kind, shape, readings, body
            FROM planned CROSS JOIN shaped CROSS JOIN variants WHERE device = who
            AND shaped.kind = what AND variants.kind = what AND variant = which
        )"""


def _add_events(store, rows):
    store.connection.execute(f"""{rows} INSERT INTO events
        SELECT n, device, 1, at + {LATE}, NULL, CAST(readings AS BLOB), NULL FROM made""")


def _add_claims(store, rows):
    store.connection.execute(f"""{rows} INSERT INTO claims
        SELECT n, at, device, kind, 0, n, NULL, 1, 1, shape, body FROM made""")


def _add_bad_frames(link, count):
    last = link.execute("SELECT max(id) FROM events").get
    link.execute(f"""INSERT INTO events SELECT id + {count}, origin, clock, ingested_at, NULL,
            x'00', NULL FROM events WHERE id > {last - count} AND id <= {last};
        INSERT INTO remarks SELECT id, 'it is not JSON', NULL, 0, NULL FROM events WHERE id > {last}
    """)
