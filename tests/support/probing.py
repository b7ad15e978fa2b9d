"""Looking into a running daemon without the cost of starting a command."""

import re
from pathlib import Path

from waystation.cli.common import load_config
from waystation.store import opening
from waystation.views.records import listing


def reading(daemon):
    return opening.for_reading(load_config(daemon.config, links=False, profiles=False))


def count(daemon, rows="records"):
    with reading(daemon) as store:
        return store.connection.execute(f"SELECT count(*) FROM {rows}").get


def count_of(daemon, device):
    return count(daemon, f"records JOIN devices ON devices.id = device WHERE name = '{device}'")


def records(daemon, invalid_too=False):
    with reading(daemon) as store:
        return list(listing(store, None, invalid_too))


def peak_mib(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
