"""What the benchmark needs from a gateway and the server that it reports to."""

import sqlite3
from abc import ABC, abstractmethod


class Gateway(ABC):
    name: str
    stop_signal: int  # the one that makes it shut down cleanly
    may_repeat = False  # whether it promises only at-least-once delivery

    def __init__(self, folder):
        self.folder = folder
        self.data_folder = folder / "data"

    @abstractmethod
    def serve_upstream(self):
        """A context manager that runs the far side, and gives its port."""

    @abstractmethod
    def configure(self, broker_port, upstream_port, for_burst):
        """Write the gateway's settings."""

    @abstractmethod
    def start(self):
        """Return the gateway's `Process` without waiting for it."""

    @abstractmethod
    def is_ready(self, process):
        """Whether it would receive a message that was published now."""

    @abstractmethod
    def count_buffered(self):
        """The messages on its disk that wait for the upstream. May be costly."""

    @abstractmethod
    def count_arrived(self):
        """The distinct messages that the far side has. Cheap enough to ask every millisecond."""

    @abstractmethod
    def arrivals(self):
        """Each `Reading` that the far side has, in the order of arrival."""


def open_read_only(database):
    return sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)
