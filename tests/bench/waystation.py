"""Waystation's gateway and receiver, with default settings."""

import json
import secrets
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

from tests.bench import BenchError
from tests.bench.gateway import Gateway, open_read_only
from tests.bench.process import Process
from tests.bench.workload import Reading
from tests.support.broker import free_port

COMMAND = Path(sys.executable).with_name("waystation")

GATEWAY_CONFIG = """
[gateway]
id = "bench"
data_dir = "data"

[sources.sensors]
type = "mqtt"
url = "mqtt://127.0.0.1:{broker_port}"

[upstreams.hq]
type = "waystation"
url = "ws://127.0.0.1:{upstream_port}"
token_file = "hq.token"
"""

RECEIVER_CONFIG = """
[receiver]
listen = "127.0.0.1:{port}"
database = "received.db"

[gateways.bench]
token_file = "hq.token"
"""


class Waystation(Gateway):
    name = "waystation"
    stop_signal = signal.SIGTERM

    @contextmanager
    def serve_upstream(self):
        port = free_port()
        token = self.folder / "hq.token"
        token.touch(0o600)
        token.write_text(secrets.token_hex(16))
        (self.folder / "receiver.toml").write_text(RECEIVER_CONFIG.format(port=port))
        command = [COMMAND, "receive", "-c", "receiver.toml"]
        receiver = Process(command, self.folder / "receiver.log")
        try:
            receiver.wait_until(lambda: "listening" in receiver.output(), "listen")
            with closing(open_read_only(self.folder / "received.db")) as self._received:
                yield port
        finally:
            receiver.kill()

    def configure(self, broker_port, upstream_port, for_burst):
        config = GATEWAY_CONFIG.format(broker_port=broker_port, upstream_port=upstream_port)
        (self.folder / "gateway.toml").write_text(config)

    def start(self):
        return Process([COMMAND, "run", "-c", "gateway.toml"], self.folder / "gateway.log")

    def is_ready(self, process):
        return "subscribed" in process.output()

    def count_buffered(self):
        status = json.loads(self._ask("status", "-c", "gateway.toml", "--json"))
        return status["upstreams"]["hq"]["pending"]

    def count_arrived(self):
        # Ids are dense, and counting the rows would scan them.
        return self._received.execute("SELECT max(id) FROM records").fetchall()[0][0] or 0

    def arrivals(self):
        lines = self._ask("records", "-c", "receiver.toml").splitlines()
        records = sorted(map(json.loads, lines), key=lambda record: record["loaded_at"])
        return [Reading(r["device"], _milliseconds(r["time"]), r["values"]) for r in records]

    def _ask(self, *arguments):
        done = subprocess.run([COMMAND, *arguments], cwd=self.folder, capture_output=True)
        if done.returncode:
            raise BenchError(f"`waystation {arguments[0]}` failed:\n{done.stderr.decode()}")
        return done.stdout


def _milliseconds(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)
