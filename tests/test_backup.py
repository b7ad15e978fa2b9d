import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from tests.support.inline import NOW, message
from tests.support.processes import Site, waystation
from waystation.cli.targets import new_target
from waystation.errors import UserError
from waystation.store import backups, schema


def feed(gateway, numbers):
    lines = "\n".join(json.dumps({"ts": NOW + n, "n": n}) for n in numbers)
    gateway.ask("import", "-", "--device", "probe", input=lines)


def restore(backup, store):
    for file in store.parent.glob(f"{store.name}*"):
        file.unlink()
    shutil.copy(backup, store)


def test_a_gateway_and_a_receiver_are_restored_and_carry_on(site):
    receiver = site.receiver().start()
    gateway = site.gateway("[devices.probe]\n" + site.upstream()).start()
    (stick := site.folder / "stick").mkdir()
    feed(gateway, range(5))
    receiver.wait_for_records(5)
    files = [Path(each.ask("backup", stick)[0]["file"]) for each in (gateway, receiver)]
    assert sorted(stick.iterdir()) == sorted(files)
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
    feed(gateway, range(5, 8))
    receiver.wait_for_records(8)

    gateway.kill()
    restore(files[0], site.folder / "ridge-1-data/waystation.db")
    feed(gateway.start(), [20, 21])
    assert len(receiver.wait_for_records(10)) == 10
    receiver.kill()
    restore(files[1], site.folder / "received.db")
    numbers = [each["values"]["n"] for each in receiver.start().wait_for_records(7)]
    assert numbers == [0, 1, 2, 3, 4, 20, 21]


@pytest.fixture
def back_up(gateway, tmp_path, monkeypatch):
    """Into an empty folder, with a call between any two steps."""
    monkeypatch.setattr(backups, "_PAGES_PER_STEP", 16)
    gateway.take(*(message({"ts": NOW - n, "n": n}) for n in range(1, 1001)))
    (folder := tmp_path / "stick").mkdir()

    def back_up(meanwhile=lambda _: None):
        backups.back_up(gateway.config.store_path, schema.GATEWAY, folder / "copy.db", meanwhile)

    back_up.folder = folder
    return back_up


def test_it_ends_and_is_of_one_moment_though_every_step_meets_a_commit(gateway, back_up):
    def write(_):
        assert not (back_up.folder / "copy.db").exists()
        gateway.take(message({"late": 1}))

    back_up(write)
    assert len(gateway.records()) > 1010
    with closing(apsw.Connection(str(back_up.folder / "copy.db"))) as copy:
        counts = [copy.execute(f"SELECT count(*) FROM {t}").get for t in ("records", "events")]
        assert (counts, copy.pragma("integrity_check")) == ([1000, 1000], "ok")


def test_it_gives_up_before_the_wal_grows_too_large(gateway, back_up, monkeypatch):
    monkeypatch.setattr(backups, "MAX_WAL_GROWTH", 100_000)
    with pytest.raises(UserError, match="given up"):
        back_up(lambda _: gateway.take(message({"text": "x" * 50_000})))
    assert list(back_up.folder.iterdir()) == []


def test_too_little_room_is_refused_before_copying(back_up, monkeypatch):
    usage = shutil.disk_usage("/")._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match="larger disk"):
        back_up(pytest.fail)
    assert list(back_up.folder.iterdir()) == []


def test_a_copy_that_the_medium_damages_is_not_kept(back_up):
    def damage(stage):
        if stage == "syncing":
            (part,) = back_up.folder.iterdir()
            os.truncate(part, part.stat().st_size // 2)

    with pytest.raises(UserError, match="damaged"):
        back_up(damage)
    assert list(back_up.folder.iterdir()) == []


def test_mistakes_are_named(site, gateway):
    def said(config, target):
        done = waystation("backup", "-c", config, target)
        assert done.returncode == 1
        return done.stderr

    config = gateway.config
    assert "exists" in said(config.path, config.store_path)
    assert "no folder" in said(config.path, site.folder / "unmounted")
    assert "nothing to back up" in said(site.receiver().config, site.folder)
    shared = site.receiver(database="postgresql://waystation@127.0.0.1:1/field").config
    assert "pg_dump --format=custom" in said(shared, site.folder)


def test_a_stick_that_is_not_mounted_is_not_written_to(site, monkeypatch):
    monkeypatch.setattr("waystation.cli.targets.MOUNT_POINTS", [site.folder])
    monkeypatch.setattr("pathlib.Path.is_mount", lambda _: False)
    with pytest.raises(UserError, match="Nothing is mounted"), new_target(site.folder, "a", ".db"):
        pass


def test_a_files_name_may_hold_any_bytes(site, gateway):
    target = site.folder / os.fsdecode(b"caf\xe9.db")
    done = waystation("backup", "-c", gateway.config.path, target)
    assert json.loads(done.stdout)["file"] == str(target)


def test_a_cloned_card_that_runs_beside_its_original_loses_nothing(site):
    receiver, original = (
        site.receiver().start(),
        site.gateway("[devices.probe]\n" + site.upstream()),
    )
    feed(original, range(50))
    original.start().wait_until_delivered()
    original.stop()
    (elsewhere := site.folder / "clone").mkdir()
    shutil.copytree(site.folder / "ridge-1-data", elsewhere / "ridge-1-data")
    with Site(elsewhere) as other:
        clone = other.gateway("[devices.probe]\n" + other.upstream(url=receiver.url))
        twins = original.start(), clone.start()
        for start in range(50, 250, 25):
            feed(twins[start % 2], range(start, start + 25))
        found = receiver.wait_for_records(250)
        assert sorted(each["values"]["n"] for each in found) == list(range(250))
        for gateway in twins:
            gateway.wait_until_delivered()
