"""A D-Bus of our own, to stand in for the system's."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

_CONFIG = """<busconfig>
  <listen>unix:dir={sockets}</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
  </policy>
</busconfig>
"""


@contextmanager
def private_bus(folder):
    """Yields its address, for DBUS_SYSTEM_BUS_ADDRESS."""
    config = Path(folder) / "bus.conf"
    # A socket's path must be short, which the folder's may not be.
    with tempfile.TemporaryDirectory(prefix="bus") as sockets:
        config.write_text(_CONFIG.format(sockets=sockets))
        command = ["dbus-daemon", f"--config-file={config}", "--nofork", "--print-address"]
        log = config.with_suffix(".log")
        with (
            log.open("w") as errors,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as daemon,
        ):
            try:
                address = daemon.stdout.readline().strip()
                assert address, f"dbus-daemon did not start: {log.read_text()}"
                yield address
            finally:
                daemon.kill()
