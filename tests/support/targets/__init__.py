"""The servers that upstreams deliver to, each behind the interface of the contract tests."""

import importlib
from typing import NamedTuple

KINDS = ["waystation", "mqtt", "thingsboard", "http", "influxdb", "protect"]


def server_of(kind):
    return importlib.import_module(f"{__name__}.{kind}").Server


class Reading(NamedTuple):
    device: str
    time: int
    ingested_at: int
    values: dict  # the reading's own, without what the upstream adds


class Target:
    """A server on a free loopback port, which runs from entering until leaving.

    Each module of this package is named after a type of upstream, and has a subclass `Server`.
    """

    port: int
    # Values that make it refuse a reading for good, once it has taken one of `{"n": 1}`.
    poison: dict | None = None
    can_refuse_old = False

    def __init__(self, folder, *, refuses_old=False):
        """`refuses_old` has it refuse readings that are over a week old."""
        self.folder = folder
        self.refuses_old = refuses_old

    def settings(self, port=None, *, authorised=True, name="hq"):
        """The [upstreams.NAME] table of gateway ridge-1, with its secrets put in `folder`.

        `port` is that of a relay in front of the server. Further keys may be appended to it.
        """
        raise NotImplementedError

    def readings(self):
        """A `Reading` for each that it holds, with repeats folded as its users would see them."""
        raise NotImplementedError

    def __enter__(self):
        raise NotImplementedError

    def __exit__(self, *_):
        raise NotImplementedError
