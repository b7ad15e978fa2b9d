"""`init`, `scan` and `tail`, through the installed command."""

import json
import os
import random
import re
import shlex
import signal
import subprocess
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support import collar
from tests.support.broker import free_port
from tests.support.inline import COLLAR, NOW, message
from tests.support.processes import COMMAND, waystation
from tests.support.terminal_run import on_terminal
from waystation import plugins, times
from waystation.cli import main
from waystation.clock import ClockSpan, Stamp
from waystation.config.table import Table
from waystation.intake.batches import Batch
from waystation.transport import Arrival
from waystation.watching.arrivals import Arrivals
from waystation.watching.survey import Survey

EUI = "dev_eui:0011223344556677"
FIX = collar.short_fix(NOW // 1000 - 60, -23.5, 31.5)
HOSTILE = "-x\"; $(touch pwned) <b>=1+1'"
README = (Path(__file__).parents[1] / "README.md").read_text()
PASTED = re.search(r"```sh(\nwaystation init.*?)```", README, re.S)[1]


def invoke(*arguments, **options):
    return CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False, **options)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_six_pasted_commands_take_a_collar_from_unknown_to_confirmed(here):
    assert len(PASTED.strip().splitlines()) <= 6
    script = f"trap 'kill $(jobs -p); wait' EXIT\nset -e{PASTED}"
    path = f"{COMMAND.parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script], capture_output=True, text=True, timeout=120, env={"PATH": path}
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    started, (heard,), added, *records = map(json.loads, done.stdout.splitlines())
    assert [*started["next"], heard["command"]] == PASTED.split("\n")[2:6]
    assert (heard["device"], heard["guessed_profile"], heard["rssi"]) == (None, "opencollar", -97)
    assert (added["reloaded"], added["records"], added["confirmed_by"]) == (True, 3, ["hq"])
    assert [(r["device"], r["type"]) for r in records] == [("opencollar-0001", "position")] * 3


def test_init_passes_check_with_each_example_and_with_all(here):
    assert invoke("init", "--id", HOSTILE).exit_code == 0
    (here / "hq.token").write_text("0123456789")
    config = here / "gateway.toml"
    blocks = config.read_text().split("\n\n")
    bare = [re.sub(r"^#(?! )", "", block, flags=re.MULTILINE) for block in blocks]
    singly = [[*blocks[:n], bare[n], *blocks[n + 1 :]] for n in range(len(blocks))]
    for chosen in (*singly, bare):
        config.write_text("\n\n".join(chosen))
        summary = json.loads(invoke("check", "-c", config).stdout)
        assert summary["ok"], summary
    assert (summary["gateway"], len(summary["sources"])) == (HOSTILE, 6)


def test_init_keeps_the_token_private_and_replaces_nothing(here):
    arguments = "--upstream", "wss://hq.example", "--token-file", "-", "--source", "ble=hci1"
    assert invoke("init", *arguments, input="sesame-sesame\n").exit_code == 0
    text = (here / "gateway.toml").read_text()
    assert "sesame" not in text and tomllib.loads(text)["sources"]["radio"]["adapter"] == "hci1"
    assert (here / "hq.token").stat().st_mode & 0o777 == 0o600
    assert "never replaces" in invoke("init", "--trial").stderr
    assert "another token" in invoke("init", "--receiver", "--id", "a", "--token", "x" * 9).stderr
    assert invoke("init", "--receiver", "--id", "ridge-1").exit_code == 0
    assert json.loads(invoke("check", "-c", "receiver.toml").stdout)["gateways"] == ["ridge-1"]
    assert (here / "gateway.toml").read_text() == text
    assert (here / "hq.token").read_text() == "sesame-sesame\n"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--upstream ws://192.0.2.1", "allow_plaintext"),
        ("--upstream hq.example", "upstreams.hq.url"),
        ("--upstream wss://hq.example --token short", "8 or more"),
        ("--token 0123456789", "Give --upstream"),
        ("--source mqqt", "Did you mean mqtt?"),
        ("--trial --upstream wss://hq.example", "does not go with"),
        ("--id ''", "gateway.id"),
    ],
)
def test_a_mistaken_init_leaves_nothing_behind(here, arguments, said):
    result = invoke("init", *shlex.split(arguments))
    assert result.exit_code and said in result.stderr
    assert not [*here.iterdir()]


def survey(gateway):
    (scan := Survey(gateway.config, NOW - times.HOUR, ())).update()
    return scan


def test_a_survey_counts_each_frame_once_as_a_stranger_is_named(gateway):
    gateway.restart("")
    uplink = Arrival("lorawan", EUI, FIX, port=13, link={"rssi": -101}, unvouched=True)
    gateway.take(uplink, message({"old": 1}, "gone"), at=NOW - 2 * times.HOUR)
    gateway.take(uplink, message({"t": 20}, HOSTILE))
    scan = survey(gateway)
    stranger, adopted = scan.views()
    assert (stranger["count"], stranger["rssi"], stranger["sample"]["lat"]) == (1, -101, -23.5)
    assert (adopted["sample"], adopted["guessed_profile"]) == ({"t": 20}, None)
    for view in (stranger, adopted):
        gateway.close()
        _, *words = shlex.split(view["command"])
        assert invoke(words[0], "-c", gateway.config.path, *words[1:]).exit_code == 0
    gateway.restart()
    gateway.take(uplink, at=NOW + 1)
    scan.update()
    assert [(v["device"], v["count"], v["command"]) for v in scan.views()] == [
        ("opencollar-6677", 2, None),
        (HOSTILE, 1, None),
    ]


@pytest.mark.parametrize(
    ("path", "name"),
    [("lorawan", "cayenne-lpp"), ("satellite", "opencollar"), ("satellite", "nmea")],
)
def test_a_strangers_profile_is_guessed(gateway, path, name):
    frame = plugins.load("profiles", name)(Table({})).sample(path, NOW)
    gateway.take(Arrival(path, "imei:300000000000009", frame.payload, port=frame.port))
    assert survey(gateway).views()[0]["guessed_profile"] == name


def test_noise_seldom_fits_a_profile(gateway):
    chance = random.Random(1)
    senders = [f"dev_eui:{number:016x}" for number in range(900)]
    noise = (chance.randbytes(chance.randint(4, 40)) for _ in senders)
    gateway.take(*(Arrival("lorawan", *each, port=2) for each in zip(senders, noise, strict=True)))
    views = survey(gateway).views()
    assert len(views) == 900 and sum(bool(view["guessed_profile"]) for view in views) < 18


def test_a_servers_codec_is_not_displaced_by_a_guess(gateway):
    gateway.restart('[sources.lora]\ntype = "chirpstack"\nurl = "mqtt://127.0.0.1:1"')
    uplink = Arrival("lorawan", EUI, FIX, port=13, as_json=b'{"values": {"level": 3}}')
    stamp = Stamp(NOW, ClockSpan("boot", 0, "system"))
    gateway.pipeline.commit([Batch("lora", stamp, [uplink])])
    (view,) = survey(gateway).views()
    assert view["sample"] == {"level": 3} and "--profile" not in view["command"]


def test_each_arrival_has_its_verdict(gateway):
    arrivals = Arrivals(gateway.config, (), ())
    assert arrivals.take(10) == ([], 0)
    frames = {
        "new": message({"ts": NOW, "a": 1}),
        "repeat": message({"ts": NOW, "a": 1}),
        "new value": message({"ts": NOW, "b": 1}),
        "repeat of that": message({"ts": NOW, "b": 1}),
        "bad disagrees": message({"ts": NOW, "a": 2}),
        "bad seconds": message({"ts": NOW // 1000, "a": 2}),
        "bad JSON": message(b"{"),
        "new untimed": message({"id": 1, "a": 1}),
        "repeat by id": message({"id": 1, "a": 1}),
        "empty": message(b"", note="a mailbox check"),
        "new collar": Arrival("lorawan", EUI, FIX, port=13),
        "stranger": message({"a": 1}, "ble_address:c00000000001", unvouched=True),
    }
    gateway.take(*frames.values())
    views, skipped = arrivals.take(100)
    assert [view["verdict"] for view in views] == [name.split()[0] for name in frames]
    for view, name in zip(views, frames, strict=True):
        assert view["verdict"] != "bad" or name.split()[1] in view["why"]
    assert (skipped, arrivals.take(100)) == (0, ([], 0))
    for wanted in ("collar-7", "00:11:22:33:44:55:66:77"):
        (view,) = Arrivals(gateway.config, [wanted], ()).take(10)[0]
        assert view["readings"][0]["values"]["lat"] == -23.5
    assert Arrivals(gateway.config, (), ["sensors"]).take(2)[1] == len(frames) - 2
    assert Arrivals(gateway.config, (), ["import"]).take(2) == ([], 0)


def test_a_secret_frame_is_shown_nowhere(gateway):
    for unvouched in (False, True):
        gateway.take(message({"key": "sesame"}, f"p{unvouched}", secret=True, unvouched=unvouched))
    views = [*survey(gateway).views(), *Arrivals(gateway.config, (), ()).take(9)[0]]
    assert len(views) == 4 and all("withheld" in str(view) for view in views)
    assert "sesame" not in str(views)


def test_scan_runs_the_gateway_if_none_does_and_escapes_stay_text(site):
    table = f'[sources.sky]\ntype = "directip"\nlisten = "127.0.0.1:{free_port()}"\n'
    gateway = site.gateway(f'{table}[devices.probe]\nprofile = "json"\nimei = "300000000000002"\n')
    command = [COMMAND, "scan", "-c", gateway.config, "--for", "5m"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as scan:
        try:
            assert b"this scan runs it" in scan.stderr.readline()
            second = gateway.ask("scan", "--simulate")
            (site.folder / "log.json").write_text(json.dumps({"note": "\x1b]0;owned\x07\x9b"}))
            gateway.ask("import", site.folder / "log.json", "--device", "probe")
        finally:
            scan.send_signal(signal.SIGINT)
        assert (scan.wait(20), scan.stderr.read()) == (0, b"")
    assert len(gateway.ask("events")) == 4
    text = on_terminal("tail", "-c", gateway.config, "--for", "0", columns=40)
    assert "note=\\x1b]0;owned\\x07\\x9b" in text and text.count("stranger") == 3
    added = waystation(*shlex.split(second[0][0]["command"])[1:])
    assert json.loads(added.stdout)["records"] == 3


@pytest.mark.parametrize("ending", ["interrupt", "closed pipe"])
def test_tail_follows_and_ends_cleanly(gateway, ending):
    gateway.restart(COLLAR)
    gateway.publish({"n": 1})
    command = [COMMAND, "tail", "-c", gateway.config.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as tail:
        try:
            for number in (1, 2):
                assert json.loads(tail.stdout.readline())["readings"][0]["values"] == {"n": number}
                gateway.publish({"n": number + 1})
            tail.send_signal(signal.SIGINT) if ending == "interrupt" else tail.stdout.close()
            assert tail.wait(20) == 0 and b"Error" not in tail.stderr.read()
        finally:
            tail.kill()
