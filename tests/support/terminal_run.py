"""The installed command, with a terminal for its output."""

import os
import pty
import subprocess
import termios
from contextlib import suppress

from tests.support.processes import COMMAND


def on_terminal(*arguments, columns=100, **options):
    """What it printed, after it has ended well."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, columns))
    command = [COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, **options) as process:
        os.close(theirs)
        output = b""
        with suppress(OSError), os.fdopen(ours, "rb", 0) as terminal:
            while chunk := terminal.read(65536):
                output += chunk
    assert process.returncode == 0, output
    return output.decode().replace("\r\n", "\n")
