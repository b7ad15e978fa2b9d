"""`devices add`, `assign` and `retire`."""

import json
import os
import subprocess
import tomllib

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.inline import NOW, message
from tests.support.processes import COMMAND, waystation
from tests.support.terminal_run import on_terminal
from tests.test_first_steps import HOSTILE, invoke
from waystation.config.policies import read_policy
from waystation.config.table import Table
from waystation.liveness.monitor import Monitor
from waystation.naming import changes
from waystation.naming.editing import with_devices
from waystation.supervisor import Health
from waystation.times import DAY, HOUR, format_time

LAYOUTS = {
    "none yet": '[devices.c]  # one\nprofile = "json"  # two\n\n# three\n[derive]\n',
    "one line": '# one\n[devices.c]\nassignments = [{ entity = "a" }]  # two\n# three',
    "lines": '[devices."c"]\nassignments = [  # one\n  { entity = "a" },  # two\n  # three\n]\n',
    "no list": '[devices.c]  # one\nassignments = { entity = "a" }  # two\n# three\n',
    "tables": '[devices.c]  # one\n[[devices.c.assignments]]  # two\nentity = "a"  # three\n',
    "subtable": '[devices.c]  # one\n# two\n[devices.c.stale_after]\nlat = "1h"  # three\n',
    "inline": '[devices]  # one\nc = { profile = "json" }  # two\n# three\n',
    "dotted": '[devices]  # one\nc.profile = "json"  # two\n# three\n',
    "windows": '[devices.c]  # one\r\nprofile = "json"  # two\r\n# three\r\n',
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_comments_survive_in_any_layout(layout):
    text = LAYOUTS[layout]
    for day, entity in enumerate(("b", HOSTILE), 20_000):
        data = tomllib.loads(text)
        table = changes.assign(data["devices"]["c"], changes.Posting(None, entity, day * DAY), 0)
        table = changes.retire(table, day * DAY + HOUR)
        text = with_devices(text, data, data["devices"] | {"c": table, entity: {"heartbeat": "1h"}})
    assert all(f"# {word}" in text for word in ("one", "two", "three"))
    assert text.count("\r") == (text.count("\n") if layout == "windows" else 0)
    devices = tomllib.loads(text)["devices"]
    assert [*devices] == ["c", "b", HOSTILE]
    assert read_policy(Table(devices["c"])).assignments[-1].entity == HOSTILE


def test_a_new_key_goes_above_an_example_that_follows():
    text = "[devices.c]\n\n# An example\n#[sources.radio]\n"
    edited = with_devices(text, tomllib.loads(text), {"c": {"heartbeat": "1h"}})
    assert edited == text.replace("c]\n", 'c]\nheartbeat = "1h"\n')


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(1, 9), st.sampled_from(["a", "b", None])), max_size=8))
def test_each_step_decides_its_own_moment_and_leaves_the_past_alone(steps):
    def entity_at(table, day):
        found = read_policy(Table(table)).assignments  # which refuses an overlap
        return next((a.entity for a in found if a.start <= day * DAY < a.end), None)

    table = {}
    for day, entity in steps:
        retired = Table(table).moment("retired")
        if entity is None and retired is not None:
            continue
        before = [entity_at(table, each) for each in range(day)]
        if entity is None:
            table = changes.retire(table, day * DAY)
        else:
            table = changes.assign(table, changes.Posting(None, entity), day * DAY)
        assert entity_at(table, day) == entity
        assert [entity_at(table, each) for each in range(day)] == before


def test_assigning_hands_on_the_project_and_stored_records_follow(gateway):
    gateway.restart("")
    gateway.publish(*({"ts": NOW - days * DAY, "a": 1} for days in (4, 2, 0)))
    gateway.close()
    for arguments in (
        ("add", "probe", "--project", "north", "--entity", "a"),
        ("assign", "probe", "--entity", "b", "--from", format_time(NOW - 3 * DAY)),
        ("retire", "probe", "--at", format_time(NOW - DAY)),
    ):
        assert invoke("devices", "-c", gateway.config.path, *arguments).exit_code == 0
    gateway.restart()
    assert [(r["project"], r["entity"]) for r in gateway.records()] == [
        ("north", "a"),
        ("north", "b"),
        (None, None),
    ]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("add d --profile opencolar", "Did you mean opencollar?"),
        ("add d --imei 300000000000001", "also claimed by devices.c"),
        ("add c --imei 300000000000002", "already a device, with another imei"),
        ("add d --set hartbeat=1h", "Did you mean heartbeat?"),
        ("add d --from 2026-07-01", "needs --entity"),
        ("assign cc --entity a", "Did you mean c?"),
        ("assign c --entity a --from 2026-07-01T06:00", "with a zone"),
        ("assign c --entity a --from 2026-07-02 --until 2026-07-01", "end before it begins"),
        ("retire c --at 2999-01-01", "in the future"),
    ],
)
def test_a_mistake_changes_nothing(site, arguments, said):
    config = site.gateway('[devices.c]\nimei = "300000000000001"\n').config
    before = config.read_bytes()
    result = invoke("devices", *arguments.split(), "-c", config)
    assert result.exit_code and said in result.stderr and ".part" not in result.stderr
    assert config.read_bytes() == before and not [*site.folder.glob("*.part")]


def test_the_file_keeps_its_link_mark_mode_and_owner(site):
    real, link = site.gateway().config, site.folder / "link.toml"
    real.write_text(real.read_text(), "utf-8-sig")
    real.chmod(0o640)
    owner = 4321 if os.geteuid() == 0 else os.geteuid()
    os.chown(real, owner, -1)
    link.symlink_to(real)
    assert '[devices."<b>=1"]' in on_terminal("devices", "add", "<b>=1", "-c", link, columns=40)
    assert link.is_symlink() and real.read_text().startswith("\ufeff")
    assert (real.stat().st_mode & 0o777, real.stat().st_uid) == (0o640, owner)


def test_commands_at_once_all_count_and_a_refused_reload_is_taken_back(site):
    gateway = site.gateway().start()
    adders = [
        subprocess.Popen([COMMAND, "devices", "add", name, "-c", gateway.config], stdout=-1)
        for name in "abc"
    ]
    assert all(json.loads(each.communicate(timeout=120)[0])["reloaded"] for each in adders)
    assert [*gateway.devices()] == ["a", "b", "c"]
    text = gateway.config.read_text().replace('site = "north"', 'site = "south"')
    gateway.config.write_text(text)
    done = waystation("devices", "add", "d", "-c", gateway.config)
    assert "cannot change in a reload" in done.stderr and gateway.config.read_text() == text


def test_a_receiver_assigns_by_site(site, gateway, receiver):
    gateway.publish({"ts": NOW, "a": 1})
    gateway.deliver(receiver)
    receiver.close()
    hq = site.receiver()

    def assign(name, *options):
        return invoke("devices", "assign", name, "-c", hq.config, "--from", "2026-01-01", *options)

    assert "Did you mean probe?" in assign("prob", "--entity", "a").stderr
    assert assign("probe", "--entity", "a").exit_code == 0
    assert assign("probe", "--entity", "b", "--site", "south").exit_code == 0
    assert json.loads(invoke("records", "-c", hq.config).stdout)["entity"] == "a"
    assert "Give --site: north, south" in assign("probe", "--entity", "c").stderr
    assert "named at a gateway" in invoke("devices", "add", "x", "-c", hq.config).stderr


def test_retiring_ends_its_alarm_alone_and_keeps_later_frames(gateway):
    rule = '[alarms.silent]\ntype = "stale"\nfield = "a"\nfor = "1h"\n'
    gateway.restart(rule)
    gateway.take(*(message({"ts": NOW, "a": 1}, name) for name in ("probe", "other")))
    gateway.derive(NOW + 2 * HOUR)
    gateway.restart(f"{rule}[devices.probe]\nretired = {format_time(NOW + 3 * HOUR)}")
    gateway.derive(NOW + 3 * HOUR)
    gateway.publish({"ts": NOW + 4 * HOUR, "a": 2}, at=NOW + 4 * HOUR)
    gateway.derive(NOW + 9 * HOUR)
    alarms = sorted((each.device, each.form.end) for each in gateway.results("alarm"))
    assert alarms == [("other", None), ("probe", NOW + 3 * HOUR)]
    assert len(gateway.values()) == 3


async def test_a_retired_device_is_never_dark(gateway, nursery, autojump_clock):
    tables = '[devices.other]\nheartbeat = "1m"\n[devices.probe]\nheartbeat = "1m"\n'
    gateway.restart(tables)
    (ear := Health("sensors")).up("listening")
    monitor = Monitor(gateway.config, gateway.store.clock(True), {"sensors": ear})
    nursery.start_soon(monitor.run, Health("heartbeat"))
    monitor.beat("sensors", "mqtt", "name:probe", None)
    gateway.restart(tables + "retired = 2026-07-01")
    monitor.configure(gateway.config)
    await trio.sleep(600)
    states = {name: each.liveness for name, each in monitor.sightings().items()}
    assert states == {"other": "dark", "probe": "unknown"}


def test_a_comment_outlives_its_line_and_an_id_of_digits_is_text(site):
    config = site.gateway("[devices.c]\nretired = 2026-07-01  # chewed\n").config
    assert invoke("devices", "assign", "c", "--entity", "a", "-c", config).exit_code == 0
    added = invoke("devices", "add", "c", "--set", "dev_eui=1122334455667788", "-c", config)
    assert added.exit_code == 0 and "# chewed" in config.read_text()


def test_naming_a_device_whose_frames_are_all_bad_says_so(gateway):
    gateway.take(message(b"\xff\xff\xff", "dev_eui:a011223344556677", "lorawan"))
    gateway.close()
    arguments = "add", "tank", "--profile", "json", "--dev-eui", "a011223344556677"
    added = invoke("devices", *arguments, "-c", gateway.config.path)
    assert "tank: 1 of its frames are bad" in added.stderr
