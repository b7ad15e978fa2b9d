"""The real intake, stores and wire format within the test's process, at times that it chooses."""

import json
from contextlib import ExitStack
from typing import NamedTuple

from msgspec.structs import astuple

from waystation.clock import ClockSpan, Stamp
from waystation.config import gateway
from waystation.config.database import read_postgres
from waystation.config.files import ConfigFile
from waystation.config.receiver import NO_FILE, ReceiverConfig
from waystation.config.table import Table
from waystation.derive.forms import result_of
from waystation.derive.service import settle
from waystation.intake.actor import Intake
from waystation.intake.admission import Admission
from waystation.intake.batches import Batch
from waystation.intake.pipeline import Pipeline
from waystation.intake.sorting import Sorter
from waystation.liveness.monitor import Monitor
from waystation.model import RESULT_KINDS
from waystation.receiver.loading import Loader
from waystation.store import database, opening, schema
from waystation.store.gateway import GatewayStore
from waystation.store.listing import Listing, all_of
from waystation.store.outbox import Outbox
from waystation.store.progress import Progress
from waystation.store.receiver import ReceiverStore
from waystation.store.records import LIVENESS
from waystation.store.tokens import Grant
from waystation.timekeeping.jobs import take_step
from waystation.transport import Arrival
from waystation.transports.heartbeat.formats import among_data
from waystation.upstreams.interface import Traits
from waystation.upstreams.pacing import LARGEST
from waystation.upstreams.packing import Room
from waystation.upstreams.planning import Planner
from waystation.upstreams.rules import Rules
from waystation.views.records import listing
from waystation.wire.batches import BatchDecoder, BatchEncoder

NOW = 1_783_000_000_000  # 2026-07-02T13:46:40Z
COLLAR = """
[devices.collar-7]
profile = "opencollar"
dev_eui = "0011223344556677"
ble_address = "d4:e2:33:0a:1b:2c"
imei = "300000000000001"
"""
# Never connected to: it gives adopted senders their profile.
SOURCE = '[sources.sensors]\ntype = "mqtt"\nurl = "mqtt://127.0.0.1:1"\n'


def message(body, device="probe", path="mqtt", **facts):
    payload = body if isinstance(body, bytes) else json.dumps(body).encode()
    return Arrival(path, device if ":" in device else f"name:{device}", payload, **facts)


class Derived(NamedTuple):
    device: str
    revision: int
    kind: str
    start: int
    form: object
    project: str | None
    entity: str | None


class _Inline(ExitStack):
    def records(self, invalid_too=True):
        return list(listing(self.store, None, invalid_too))

    def stored(self, invalid_too=False):
        return [r for page in Listing(self.store, all_of(None, invalid_too)).pages() for r in page]

    def correct(self):
        """Do what the daemon does in the background."""
        while take_step(self.store, self.config.time_rules):
            pass

    def derive(self, now=NOW):
        settle(self.store, self.config.time_rules, self.config.plan, now)

    def results(self, *kinds):
        """Those in force, of its own making, each with its device's name and its revision."""
        sql = f"SELECT id FROM records WHERE type > {LIVENESS} AND flags = 0"
        records = self.store.records.by_ids([n for (n,) in self.store.connection.execute(sql)])
        return [
            Derived(self.store.devices.get(r.device).name, r.revision, *astuple(result_of(r)))
            for r in sorted(records, key=lambda r: (r.type, r.key_time, r.fingerprint, r.device))
            if r.is_own_result and r.type in (kinds or RESULT_KINDS)
        ]

    def values(self):
        return [record["values"] for record in self.records(invalid_too=False)]


class InlineGateway(_Inline):
    def __init__(self, folder, settings=COLLAR, name="ridge-1", site="north", vfs=None):
        super().__init__()
        self._path = folder / f"{name}.toml"
        self._head = f'[gateway]\nid = "{name}"\nsite = "{site}"\ndata_dir = "{name}"\n{SOURCE}'
        self._vfs = vfs
        self.sent = Progress()
        self.restart(settings)

    def restart(self, settings=None):
        self.close()
        if settings is not None:
            self._path.write_text(self._head + settings)
        self.config = gateway.load(ConfigFile(self._path), links=True)
        writer = database.writer(self.config.store_path, schema.GATEWAY, self._vfs)
        self.store = GatewayStore(self.enter_context(writer))
        self.pipeline = Pipeline(self.store, self.config)

    def take(self, *arrivals, at=NOW, trusted=True, boot="boot", offset=0, **options):
        stamp = Stamp(at, ClockSpan(boot, offset, "system" if trusted else None))
        return self.pipeline.commit([Batch("sensors", stamp, list(arrivals), **options)])[0]

    def intake(self, worker):
        clock = self.store.clock(trust_system=True)
        monitor = Monitor(self.config, clock, {})
        sorter = Sorter(self.config, among_data, monitor.watched)
        return Intake(
            self.pipeline, worker, clock, monitor, sorter, Admission(self.store, worker, ())
        )

    def publish(self, *bodies, **options):
        return self.take(*map(message, bodies), **options)

    def problems(self):
        return [event.remark.problem for event in self.store.events.newest_first(True)][::-1]

    def deliver(self, receiver, page_size=1000):
        """Send what is new over a fresh connection, and return how many records that was."""
        config, store = self.config, self.store
        grant, count = Grant("gateway", config.id), 0
        loader = Loader(receiver.store, receiver.config, grant, config.site, store.id, "hq")
        encoder, decoder = BatchEncoder(config.site), BatchDecoder(config.site)
        in_order = Rules(Traits(mirrors=True, window=10**9))
        planner = Planner(store, Outbox(store, "hq", mirrors=True), in_order)
        self.sent = self.sent.rewound(loader.holdings.through)
        while (page := planner.plan(self.sent, Room(LARGEST, page_size))).covers:
            sent = self.sent.covering(page.covers)
            if page.records:
                message = encoder.encode(page.records, page.devices, sent.through, NOW)
                loader.load(decoder.decode(message), NOW)
            self.sent, count = sent, count + len(page.records)
        return count


class InlineReceiver(_Inline):
    def __init__(self, folder, vfs=None, url=None):
        """With a `url`, it is on PostgreSQL."""
        super().__init__()
        self.config = ReceiverConfig(folder / "receiver.toml", folder / "received.db")
        if url is None:
            writer = database.writer(folder / "received.db", schema.RECEIVER, vfs)
            self.store = ReceiverStore(self.enter_context(writer))
        else:
            self.config.store_path, self.config.database = NO_FILE, read_postgres(Table({}), url)
            self.store = self.enter_context(opening.for_writing(self.config))
