"""A device on a pseudo-terminal, behind a stable name as in /dev/serial/by-id."""

import os
import tty
from pathlib import Path


class SerialDevice:
    def __init__(self, port):
        self.port = Path(port)
        self._ends = ()

    def plug_in(self):
        self._ends = os.openpty()
        tty.setraw(self._ends[1])
        self.port.symlink_to(os.ttyname(self._ends[1]))
        return self

    def unplug(self):
        self.port.unlink(missing_ok=True)
        for end in self._ends:
            os.close(end)
        self._ends = ()

    @property
    def descriptor(self):
        """The device's end, for reading what the gateway sends."""
        return self._ends[0]

    def write(self, data):
        with open(self._ends[0], "wb", closefd=False) as line:
            line.write(data if isinstance(data, bytes) else data.encode())

    def __enter__(self):
        return self.plug_in()

    def __exit__(self, *_):
        self.unplug()
