"""The SQL views, and the queries that docs/sql-views.md shows."""

import re
import time
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from tests.support.inline import InlineGateway, InlineReceiver, message
from tests.test_postgres import VIEWS, beat, rows_of
from tests.test_receiver_claims import revise
from waystation.model import RETRACTED
from waystation.times import DAY, HOUR
from waystation.views.records import listing

DOCUMENTED = re.findall(
    r"```sql\n(.*?)```", (Path(__file__).parents[1] / "docs/sql-views.md").read_text(), re.DOTALL
)


@pytest.fixture
def filled(tmp_path, receiver, postgres):
    """Both databases, with a little of the last hour and much that is older."""
    now = time.time_ns() // 10**6
    fix = message({"ts": now - 60_000, "lat": -23.5, "lon": 31, "alt": 2}, "collar-7", "lorawan")
    fix.path_time = now - 50_000
    weather = {"ts": now - HOUR, "temperature": 21.5, "wet": True, "sky": "grey", "gusts": [1]}
    old = [message({"ts": now - 2 * DAY - n, "temperature": n}, "weather") for n in range(3000)]
    with ExitStack() as stack:
        shared = stack.enter_context(InlineReceiver(tmp_path, url=postgres.url))
        one, two = (stack.enter_context(InlineGateway(tmp_path, "", name)) for name in "ab")
        one.take(fix, message(weather, "weather"), *old, at=now)
        one.publish({"ts": now + DAY, "invalid": 1}, {"ts": now, "gone": 1}, {"none": None}, at=now)
        revise(one, 3004, flags=RETRACTED)
        two.take(fix, at=now + 1)
        for each in (receiver, shared):
            one.deliver(each)
            two.deliver(each)
            beat(each, "a", now, interval=HOUR)
        yield receiver, shared


def test_the_views_say_what_the_records_do_on_both_databases(filled):
    for each in filled:
        names = "key device site project entity time ingested_at time_source type revision"
        names = [*names.split(), "collected_at", "loaded_at"]
        rows = rows_of(each, f"(SELECT {', '.join(names)} FROM valid_records) AS chosen")
        records = list(listing(each.store, None, False))
        assert sorted(rows) == sorted([record[name] for name in names] for record in records)
        sql = "SELECT name, number, text FROM record_values WHERE record = 2 ORDER BY name"
        assert each.store.connection.execute(sql).fetchall() == [
            ("gusts", None, "[1]"),
            ("sky", None, "grey"),
            ("temperature", 21.5, None),
            ("wet", 1, None),
        ]
    for view in VIEWS[1:]:
        ours, theirs = (rows_of(each, view) for each in filled)
        assert sorted(ours, key=lambda r: str(r[:11])) == sorted(theirs, key=lambda r: str(r[:11]))


def test_whole_numbers_divide_alike_on_both_databases(filled):
    for each in filled:
        ask = each.store.connection.execute
        assert ask("SELECT lon / 2, alt / 4 FROM positions").fetchall() == [(15.5, 0.5)]
        assert ask("SELECT number / 2 FROM record_values WHERE name = 'wet'").get == 0.5
        assert ask("SELECT number / 2 FROM record_values WHERE number = 2999").get == 1499.5


def test_the_documented_queries_work_for_the_documented_role_and_use_the_index(filled, postgres):
    role, *panels, for_sqlite = DOCUMENTED
    postgres.sql(f"{role} ANALYZE")
    temperature, track, late, heard, fleet = (postgres.sql(sql, user="grafana") for sql in panels)
    assert [row[1:] for row in temperature + track] == [(21.5,), (-23.5, 31, None)]
    assert late[0][1] >= 60
    assert heard == [("a", "lorawan", 1), ("b", "lorawan", 1)]
    assert [(row[0], row[1], row[3]) for row in fleet] == [("a", True, 7), ("b", False, None)]
    for sql in panels[:-1]:
        plan = str(postgres.sql(f"EXPLAIN {sql}", user="grafana"))
        assert "records_by_device" in plan and "Seq Scan on records" not in plan
    for view in ("rollups", "derived"):
        assert postgres.sql(f"SELECT * FROM {view}", user="grafana") == []
    for sql in ("SELECT * FROM tokens", "BEGIN; LOCK TABLE store IN EXCLUSIVE MODE"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            postgres.sql(sql, user="grafana")

    file = filled[0].store.connection
    assert file.execute(for_sqlite).get[1] == 21.5
    plan = str(file.execute(f"EXPLAIN QUERY PLAN {for_sqlite}").fetchall())
    assert "records_by_device (device=? AND <expr>>?)" in plan
