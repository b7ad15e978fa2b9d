"""Opening a store: its format, its single writer and its privacy."""

import sqlite3
from contextlib import closing

import apsw
import pytest

from tests.support.processes import waystation
from waystation.errors import UserError
from waystation.store import database, schema
from waystation.store.gateway import GatewayStore
from waystation.views.records import listing


def next_format(*migrations):
    return schema.GATEWAY._replace(migrations=schema.GATEWAY.migrations + migrations)


def test_commits_are_synced_to_a_write_ahead_log(gateway):
    connection = gateway.store.connection
    assert (connection.pragma("journal_mode"), connection.pragma("synchronous")) == ("wal", 2)


@pytest.mark.parametrize("opening", [database.writer, database.reader])
def test_an_older_store_is_migrated_step_by_step_and_keeps_its_records(gateway, opening):
    gateway.publish({"a": 1})
    before = gateway.records()
    gateway.close()
    form = next_format(
        "CREATE TABLE added (n)",
        lambda connection: connection.execute("INSERT INTO added VALUES (7)"),
    )
    for _ in range(2):
        with opening(gateway.config.store_path, form) as connection:
            assert connection.pragma("user_version") == len(form.migrations)
            assert connection.execute("SELECT n FROM added").fetchall() == [(7,)]
            assert list(listing(GatewayStore(connection), None, True)) == before


def test_a_failed_migration_leaves_the_store_as_it_was(gateway):
    gateway.publish({"a": 1})
    gateway.close()
    form = next_format("DELETE FROM records; not SQL")
    with pytest.raises(apsw.SQLError), database.writer(gateway.config.store_path, form):
        pass
    gateway.restart()
    assert gateway.values() == [{"a": 1}]


@pytest.mark.parametrize("command", ["run", "records", "status"])
def test_a_newer_format_is_refused_and_left_untouched(site, command):
    gateway = site.gateway().start()
    gateway.stop()
    path = site.folder / "ridge-1-data/waystation.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    done = waystation(command, "-c", gateway.config)
    assert done.returncode == 1 and "newer" in done.stderr and "Upgrade" in done.stderr
    assert path.read_bytes() == before


def test_another_kind_of_file_is_never_taken_over(tmp_path, receiver):
    receiver.close()
    (tmp_path / "notes.db").write_text("field notes\n" * 100)
    for name, fault in [("received.db", "not a waystation gateway's"), ("notes.db", "not a store")]:
        before = (tmp_path / name).read_bytes()
        with (
            pytest.raises(UserError, match=fault),
            database.writer(tmp_path / name, schema.GATEWAY),
        ):
            pass
        assert (tmp_path / name).read_bytes() == before


def test_a_second_daemon_on_one_folder_is_refused(site):
    gateway = site.gateway().start()
    done = waystation("run", "-c", gateway.config)
    assert done.returncode == 1 and "Another waystation" in done.stderr
    assert gateway.status()["running"]


def test_what_is_stored_is_private_to_the_service(site):
    site.gateway().start(umask=0)
    site.receiver().start(umask=0)
    folder = site.folder / "ridge-1-data"
    paths = [folder, *folder.iterdir(), *site.folder.glob("received.db*")]
    assert len(paths) > 8
    assert [path for path in paths if path.stat().st_mode & 0o077] == []
