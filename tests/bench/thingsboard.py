"""ThingsBoard's IoT Gateway, in a virtual environment of its own."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

from tests.bench import BenchError, namespace, thingsboard_config
from tests.bench.gateway import Gateway, open_read_only
from tests.bench.process import Process
from tests.bench.thingsboard_sink import Sink
from tests.support.broker import Mosquitto

VERSION = "3.8.5"
VENV = Path(__file__).resolve().parents[2] / ".tools/thingsboard"
LAUNCHER = """
from thingsboard_gateway.tb_utility import tb_updater
tb_updater.UPDATE_SERVICE_BASE_URL = "http://127.0.0.1:9"
from thingsboard_gateway.tb_gateway import main
main()
"""


def install():
    marker = VENV / f"installed-{VERSION}"
    if marker.exists():
        return
    requirement = f"thingsboard-gateway=={VERSION}"
    print(f"Installing {requirement} in {VENV}", file=sys.stderr)
    try:
        subprocess.run([sys.executable, "-m", "venv", "--clear", VENV], check=True)
        subprocess.run([VENV / "bin/pip", "install", "--quiet", requirement], check=True)
    except subprocess.CalledProcessError as error:
        raise BenchError(f"{requirement} could not be installed") from error
    marker.touch()


class ThingsBoard(Gateway):
    name = "thingsboard"
    stop_signal = signal.SIGINT
    may_repeat = True

    @contextmanager
    def serve_upstream(self):
        with (
            Mosquitto(self.folder, "set_tcp_nodelay true") as broker,
            closing(Sink(broker.port)) as self._sink,
        ):
            yield broker.port

    def configure(self, broker_port, upstream_port, for_burst):
        packaged = next(VENV.glob("lib/*/site-packages/thingsboard_gateway/config"))
        files = {
            "tb_gateway.json": thingsboard_config.general(packaged, upstream_port, for_burst),
            "logs.json": thingsboard_config.logs(packaged),
            "mqtt.json": thingsboard_config.connector(packaged, broker_port),
            "connected_devices.json": thingsboard_config.known_devices(),
        }
        self._config_folder = self.folder / "config"
        self._config_folder.mkdir()
        for name, content in files.items():
            (self._config_folder / name).write_text(json.dumps(content))
        # On one core its threads hand over the interpreter's lock more cheaply.
        self._pin = ["taskset", "-c", str(max(os.sched_getaffinity(0)))] if for_burst else []

    def start(self):
        if not namespace.is_isolated():
            raise BenchError("ThingsBoard's gateway may run only in the benchmark's own namespace")
        # Our own environment stays out: variables such as `host` would override its settings.
        env = {
            "PATH": os.environ["PATH"],
            "PIP_NO_INDEX": "1",
            "TB_GW_CONFIG_DIR": str(self._config_folder),
        }
        command = [*self._pin, VENV / "bin/python", "-c", LAUNCHER]
        return Process(command, self.folder / "gateway.log", env)

    def is_ready(self, process):
        # It looks for this answer once a second, and only then goes on to load its devices.
        answered_at = self._sink.limits_sent_at
        return answered_at is not None and time.monotonic() - answered_at > 2

    def count_buffered(self):
        with closing(open_read_only(self.data_folder / "data.db")) as database:
            return database.execute("SELECT count(*) FROM messages").fetchone()[0]

    def count_arrived(self):
        return len(self._sink.distinct)

    def arrivals(self):
        return list(self._sink.readings)
