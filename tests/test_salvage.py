"""A damaged store is set aside, and all that can be read goes on as if nothing had happened."""

import errno
import os
import random
import shutil
from functools import partial

import pytest

from tests.support.disks import pages_of, zero_pages
from tests.support.inline import NOW, InlineGateway, InlineReceiver, message
from waystation.salvage import opening, rescuing, wal, wrecks
from waystation.salvage.postponed import take_in
from waystation.store import database, losses, schema
from waystation.store.outbox import Outbox
from waystation.store.space import Space
from waystation.upstreams.native import TRAITS
from waystation.upstreams.rules import Rules

COUNT = 3000
DERIVED = '[derive]\nrollups = ["1h"]\n'


def reading(number):
    """Some have no time, and some are too large for one page."""
    time = {} if number % 7 == 0 else {"ts": NOW - 10**8 + number * 1000}
    more = {"text": f"{number:05}" * 500} if number % 100 == 1 else {}
    return message({"n": number, **time, **more}, f"probe-{number % 10}")


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pristine")
    with InlineGateway(folder, DERIVED) as gateway:
        for start in range(0, COUNT, 500):
            gateway.take(*map(reading, range(start, start + 500)), at=NOW + start)
        gateway.take(*map(reading, range(1, COUNT, 70)))
        gateway.derive()
        return folder, gateway.records()


@pytest.fixture
def store(pristine, tmp_path):
    shutil.copytree(pristine[0], tmp_path, dirs_exist_ok=True)
    return tmp_path / "ridge-1/waystation.db"


def salvaged(store):
    with opening.for_command(store, "it was damaged") as rebuilt:
        assert rebuilt.connection.pragma("integrity_check") == "ok"
        return rebuilt.salvaging.report


def reopened(store):
    """With what the daemon then does in the background."""
    gateway = InlineGateway(store.parent.parent, DERIVED)
    while gateway.pipeline.catch_up():
        pass
    gateway.derive()
    return gateway


def by_key(records):
    return {each["key"]: (each["device"], each["time"], each["values"]) for each in records}


def test_a_sound_store_comes_back_row_for_row(store):
    def contents():
        with database.reader(store, schema.GATEWAY) as connection:
            tables = "store devices identities shapes records twins checkpoints lanes dirty"
            return [{*connection.execute(f"SELECT * FROM {t}")} for t in tables.split()]

    before, report = contents(), salvaged(store)
    assert contents() == before
    assert (report.saved, report.lost, report.damaged_tables) == (COUNT, 0, [])


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "leaf") for name in ("sqlite_schema", "store", "devices", "identities")),
        *((name, "leaf") for name in ("shapes", "origins", "clocks", "memory", "lanes")),
        *((name, kind) for name in ("records", "events") for kind in ("leaf", "overflow")),
        *((name, "internal") for name in ("sqlite_schema", "records", "events", "records_by_key")),
    ],
)
def test_no_single_page_costs_a_reading(store, pristine, name, kind):
    pages = pages_of(store, name, kind)
    with InlineGateway(store.parent.parent, DERIVED) as gateway:
        results = gateway.results()
    zero_pages(store, [pages[0] if kind == "internal" else pages[len(pages) // 2]])
    report = salvaged(store)
    assert report.saved + report.lost == COUNT and report.lost < 30
    with reopened(store) as gateway:
        assert by_key(gateway.records()) == by_key(pristine[1])
        assert losses.read(gateway.store).damaged == 0 and len(gateway.results()) == len(results)


@pytest.mark.parametrize("seed", range(12))
def test_any_damage_leaves_a_store_that_works_and_invents_nothing(store, pristine, seed):
    chance, size = random.Random(seed), store.stat().st_size
    with store.open("r+b") as file:
        for _ in range(chance.choice([1, 3, 10])):
            length = chance.choice([512, 1024, 4096, 65536])
            junk = chance.choice([bytes(length), b"\xff" * length, chance.randbytes(length)])
            os.pwrite(file.fileno(), junk, chance.randrange(size // length) * length)
        file.truncate(chance.choice([size, size, chance.randrange(size)]))
    salvaged(store)
    with reopened(store) as gateway, InlineReceiver(store.parent) as receiver:
        known = by_key(pristine[1])
        assert all(known[key] == each for key, each in by_key(gateway.records()).items())
        assert gateway.publish({"after": 1}).new == 1
        gateway.deliver(receiver)
        assert by_key(receiver.records()) == by_key(gateway.records())


def test_a_salvage_survives_crashes_and_readings_that_come_again_meanwhile(store, pristine):
    fault, crashes = "it was damaged", 0
    for _ in range(100):
        with database.locked(store), opening.opened(store, fault) as rebuilt:  # one step each
            if not rebuilt.missing_through:
                break
        crashes += 1
        fault = "it was damaged again" if crashes == 2 else None
        with InlineGateway(store.parent.parent, DERIVED) as gateway:
            gateway.take(reading(crashes * 7 + 1), at=NOW + 10**6)
    with reopened(store) as gateway:
        assert by_key(gateway.records()) == by_key(pristine[1]) and crashes > 4
        firsts = {each["key"]: each["ingested_at"] for each in gateway.records()}
        assert firsts == {each["key"]: each["ingested_at"] for each in pristine[1]}
    assert all(wrecks.report_of(store.parent / f"damaged-{n}") for n in (1, 2))


def test_nothing_old_passes_for_sent_before_it_is_back(store):
    with database.locked(store), opening.opened(store, "it was damaged"):
        pass
    with InlineGateway(store.parent.parent) as gateway, InlineReceiver(store.parent) as receiver:
        gateway.publish({"live": 1})
        assert gateway.deliver(receiver) == 1
        for _ in rescuing.rescue(gateway.store):
            pass
        gateway.deliver(receiver)
        assert len(receiver.records()) == COUNT + 1


def test_a_crash_while_setting_aside_is_made_good(store, pristine):
    (store.parent / "damaged-1").mkdir()
    with opening.for_command(store) as rebuilt:
        assert rebuilt.salvaging.report.saved == COUNT
    for _ in range(4):
        salvaged(store)
    assert sorted(each.name[-1] for each in store.parent.glob("damaged*")) == ["3", "4", "5"]


def test_of_what_waits_for_room_only_what_every_upstream_has_is_left_out(store, monkeypatch):
    with InlineGateway(store.parent.parent, "") as gateway, InlineReceiver(store.parent) as hq:
        gateway.deliver(hq)
        Outbox(gateway.store, "hq", True).save(gateway.sent, {})
    with monkeypatch.context() as patch:
        patch.setattr(rescuing, "measure", lambda _: Space(1, 0, 0))
        assert salvaged(store).left_behind >= COUNT
    shutil.copytree(store.parent, store.parent.parent / "copy")
    for folder, names, count in (
        (store.parent, ["hq"], 0),
        (store.parent.parent / "copy", ["hq", "new"], COUNT),
    ):
        with opening.for_command(folder / store.name) as rebuilt:
            assert all(take_in(rebuilt, partial(dict.fromkeys, names, Rules(TRAITS))))
            assert (rebuilt.salvaging.report.saved, rebuilt.salvaging.report.lost) == (count, 0)


def test_a_zeroed_sector_does_not_pass_for_delivered_records(store):
    for number in pages_of(store, "records")[20:200:20]:
        shutil.copy(store, sound := store.with_name("sound"))
        with store.open("r+b") as file:
            os.pwrite(file.fileno(), bytes(512), number * 1024 - 512)
        gateway, hq = InlineGateway(store.parent.parent, ""), InlineReceiver(store.parent)
        with gateway, hq, pytest.raises(database.DAMAGE):
            gateway.deliver(hq, page_size=300)
        sound.replace(store)


def test_a_bad_sector_under_the_log_costs_only_its_frames(killed, monkeypatch):
    def pread(descriptor, size, offset, real=os.pread):
        if offset == 32 + 100 * 1048:
            raise OSError(errno.EIO, "a bad sector")
        return real(descriptor, size, offset)

    monkeypatch.setattr(os, "pread", pread)
    with opening.for_command(killed) as rebuilt:
        assert rebuilt.salvaging.report.saved > 270


@pytest.fixture
def killed(tmp_path):
    """A store whose latest commits are only in its log."""
    with InlineGateway(tmp_path, "") as gateway:
        gateway.restart()
        for start in range(0, 300, 10):
            gateway.take(*map(reading, range(start, start + 10)))
        shutil.copytree(gateway.config.data_dir, tmp_path / "killed")
    return tmp_path / "killed/waystation.db"


@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.parametrize("place", [0, 0.3, 0.7])
def test_a_break_in_the_log_is_noticed_and_read_past(killed, place, has_index):
    log = killed.with_name("waystation.db-wal")
    assert wal.read(killed).fault is None
    if not has_index:
        killed.with_name("waystation.db-shm").unlink()
    with log.open("r+b") as file:
        os.pwrite(file.fileno(), bytes(1024 if place else 32), int(log.stat().st_size * place))
    with opening.for_command(killed) as rebuilt:
        assert "log is damaged" in rebuilt.salvaging.report.cause
        assert rebuilt.salvaging.report.saved > 270


def test_a_frame_that_fails_its_checksum_is_not_used(killed):
    log = killed.with_name("waystation.db-wal")
    content = bytearray(log.read_bytes())
    content[500] ^= 1
    log.write_bytes(content)
    found = wal.read(killed)
    assert found.fault and 56 not in found.pages.values()


def test_a_torn_frame_that_looks_like_a_commit_is_no_damage(killed):
    killed.with_name("waystation.db-shm").unlink()
    log = killed.with_name("waystation.db-wal")
    content = bytearray(log.read_bytes())
    last_but_one = len(content) - 2 * 1048
    content[last_but_one + 4 : last_but_one + 8] = (99).to_bytes(4)
    log.write_bytes(content)
    assert wal.read(killed).fault is None


def test_a_log_that_is_cut_short_is_noticed(killed):
    log = killed.with_name("waystation.db-wal")
    os.truncate(log, log.stat().st_size // 2)
    with opening.for_command(killed) as rebuilt:
        assert 100 < rebuilt.salvaging.report.saved < 200
