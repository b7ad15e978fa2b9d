"""A receiver's store in PostgreSQL: the same as in SQLite, and safe to share."""

import json
import os
import random
import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from tests.support.fleet import START, reading, tag
from tests.support.inline import NOW, InlineReceiver
from tests.support.processes import waystation
from waystation import control, curating, times
from waystation.cli import main
from waystation.config import receiver as receiver_config
from waystation.config.files import ConfigFile
from waystation.config.policies import Assignment, Policy
from waystation.errors import LinkError, UserError
from waystation.model import RETRACTED, Delivery, Device, Twin
from waystation.receiver.loading import Loader, assign_all
from waystation.store.receiver import Contact
from waystation.store.tokens import Grant
from waystation.timekeeping.correcting import Curation
from waystation.times import DAY, HOUR
from waystation.upstreams.interface import Pulse
from waystation.wire.batches import BatchDecoder, BatchEncoder, Received
from waystation.wire.messages import ProtocolError

VIEWS = "valid_records", "record_values", "positions", "deliveries", "gateways"


@pytest.fixture
def shared(tmp_path, postgres):
    with InlineReceiver(tmp_path, url=postgres.url) as receiver:
        yield receiver


@pytest.fixture
def second(tmp_path, postgres):
    with InlineReceiver(tmp_path, url=postgres.url) as receiver:
        yield receiver


@pytest.fixture
def stopped_clock(monkeypatch):
    monkeypatch.setattr(times, "now", lambda: NOW)


def connect(receiver, gateway="ridge-1", site="north"):
    return Loader(receiver.store, receiver.config, Grant("gateway", gateway), site, "s", "hq")


def load(loader, *records, devices=None):
    devices = devices or {record.device: tag(record.device) for record in records}
    loader.load(Received(loader.holdings.through + 1, START, list(records), devices), START)


def beat(receiver, gateway, at, **facts):
    pulse = Pulse(at + 5, "system", 7, None, 0, 0, **{"interval": 60_000} | facts)
    receiver.store.save_contacts({gateway: Contact(pulse, at, connected=True)})


def rows_of(receiver, view):
    """With times as SQLite spells them."""
    rows = receiver.store.connection.execute(f"SELECT * FROM {view}").fetchall()
    return [
        [times.format_time(times.from_datetime(v)) if hasattr(v, "tzinfo") else v for v in row]
        for row in rows
    ]


def test_every_command_prints_what_it_does_on_sqlite(
    site, gateway, receiver, shared, postgres, stopped_clock, monkeypatch
):
    monkeypatch.setattr("waystation.views.status.now", lambda: NOW)
    gateway.publish(
        *({"ts": NOW - n * HOUR, "a": n, "lat": 1.5, "lon": n} for n in range(5)),
        *({"ts": NOW, "b": value} for value in (1, 2, 3)),
        *({"ts": ts, "c": 1} for ts in (NOW + DAY, NOW + 900 * DAY, 5, "never")),
        {"clockless": True},
    )
    alive = reading(1, 0)
    alive.type, alive.values = "liveness", {"liveness": "live"}
    outputs = []
    for each, url in ((receiver, None), (shared, postgres.url)):
        gateway.deliver(each)
        load(connect(each, "ridge-2"), alive, reading(1, 1))
        beat(each, "ridge-2", NOW)
        keys = [record["key"] for record in each.records()]
        each.close()
        config = site.receiver('[devices.probe]\nassignments = [{ entity = "e" }]', database=url)
        curate = ["curate", "--device=probe", "--shift=-1d", "--only=invalid", "--reason=r", "-y"]
        commands = [["attention"], ["reload"], curate, ["records", "--all"], ["curate", "--undo=1"]]
        commands += [["curate", "--history"], ["records", "--device=probe"], ["status"]]
        commands += [["devices"], ["devices", "--history=tag-1"], ["state", "probe"]]
        commands += [["trace", key] for key in keys]
        results = [CliRunner().invoke(main, [*words, "-c", config.config]) for words in commands]
        assert [result.output for result in results if result.exit_code or not result.output] == []
        differs = r'"store_bytes":[1-9]\d+|^\{"reloaded".*'
        outputs.append([re.sub(differs, "", each.output) for each in results])
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("seed", range(4))
def test_two_receivers_with_large_batches_agree_with_one_that_takes_records_singly(
    receiver, shared, second, stopped_clock, seed
):
    chance, revisions = random.Random(seed), {}
    alone, together = (
        [connect(r, f"g{n}") for n, r in enumerate(rs)]
        for rs in ([receiver] * 3, [shared, second, shared])
    )
    for _ in range(25):
        sender, batch = chance.randrange(3), []
        for number in chance.sample(range(12), 6):
            record = reading(1, number)
            record.values = {chance.choice("ab"): chance.randrange(2)}
            record.flags = RETRACTED * (chance.random() < 0.1)
            record.twins = (Twin(number // 3, number % 3, record.time, 2000),) * (number > 5)
            record.revision = revisions[sender, number] = revisions.get((sender, number), 0) + 1
            batch.append(record)
        batch.sort(key=lambda record: record.revision > 1)  # as a batch is worked through
        load(together[sender], *batch)
        for record in batch:
            load(alone[sender], record)
    assert shared.records() == second.records() == receiver.records() != []


def test_what_postgresql_refuses_in_text_or_an_index_is_stored_all_the_same(
    receiver, shared, stopped_clock
):
    chance, (wide, odd) = random.Random(1), (reading(1, n) for n in range(2))
    wide.values = {chance.randbytes(60).hex(): 1 for _ in range(300)}
    wide.fingerprint, wide.revision = 2**60 - 1, 2**62
    odd.values = {"nul": "a\0b", "spelt": "\\u0000\\", "?'%s:x": 2**64 - 1, "tiny": 5e-324}
    odd.deliveries = [Delivery("file", "a\0\t", times.EARLIEST, times.LATEST, count=2**62)]
    odd.project, odd.reason, odd.twins = "\0", "\0", (Twin(2**62, 2**62, START, 10**14),)
    for each in (receiver, shared):
        load(connect(each), wide, odd)
        beat(each, "ridge-1", NOW, failing={"\0": "\0"}, interval=2**62)
        assert each.store.devices.with_name("\0") == []
        with pytest.raises(ProtocolError):
            connect(each, site="\0")
    assert shared.records() == receiver.records()
    assert shared.values() == [wide.values, odd.values]
    assert [len(rows_of(shared, view)) for view in VIEWS] == [2, 304, 0, 2, 1]
    texts = shared.store.connection.execute("SELECT text FROM record_values WHERE text != ''").get
    assert texts == ["a\ufffdb", "\\u0000\\"]


def test_no_merge_leaves_a_record_that_cannot_be_read(shared):
    def over_the_wire(record):
        devices = {record.device: Device(record.device, "0" * 10, "probe")}
        message = BatchEncoder("north").encode([record], devices, 1, START)
        return replace(BatchDecoder("north").decode(message).records[0], device=record.device)

    first, repeats, far = (reading(1, n) for n in (0, 0, 1))
    repeats.deliveries = [Delivery("file", "import", START, count=2**62) for _ in range(2)]
    far.twins = (Twin(1, 1, times.LATEST + 1, 0),)
    load(connect(shared), first)
    load(connect(shared, "ridge-2"), over_the_wire(repeats))
    with pytest.raises(ProtocolError, match="out of range"):
        over_the_wire(far)
    assert shared.values() == [first.values]


def test_a_receiver_notices_what_another_has_changed(shared, second):
    loader = connect(shared)
    load(loader, reading(1, 0))
    curation = Curation(1, 0, 2 * START, -HOUR, "why", "who", 2 * START)
    curating.carry_out(second.store, control.Curate(curation))
    second.config.policies[None, "tag-1"] = Policy([Assignment("p", "rhino", 0, 2 * START)])
    assign_all(second.store, second.config)
    load(loader, reading(1, 1))
    assert [record["entity"] for record in shared.records()] == ["rhino", None]
    load(connect(shared), reading(1, 2))  # whose own config knows of no rhino
    shared.correct()
    assert [(r["entity"], r["time_source"]) for r in shared.records()] == [("rhino", "curated")] * 3


def test_a_connection_follows_its_device_into_a_merge_made_elsewhere(shared, second):
    nameless, loader = replace(tag(2), hardware=()), connect(shared)
    load(connect(shared, "ridge-2"), reading(1, 0))
    load(loader, reading(2, 1), devices={2: nameless})
    bundle = Loader(second.store, second.config, Grant("gateway", "ridge-1"), "north", "s")
    load(bundle, reading(2, 2), devices={2: replace(nameless, hardware=tag(1).hardware)})
    second.correct()
    load(loader, reading(2, 3), devices={2: nameless})
    assert len({record["key"].split("-")[0] for record in shared.records()}) == 1
    assert [values["n"] for values in shared.values()] == [0, 1, 2, 3]


def test_no_id_from_before_a_restore_is_written_after_it(postgres, shared, second):
    empty = postgres.dump()
    loader = Loader(shared.store, shared.config, Grant("gateway", "ridge-1"), "north", "s")
    load(loader, reading(1, 0))
    postgres.restore(empty, "--clean", "--single-transaction")
    with pytest.raises(LinkError, match="has been restored"):
        connect(second)
    load(connect(second, "ridge-2"), reading(2, 5))  # which takes the same ids
    for reason in ("has been restored", "out of date"):
        with pytest.raises(LinkError, match=reason):
            load(loader, reading(1, 1))
    load(connect(shared), reading(1, 1))
    found = [(r["device"], r["deliveries"][0]["gateway"]) for r in shared.records()]
    assert found == [("tag-1", "ridge-1"), ("tag-2", "ridge-2")]


def test_a_writer_that_stalls_in_the_middle_of_a_copy_is_cut_off(shared, postgres):
    with pytest.raises(psycopg.OperationalError), psycopg.connect(postgres.url) as frozen:
        frozen.execute("LOCK TABLE waystation.store IN EXCLUSIVE MODE")
        with frozen.cursor().copy("COPY waystation.twins FROM STDIN"):
            load(connect(shared), reading(1, 0))
    assert len(shared.records()) == 1


def test_commits_are_synchronous_whatever_the_default(tmp_path, postgres):
    postgres.sql(f"ALTER DATABASE {postgres.name} SET synchronous_commit = off")
    with InlineReceiver(tmp_path, url=postgres.url) as receiver:
        assert receiver.store.connection.execute("SHOW synchronous_commit").get == "on"


def test_receivers_that_start_together_make_one_store_and_leave_a_newer_one(tmp_path, postgres):
    def start(_):
        with InlineReceiver(tmp_path, url=postgres.url) as receiver:
            return receiver.store.id

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(start, range(6)))) == 1
    postgres.sql("UPDATE waystation.store SET format = 99")
    with pytest.raises(UserError, match="format 99, which is newer"):
        start(0)


@pytest.mark.parametrize(
    ("url", "fix"),
    [
        ("postgresql://me:hunter2@db/w", "password_file"),
        ("postgresql://db/w?password=hunter2", "password_file"),
        ("postgresql://me:hunter2/x@db/w", "password_file"),
        ("postgresql://me:hunter2%@db/w", "Write it like"),
        ("postgresql://me:hunter2", "Write it like"),
        ("mysql://me:hunter2@db/w", "Write it like"),
        ("postgresql:/me:hunter2@db/w", "Write it like"),
        ("postgresql//db/hunter2", "Write it like"),
        ("host=db dbname=w password=hunter2", "Write it like"),
        ("me:hunter2@db/w", "Write it like"),
        ("postgresql://127.0.0.1:99999/w", "bad port"),
        ("postgresql://127.0.0.1/w?port=0", "bad port"),
        ("postgresql://db/w?sslmode=require", "allow_plaintext"),
    ],
)
def test_a_bad_url_is_refused_without_quoting_it(site, url, fix):
    with pytest.raises(UserError, match=f"receiver.database: .*{fix}") as fault:
        receiver_config.load(ConfigFile(site.receiver(database=url).config), links=True)
    assert "hunter2" not in str(fault.value)


def test_a_path_may_look_like_an_address(site):
    path = site.receiver(database="./hq@north/a=b.db").config
    assert receiver_config.load(ConfigFile(path), links=True).store_path.name == "a=b.db"


@pytest.mark.parametrize(
    ("api", "kind", "source", "fault"),
    [
        ("localhost:{own}", "directip", "127.0.0.1:2", "api.listen: .* of receiver.listen"),
        ("127.0.0.1:1", "directip", "0.0.0.0:{own}", "sky.listen: .* of receiver.listen"),
        ("127.0.0.1:1", "rock7", "127.0.0.1:1", "sky.listen: .* of api.listen"),
        ("127.0.0.1:1", "cloudloop", "127.0.0.1:1", "sky.listen: .* of api.listen"),
        ("127.0.0.2:{own}", "directip", "[::]:{own}", None),
    ],
)
def test_two_listeners_on_one_port_are_refused(site, api, kind, source, fault):
    settings = f"""[api]\nlisten = "{api}"
        [gateways.a]\nsite = "north"\nimei = "300000000000009"
        [sources.sky]\ntype = "{kind}"\nlisten = "{source}"\nallow_from = ["192.0.2.7"]"""
    done = waystation("check", "-c", site.receiver(settings.format(own=site.port)).config)
    assert re.search(fault, done.stderr) if fault else done.returncode == 0, done.stderr


def test_tls_is_verified_beyond_loopback(site):
    path = site.receiver(database="postgresql://db/w").config
    options = receiver_config.load(ConfigFile(path), links=True).database.options
    assert options["sslmode"] == "verify-full"


def test_a_missing_driver_names_the_extra(site, postgres):
    (site.folder / "psycopg.py").write_text("raise ModuleNotFoundError(name='psycopg')")
    environment = os.environ | {"PYTHONPATH": str(site.folder)}
    assert waystation("status", "-c", site.receiver().config, env=environment).returncode == 0
    done = waystation("check", "-c", site.receiver(database=postgres.url).config, env=environment)
    assert done.returncode == 1 and "[postgresql]" in done.stderr


def test_the_password_comes_from_its_file_and_is_never_shown(site, postgres):
    postgres.sql("CREATE ROLE guarded LOGIN PASSWORD 'hunter2'")
    postgres.sql(f"ALTER DATABASE {postgres.name} OWNER TO guarded")
    url = postgres.cluster.url(postgres.name, "guarded")
    receiver = site.receiver('password_file = "password"', database=url)
    (site.folder / "password").write_text("hunter2 is wrong\n")
    done = waystation("status", "-c", receiver.config)
    assert done.returncode == 1 and "authentication failed" in done.stderr
    (site.folder / "password").write_text("hunter2\n")
    assert receiver.status()["records"] == 0  # before there is a store
    receiver.start().stop()
    assert "hunter2" not in done.stderr + receiver.log + json.dumps(receiver.ask("check"))
