import json
import os
import re
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.broker import free_port
from tests.support.processes import waystation
from waystation import control
from waystation.intake.batches import Tally
from waystation.support.shape import shape_of
from waystation.support.wording import Wording
from waystation.transport import Arrival

# Every planted secret holds "canary", and every planted number one of the others.
PLANTED = r"canary|23\.9871|31\.5512|\b7391\b|0011223344556677"
SOUND = """
[devices.canary-rhino]
dev_eui = "0011223344556677"
assignments = [{ project = "canary", entity = "canary", from = 2026-07-01T00:00:00Z }]
[sources.mast]
type = "serial"
port = "/dev/serial/by-id/canary"
baud = 19200
device = "canary-rhino"
[upstreams.hook]
type = "http"
url = "http://127.0.0.1:PORT/hooks/canary"
token_file = "canary.token"
monthly_budget = "20MB"
"""
FAULTY = """
[devices.collar]
pin = 7391
ble_pin = "7391"
app_key = "canary"
profile = "canary"
heartbeat = "canary 7391"
[sources.broker]
type = "mqtt"
url = "mqtt://canary:7391/canary@127.0.0.1?token=canary"
password = "canary"
canary = true
[alarms.canary-waterhole]
type = "geofence"
polygon = [[-23.9871, 31.5512], [-23.9872, 31.5513], [-23.9873, 31.5512]]
centre = { lat = -23.9871, lon = 31.5512 }
[notify.sms]
type = "command"
command = ["canary-sms", "--pin", "7391"]
[notify.chat]
type = "http"
url = "https://canary.invalid/bot7391:canary"
"""


def bundle(config, log):
    """With a journal that holds these lines."""
    folder = config.parent / f"bundle-{free_port()}"
    folder.mkdir()
    entries = [{"__REALTIME_TIMESTAMP": "1783000000000000", "MESSAGE": each} for each in log]
    (folder / "journal").write_text("\n".join(map(json.dumps, entries)))
    (folder / "journalctl").write_text(f"#!/bin/sh\ncat '{folder}/journal'\n")
    (folder / "journalctl").chmod(0o755)
    environment = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}
    done = waystation("support-bundle", "-c", config, folder, env=environment)
    summary = json.loads(done.stdout)
    assert summary["bytes"] < 20_000
    with zipfile.ZipFile(summary["file"]) as archive:
        files = {name: archive.read(name).decode() for name in archive.namelist()}
    for name, text in files.items():
        assert not re.search(PLANTED, text, re.IGNORECASE), (name, text)
    return {name: json.loads(t) if name.endswith(".json") else t for name, t in files.items()}


def test_it_helps_and_holds_no_canary(site):
    (site.folder / "canary.token").write_text("canary-token")
    gateway = site.gateway(SOUND.replace("PORT", str(free_port())), site="canary").start()
    sender, place = "name:canary-rhino", {"lat": -23.9871234, "lon": 31.5512345}
    arrivals = [
        Arrival("lorawan", sender, json.dumps(place).encode(), link=place),
        Arrival("mqtt", sender, b"canary -23.9871 31.5512"),
        Arrival("mqtt", sender, b"canary", problem="the device is at -23.9871, says canary"),
    ]
    with control.connect(site.folder / "ridge-1-data/waystation.db") as client:
        client.ask(control.Import(arrivals), Tally)
    gateway.wait_for_log("says canary")
    gateway.wait_for_log("will keep trying", 2)
    log = [line.split(None, 2)[2] for line in gateway.log.splitlines()]
    log += ["ValueError: b'canary' at 31.5512", [1, 2], "\x1b[2J<b>canary</b>"]

    files = bundle(gateway.config, log)
    assert (files["status.json"]["records"], files["status.json"]["undecodable"]) == (1, 2)
    assert files["config.json"]["sources"]["mast"] == {
        "type": "serial",
        "port": "…",
        "baud": 19200,
        "device": "…",
    }
    assert "upstreams.hook: cannot connect to … Connection refused" in files["log.txt"]
    assert "kept a bad frame …\n" in files["log.txt"] and "\x1b" not in files["log.txt"]
    failing = [each["subject"] for each in files["doctor.json"] if each["verdict"] == "fail"]
    assert "sources.mast" in failing
    assert files["versions.json"]["packages"]["trio"] and files["store.json"]["frames"] == 3

    gateway.config.write_text(gateway.config.read_text() + FAULTY)
    files = bundle(gateway.config, [])
    assert files["config.json"]["notify"]["#1"]["type"] == "command"
    assert files["doctor.json"][0]["verdict"] == "fail" and "no lines" in files["log.txt"]


def test_a_receivers_and_that_of_a_config_that_cannot_be_read(site):
    receiver = site.receiver(gateways=["canary"])
    assert bundle(receiver.config, [])["status.json"]["gateways"][0]["liveness"] == "dark"
    receiver.config.write_text('token = "canary')
    assert "unavailable" in bundle(receiver.config, [])["status.json"]


@pytest.fixture(scope="module")
def wording():
    return Wording(())


@given(
    key=st.sampled_from(["url", "type", "profile", "port", "baud", "raw", "listen", "lat", "x"]),
    before=st.sampled_from(["", "it is ", "https://", "mqtt://a:", "HTTP ", "/dev/tty", "("]),
    planted=st.sampled_from(["canary", "-23.9871", "31.5512", "0011223344556677"]),
    after=st.text(" :/@.,h)", max_size=3),
)
def test_no_setting_of_words_lets_a_canary_through(wording, key, before, planted, after):
    text = before + planted + after
    shown = wording.reduce(text), shape_of({key: [text], text: {key: text}}, wording)
    assert not re.search(PLANTED, str(shown))
