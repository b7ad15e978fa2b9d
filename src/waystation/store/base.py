"""What a gateway's store and a receiver's have in common."""

from collections.abc import Iterator
from contextlib import contextmanager

import apsw

from waystation.store import database, queries
from waystation.store.corrections import Corrections
from waystation.store.devices import Devices
from waystation.store.ledger import StoreLedger
from waystation.store.records import Records


class Store:
    is_receivers = False

    def __init__(self, connection: queries.Connection) -> None:
        self.connection = connection
        self.is_shared = not isinstance(connection, apsw.Connection)
        self.generation = 0  # when it rises, ids from before mean nothing
        self.edition = 0  # when it rises, what was read before may have changed
        self._shared_edition: str | None = None
        self._is_writing = False
        if isinstance(connection, apsw.Connection):
            self.reopen()
        else:
            self._notice(connection.version())

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """One within another is part of it."""
        if self._is_writing:
            yield
            return
        link, self._is_writing = self.connection, True
        try:
            if isinstance(link, apsw.Connection):
                with database.transaction(link):
                    yield
            else:
                with link.transaction() as version:
                    self._notice(version)
                    yield
        except BaseException:
            self._open_tables()  # their caches may hold rows that were rolled back
            raise
        finally:
            self._is_writing = False

    def refresh(self) -> None:
        """Catch up with the other writers of a shared store, as each transaction does."""
        if not isinstance(self.connection, apsw.Connection):
            self._notice(self.connection.version())

    @property
    def missing_through(self) -> int:
        """Up to this place, records may be missing that a salvage is yet to bring back."""
        return 0

    def ledger(self) -> StoreLedger:
        return StoreLedger(self.connection, self.records)

    def _notice(self, version: queries.Version) -> None:
        if version.generation != self.generation:
            self.reopen()
        elif version.edition != self._shared_edition:
            self._forget_edited()
        self.generation, self._shared_edition = version.generation, version.edition
        self.corrections.may_have_jobs = version.has_jobs

    def reopen(self) -> None:
        self.id: str = self.connection.execute("SELECT id FROM store").get
        if not isinstance(self.id, str) or not self.id or self.id.strip("0123456789abcdef"):
            raise database.unreadable("the store's id")
        self._open_tables()

    def _open_tables(self) -> None:
        self.records = Records(self.connection, self.is_receivers)
        self._forget_edited()

    def _forget_edited(self) -> None:
        self.edition += 1
        self.devices = Devices(self.connection)
        self.corrections = Corrections(self.connection, self.records, self.is_receivers)
