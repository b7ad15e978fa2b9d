"""What a gateway's store and a receiver's have in common."""

from collections.abc import Iterator
from contextlib import contextmanager

import apsw

from waystation.store import database
from waystation.store.corrections import Corrections
from waystation.store.devices import Devices
from waystation.store.ledger import StoreLedger
from waystation.store.records import Records


class Store:
    is_receivers = False

    def __init__(self, connection: apsw.Connection) -> None:
        self.connection = connection
        self.id: str = connection.execute("SELECT id FROM store").get
        self._open_tables()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with database.transaction(self.connection):
                yield
        except BaseException:
            self._open_tables()  # their caches may hold rows that were rolled back
            raise

    def ledger(self) -> StoreLedger:
        return StoreLedger(self.connection, self.records)

    def _open_tables(self) -> None:
        self.devices = Devices(self.connection)
        self.records = Records(self.connection)
        self.corrections = Corrections(self.connection, self.records, self.is_receivers)
