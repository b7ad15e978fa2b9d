"""A real Mosquitto on a free loopback port."""

import os
import pwd
import random
import shutil
import socket
import subprocess
import time
from pathlib import Path

_reserved = []


def free_port():
    """A port that stays ours while its server is down.

    It lies below the range that the kernel gives to outgoing connections, and an abstract socket
    named after it keeps parallel test processes from choosing it too.
    """
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0waystation-test-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
        else:
            _reserved.append(claim)
            return port


def wait_for_port(port, process, seconds=20):
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return socket.create_connection(("127.0.0.1", port)).close()
        except OSError:
            time.sleep(0.02)
    raise RuntimeError(f"{process.args[0]} does not listen on port {port}")


def program(name):
    private = Path(__file__).resolve().parents[2] / ".tools/bin"
    path = shutil.which(name, path=f"{os.environ['PATH']}:{private}:/usr/sbin")
    if path is None:
        raise RuntimeError(f"{name} is not installed; `make servers` installs it")
    return path


class Mosquitto:
    """`settings` are lines for mosquitto.conf, which follow the listener and these defaults."""

    def __init__(self, folder, settings=""):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.config = Path(folder) / f"mosquitto-{self.port}.conf"
        self.log = self.config.with_suffix(".log")
        defaults = {
            "user": pwd.getpwuid(os.getuid()).pw_name,
            "allow_anonymous": "true",
            "max_queued_messages": 1_000_000,
        }
        given = {line.split()[0] for line in settings.splitlines() if line.strip()}
        lines = [f"{key} {value}" for key, value in defaults.items() if key not in given]
        self.config.write_text("\n".join([f"listener {self.port} 127.0.0.1", *lines, settings, ""]))
        self.process = None

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([program("mosquitto"), "-c", self.config], stderr=log)
        wait_for_port(self.port, self.process)
        return self

    def stop(self):
        if self.process is not None:
            self.process.terminate()
            self.process.wait(20)
            self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
