"""Showing derived results: by command, by API and in SQL, at a gateway and at a receiver."""

import json
import random
from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from tests.support.inline import NOW, InlineGateway, InlineReceiver, message
from tests.support.results import START, alarm, conclude, minutes, shown, trip
from tests.test_api import Served
from tests.test_postgres import rows_of
from waystation.cli import derived as command
from waystation.cli import main
from waystation.derive.plan import WINDOWS, Plan
from waystation.store import derived
from waystation.times import DAY, HOUR, MINUTE, format_time
from waystation.views import derived as views

DERIVE = '[derive]\nrollups = ["1m", "1h", "1d"]\n'
WITH_GAP = [*range(20), *range(50, 70)]


@pytest.fixture
def gateway(tmp_path):
    with InlineGateway(tmp_path, DERIVE) as gateway:
        yield gateway


@pytest.fixture
def receiver(tmp_path, database_url):
    with InlineReceiver(tmp_path, url=database_url) as receiver:
        yield receiver


def run(holder, arguments):
    return CliRunner().invoke(main, ["derived", "-c", str(holder.config.path), *arguments.split()])


def lines(holder, arguments):
    done = run(holder, arguments)
    assert done.exit_code == 0, done.output
    return [json.loads(line) for line in done.stdout.splitlines()]


def origins(receiver, kind, *names):
    """Checks too that the SQL views make the same choice, and say the same."""
    found = shown(receiver, kind)
    columns = {"time": "start", "end_time": "end", "period": "window"} if kind == "rollup" else {}
    columns = columns or {"time": "start", "end_time": "end"}
    same = "key device site project entity gateway revision computed_at " + {
        "rollup": "ongoing observed metric count min max mean last",
        "gap": "duration_s explanation",
        "alarm": "duration_s ongoing rule value backfill",
    }.get(kind, "duration_s ongoing inferred_s distance_m inferred_m start_lat end_lon")
    columns |= {name: name for name in same.split()}
    source = "rollups" if kind == "rollup" else f"derived WHERE kind = '{kind}'"
    rows = rows_of(receiver, f"(SELECT {', '.join(columns)} FROM {source}) AS chosen")
    expected = [[view[name] for name in columns.values()] for view in found]
    assert len(rows) == len(expected) and all(row in rows for row in expected)
    return [tuple(view[name] for name in ("gateway", *names)) for view in found]


def test_the_command_prints_each_kind(gateway, capsys):
    gateway.publish(*minutes(WITH_GAP, rh=40))
    gateway.derive()
    conclude(gateway, "trip", trip())
    conclude(gateway, "idle", trip(START + HOUR, "idle"))
    conclude(gateway, "alarm", alarm(START, None, "hot\x1b[2J"))
    rh, t = lines(gateway, f"--kind rollup --window 1h --until {format_time(START + 1)}")
    assert t == {
        "kind": "rollup",
        "device": "probe",
        "key": rh["key"],
        "revision": 1,
        "start": "2026-06-17T00:00:00.000Z",
        "end": "2026-06-17T01:00:00.000Z",
        "computed_at": format_time(NOW),
        "project": None,
        "entity": None,
        "retracted": False,
        "window": "1h",
        "duration_s": 3600,
        "observed": 0.5,
        "ongoing": False,
        "metric": "t",
        "count": 30,
        "min": 0,
        "max": 59,
        "mean": 24.5,
        "last": 59,
    }
    (gap,), (moved,), (raised,) = (lines(gateway, f"--kind {k}") for k in ("gap", "trip", "alarm"))
    assert (gap["duration_s"], gap["expected_s"], gap["unknown_s"]) == (1860, 60, 1860)
    assert [moved[n] for n in ("observed_s", "inferred_s", "entity")] == [3000, 600, "rhino-14"]
    assert [moved[n] for n in ("distance_m", "observed_m", "inferred_m")] == [1500.5, 1100.5, 400]
    assert (raised["end"], raised["ongoing"], raised["backfill"]) == (None, True, False)

    command._print([t, gap, moved, raised, *shown(gateway, "idle")], as_json=False)
    table = " ".join(capsys.readouterr().out.split())
    assert "t: mean 24.5, min 0, max 59, last 59 of 30, 50% observed" in table
    assert "unknown, expected every 1m" in table and "1500 m, 400 m in 10m inferred" in table
    assert "at 41.5 [ongoing]" in table and "\x1b[2J" not in table

    gateway.publish(*minutes(range(20, 50)))
    gateway.derive()
    assert lines(gateway, "--kind gap") == []
    assert lines(gateway, "--kind gap --all") == [gap | {"revision": 2, "retracted": True}]
    (day,) = lines(gateway, "--kind rollup --window 1d --metric t --device pro*")
    assert (day["count"], day["revision"]) == (70, 2)


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("--kind trip", 0, "derives no trips. Set tracks = true"),
        ("--kind rollup", 0, "derives no rollups. These are from before"),
        ("--kind rollup --window 1h", 0, 'Put "1h" in rollups'),
        ("--kind gap --device prob", 0, "Did you mean probe?"),
        ("--kind gap --site north", 1, "only for a receiver's config"),
        ("--kind gap --metric t", 1, "only for --kind rollup"),
        ("--kind gap --from 2026-07-02 --until 2026-07-01", 1, "not after --from"),
        ("--kind gap --from yesterday", 2, "write it like 2026-07-01"),
    ],
)
def test_the_command_explains_what_it_cannot_show(gateway, arguments, code, words):
    gateway.publish(*minutes([0]))
    gateway.derive()
    gateway.restart("[derive]")
    done = run(gateway, arguments)
    assert done.exit_code == code and words in done.stderr


def test_any_filter_and_any_page_size_give_what_is_stored(gateway, receiver, monkeypatch):
    chance = random.Random(6)
    for device in ("probe", "mast", "well"):
        first = chance.randrange(3000)
        numbers = [first + n + n // 12 * 1000 for n in range(36)]
        gateway.take(*(message(body, device) for body in minutes(numbers, rh=1)))
    gateway.derive()
    gateway.deliver(receiver)
    stored = [
        (format_time(each.start), each.device, format_time(each.form.end), each.kind, metric)
        for each in gateway.results()
        for metric in getattr(each.form, "metrics", [None])
    ]
    with Served(receiver) as served:
        client = served.reader()
        for _ in range(12):
            monkeypatch.setattr(derived, "_STARTS_AT_ONCE", chance.choice([3, 2000]))
            monkeypatch.setattr(views, "_PLACES_AT_ONCE", chance.choice([2, 1000]))
            kind, device = chance.choice(["gap", "rollup", "rollup"]), chance.choice([None, "mast"])
            window = chance.choice([None, *WINDOWS]) if kind == "rollup" else None
            metric = chance.choice([None, "t"]) if kind == "rollup" else None
            start, until = (
                format_time(START + chance.randrange(DAY) + n) for n in (-DAY // 2, DAY)
            )
            query = {"device": device, "window": window, "metric": metric, "until": until}
            items = client.all("/v1/derived", kind=kind, from_=start, limit=7, **query)
            options = "".join(f" --{name} {value}" for name, value in query.items() if value)
            here = lines(gateway, f"--kind {kind} --from {start}{options}")
            ends = {
                (v["start"], v["end"]) for v in shown(gateway, kind) if v.get("window") == window
            }
            expected = sorted(
                each
                for each in stored
                if start <= each[0] < until and each[3] == kind and device in (None, each[1])
                if metric in (None, each[4]) and (not window or (each[0], each[2]) in ends)
            )
            for found in (items, here):
                got = [(v["start"], v["device"], v["end"], kind, v.get("metric")) for v in found]
                assert sorted(got) == expected
                assert [each[0] for each in got] == [each[0] for each in expected]


def test_the_api_keeps_to_a_readers_limits_and_explains_bad_questions(gateway, receiver):
    for device in ("probe", "mast"):
        gateway.take(message(minutes([0], a=1, b=2), device))
    gateway.derive()
    conclude(gateway, "trip", trip())
    conclude(gateway, "alarm", alarm(START, None))
    gateway.deliver(receiver)
    with Served(receiver) as served:
        client, limited = served.reader(), served.reader("partner", devices=("mast",))
        for kind in ("rollup", "trip", "alarm"):
            assert client.all("/v1/derived", kind=kind, limit=1) == shown(receiver, kind) != []
        assert {each["device"] for each in limited.all("/v1/derived", kind="rollup")} == {"mast"}
        assert limited.all("/v1/derived", kind="trip", device="probe") == []
        assert served.reader("south", site="south").all("/v1/derived", kind="rollup") == []
        cursor = client.get("/v1/derived", kind="rollup", limit=1)["next"]
        for query, parameter in [
            ({}, "kind"),
            ({"kind": "gap", "window": "1h"}, "window"),
            ({"kind": "gap", "cursor": cursor}, "cursor"),
        ]:
            status, problem = client.ask("/v1/derived", **query)
            assert (status, problem["parameter"]) == (400, parameter)


def test_a_rollup_is_the_receivers_unless_a_gateways_counts_more(gateway, receiver):
    gateway.restart('[derive]\nrollups = ["1h"]')
    gateway.publish(*minutes([*range(10), *range(60, 70)]))
    gateway.derive()
    gateway.deliver(receiver)
    assert origins(receiver, "rollup", "count") == [("ridge-1", 10)] * 2
    receiver.config.plan = Plan(True, (HOUR, DAY))
    receiver.derive()
    assert origins(receiver, "rollup", "window") == [(None, "1h"), (None, "1d"), (None, "1h")]

    gateway.publish(*minutes([70]))
    gateway.derive()
    with gateway.store.transaction():  # so that only its rollup goes
        gateway.store.connection.execute("DELETE FROM records WHERE type = 0")
    gateway.deliver(receiver)
    receiver.derive()
    assert origins(receiver, "rollup", "count") == [(None, 10), (None, 20), ("ridge-1", 11)]


def test_gaps_and_trips_are_the_receivers_if_it_can_derive_them(tmp_path, receiver):
    with ExitStack() as stack:
        for name, numbers in ("a", WITH_GAP), ("b", WITH_GAP), ("c", [*range(25), *range(50, 70)]):
            gateway = stack.enter_context(InlineGateway(tmp_path, "[derive]", name))
            gateway.publish(*minutes(numbers))
            gateway.derive()
            conclude(gateway, "trip", trip())
            gateway.deliver(receiver)
        assert origins(receiver, "gap", "duration_s") == [("a", 1860), ("c", 1560)]
        receiver.config.plan = Plan(True)
        receiver.derive()
        assert origins(receiver, "gap", "duration_s") == [(None, 1560)]

        receiver.config.plan = Plan(True, tracks=True)
        assert origins(receiver, "trip") == [("a",)]  # it has no position
        gateway.publish({"ts": START, "lat": 1, "lon": 2})
        gateway.deliver(receiver)
        conclude(receiver, "idle", trip(kind="idle"))
        assert (origins(receiver, "trip"), origins(receiver, "idle")) == ([], [(None,)])


def test_a_gateways_alarm_shows_unless_raised_here_too_and_is_backfill_if_late(gateway, receiver):
    gateway.publish(*minutes([0]))
    over, prompt = alarm(NOW - DAY, NOW - HOUR), alarm(NOW - 5 * MINUTE, NOW - MINUTE)
    conclude(gateway, "alarm", over, prompt, fingerprint=1)
    conclude(gateway, "alarm", alarm(NOW - 2 * HOUR, None, "low"), fingerprint=2)
    gateway.deliver(receiver)
    theirs = [("ridge-1", "hot", True), ("ridge-1", "low", False), ("ridge-1", "hot", False)]
    assert origins(receiver, "alarm", "rule", "backfill") == theirs
    assert [each["backfill"] for each in shown(gateway, "alarm")] == [False] * 3

    conclude(gateway, "alarm", alarm(NOW - 2 * HOUR, NOW + HOUR, "low"), fingerprint=2)
    gateway.deliver(receiver)
    conclude(receiver, "alarm", alarm(NOW - DAY - MINUTE, NOW - 90 * MINUTE), fingerprint=7)
    assert origins(receiver, "alarm", "rule", "backfill") == [(None, "hot", False), *theirs[1:]]


def test_the_command_reads_a_receivers_store(tmp_path, gateway):
    gateway.publish(*minutes(WITH_GAP))
    gateway.derive()
    with InlineReceiver(tmp_path) as receiver:
        receiver.config.path.write_text('[receiver]\ndatabase = "received.db"')
        gateway.deliver(receiver)
        (gap,) = lines(receiver, "--kind gap --site north --device probe")
        assert (gap["gateway"], gap["site"]) == ("ridge-1", "north")
        assert run(receiver, "--kind gap").stderr == ""
        assert "Did you mean north?" in run(receiver, "--kind gap --site nort").stderr
