"""How far a command has followed a store that another process writes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

from waystation.config import gateway
from waystation.config.files import ConfigFile
from waystation.errors import UserError
from waystation.store import opening
from waystation.store.events import Event
from waystation.store.gateway import GatewayStore
from waystation.watching.reading import Reader, as_event

MAX_EARLIER_FRAMES: Final = 200_000  # how far a first look goes back


class Place:
    def __init__(self, config: gateway.GatewayConfig) -> None:
        self.reader = Reader(config)
        self.event = 0
        self._letters: dict[str, int] = {}  # by source
        self._edition = self._edition_of_config()

    @contextmanager
    def look(self) -> Iterator[GatewayStore]:
        """One moment of the store. It is closed in between, so it holds back no checkpoint."""
        if (edition := self._edition_of_config()) != self._edition:
            self._edition = edition
            with suppress(UserError):  # the gateway does not take it up either
                self.reader = Reader(gateway.load(ConfigFile(self.reader.config.path), links=True))
        with opening.for_reading(self.reader.config) as store, store.connection:
            yield store

    def take_letters(self, store: GatewayStore) -> list[Event]:
        """Those that have entered the inbox since the last call."""
        letters = []
        for source in self.reader.config.sources:
            letters += store.inbox.after(source, self._letters.get(source, 0))
            self._letters[source] = store.inbox.last_number(source)
        return [*map(as_event, letters)]

    def _edition_of_config(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = self.reader.config.path.stat()
            return status.st_ino, status.st_mtime_ns
        return None
