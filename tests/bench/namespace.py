"""A network namespace with only loopback: ThingsBoard's gateway calls home and runs pip."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

from tests.bench import BenchError

OUTER_NAMESPACE = "WAYSTATION_BENCH_OUTER_NAMESPACE"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def is_isolated():
    current = _current()
    is_new = os.environ.get(OUTER_NAMESPACE, current) != current
    # A namespace without routes reaches nothing; the first line of this file is its heading.
    return is_new and not Path("/proc/self/net/route").read_text().splitlines()[1:]


def isolate():
    """Run this command again in a new namespace. Returns only inside it."""
    if is_isolated():
        raise_loopback()
        return
    unshare = ["unshare", "-n" if os.geteuid() == 0 else "-rn"]
    try:
        subprocess.run([*unshare, "true"], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BenchError(
            f"the benchmark needs a network namespace, but `{' '.join(unshare)}` does not work; "
            "install util-linux, and allow unprivileged user namespaces or run as root"
        ) from error
    command = [*unshare, sys.executable, *sys.orig_argv[1:]]
    os.execvpe(command[0], command, os.environ | {OUTER_NAMESPACE: _current()})


def raise_loopback():
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def _current():
    return str(Path("/proc/self/ns/net").readlink())
