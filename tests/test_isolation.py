"""A gateway with no network but loopback, on a root that it cannot write to."""

import os
import subprocess
import sys

import pytest

from tests.support import rigs
from tests.support.broker import Mosquitto, free_port
from tests.support.processes import COMMAND, wait_until

UNSHARE = ["unshare", "-nm" if os.geteuid() == 0 else "-rnm"]
# All of it happens in namespaces of its own. Only the data folder stays writable.
CONFINE = """
set -e
data=$1 python=$2
shift 2
mount --bind "$data" "$data"
for each in / /tmp /var/tmp /dev/shm "$HOME" "$data/.." "$python"; do
    mount -o remount,bind,ro "$(findmnt -no TARGET -T "$each" | tail -1)"
done
! touch "$data/../written" 2>/dev/null || exit 9
"$python" -c 'from tests.bench.namespace import raise_loopback; raise_loopback()'
exec "$@"
"""
OTHERS = """
[derive]
rollups = ["1m"]
tracks = true
[alarms.silent]
type = "dark"
[notify.hook]
type = "http"
url = "https://rangers.invalid/"
[upstreams.hq]
type = "waystation"
url = "wss://hq.invalid"
token_file = "secret"
[upstreams.broker]
type = "mqtt"
url = "mqtts://broker.invalid"
[upstreams.board]
type = "thingsboard"
url = "mqtts://board.invalid"
token_file = "secret"
[upstreams.hook]
type = "http"
url = "https://hook.invalid/"
token_file = "secret"
[upstreams.series]
type = "influxdb"
url = "https://series.invalid"
database = "wild"
[upstreams.park]
type = "protect"
url = "https://park.invalid/api/v1/ingest/http/5d0c7e1a-3f4b-4c8e-9a26-7b1f0e9d2c44"
token_file = "secret"
[upstreams.sky]
type = "iridium"
port = "iridium-modem.tty"
standby_for = "hq"
key_file = "secret"
max_messages_per_day = 4
"""
LISTENERS = ["chirpstack", "tts", "semtech-udp", "directip", "rock7", "cloudloop"]


def test_every_actor_starts_and_a_log_is_taken_in(site):
    if subprocess.run([*UNSHARE, "true"]).returncode and not os.environ.get("CI"):
        pytest.skip("namespaces are not allowed here")
    (site.folder / "secret").write_text("0123456789abcdef" * 4)
    (data := site.folder / "ridge-1-data").mkdir(mode=0o700)
    sources = rigs.rig(site, rigs.PATHS, "collar-7", broker=Mosquitto(site.folder))
    gateway = site.gateway(f'{OTHERS}[web]\nlisten = "127.0.0.1:{free_port()}"\n{sources}')
    confined = [*UNSHARE, "sh", "-c", CONFINE, "sh", data, sys.executable, COMMAND]
    no_bus = {"DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={site.folder}/no-bus"}
    gateway.start(command=confined, env=os.environ | no_bus)

    def settled():
        states = {name: each["state"] for name, each in gateway.status()["actors"].items()}
        return "starting" not in states.values() and states

    states = wait_until(settled)
    assert "crashed" not in states.values()
    assert {f"sources.{name}" for name in rigs.PATHS} <= states.keys()
    running = ["intake", "web", "derive.history", *(f"sources.{name}" for name in LISTENERS)]
    assert {states[name] for name in running} == {"up"}
    assert [state for name, state in states.items() if "upstreams." in name].count("down") == 6
    rigs.simulate(gateway, ["folder"], "collar-7", "--count", 3, "--interval", 0)
    assert len(gateway.wait_for_records(3)) == 3
    gateway.stop()
