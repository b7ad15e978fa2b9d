"""The installed command and its daemons, as real processes."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.support.broker import free_port

COMMAND = Path(sys.executable).with_name("waystation")
TOKEN = "0123456789abcdef0123456789abcdef"


def waystation(*arguments, **options):
    """Run a command to its end. No mistake of a user's may show a traceback."""
    done = subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def wait_until(probe, seconds=60):
    """The probe's first true result."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.05)
    return result


class Daemon:
    def __init__(self, config, command, ready):
        self.config = config
        self.process = None
        self._command = command
        self._ready = ready
        self._log_path = config.with_suffix(".log")
        self._log_path.touch()
        self._log_start = 0

    def start(self, until=None, command=(COMMAND,), **options):
        self._log_start = self._log_path.stat().st_size
        with self._log_path.open("ab") as log:
            arguments = [*command, self._command, "-c", self.config]
            self.process = subprocess.Popen(arguments, stderr=log, **options)
        self.wait_for_log(until or self._ready)
        return self

    @property
    def log(self):
        """Since its latest start."""
        return self._log_path.read_bytes()[self._log_start :].decode()

    @property
    def whole_log(self):
        return self._log_path.read_text()

    def wait_for_log(self, text, times=1):
        def found():
            assert self.process.poll() is None, self.log
            return self.log.count(text) >= times

        try:
            wait_until(found)
        except AssertionError as error:
            raise AssertionError(f"no {text!r} in this log:\n{self.log}") from error

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(5) == 0, self.log

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def ask(self, command, *arguments, **options):
        """The JSON lines that a command prints."""
        done = waystation(command, "-c", self.config, *arguments, **options)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.split("\n") if line]

    def records(self, *arguments):
        return self.ask("records", *arguments)

    def status(self):
        return self.ask("status", "--json")[0]

    def trace(self, key):
        return self.ask("trace", key)[0]

    def devices(self):
        return {each["device"]: each for each in self.ask("devices", "--json")[0]}

    def wait_for_liveness(self, device, state):
        wait_until(lambda: self.devices().get(device, {}).get("liveness") == state)

    def wait_for_records(self, count):
        wait_until(lambda: self.status()["records"] >= count)
        return self.records("--all")

    def wait_until_delivered(self):
        wait_until(lambda: not any(up["pending"] for up in self.status()["upstreams"].values()))


class Site:
    """A folder of configs. Leaving it ends the daemons that were started from them."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.port = free_port()
        self._daemons = []

    def gateway(self, settings="", name="ridge-1", site="north", trust="system"):
        config = self.folder / f"{name}.toml"
        config.write_text(
            f'[gateway]\nid = "{name}"\nsite = "{site}"\ndata_dir = "{name}-data"\n'
            f'[clock]\ntrust = "{trust}"\n{settings}'
        )
        return self._add(Daemon(config, "run", "ready for commands"))

    def receiver(self, settings="", gateways=("ridge-1",), database=None, name="receiver"):
        """`database` is a PostgreSQL URL. Under another name it listens on its own `port`."""
        config = self.folder / f"{name}.toml"
        port = self.port if name == "receiver" else free_port()
        tables = [f'[gateways.{each}]\ntoken_file = "{self._token(each)}"\n' for each in gateways]
        head = (
            f'[receiver]\nlisten = "127.0.0.1:{port}"\ndatabase = "{database or "received.db"}"\n'
        )
        config.write_text("\n".join([head, settings, *tables]))
        daemon = Daemon(config, "receive", "listening")
        daemon.port, daemon.url = port, f"ws://127.0.0.1:{port}"
        return self._add(daemon)

    def upstream(self, gateway="ridge-1", url=None, name="hq"):
        url = url or f"ws://127.0.0.1:{self.port}"
        return (
            f'[upstreams.{name}]\ntype = "waystation"\n'
            f'url = "{url}"\n'
            f'token_file = "{self._token(gateway)}"\n'
        )

    def _token(self, gateway):
        (self.folder / f"{gateway}.token").write_text(f"{TOKEN}{gateway}\n")
        return f"{gateway}.token"

    def _add(self, daemon):
        self._daemons.append(daemon)
        return daemon

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for daemon in self._daemons:
            daemon.kill()
        for daemon in self._daemons:
            assert "Traceback" not in daemon.whole_log, daemon.whole_log


def source(kind, url, settings="", name=None):
    return f'[sources.{name or kind}]\ntype = "{kind}"\nurl = "{url}"\n{settings}\n'


def serial_source(port, device, name="mast"):
    return f'[sources.{name}]\ntype = "serial"\nport = "{port}"\ndevice = "{device}"\n'
