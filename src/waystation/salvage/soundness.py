"""Whether a row of a damaged store still makes sense beside what has been saved of the rest."""

from typing import Any

import apsw
import msgspec

from waystation.model import Record
from waystation.store.expired import ghost_of
from waystation.store.gateway import GatewayStore
from waystation.store.salvaging import Salvage
from waystation.wire.batches import would_be_taken


class Soundness:
    def __init__(self, store: GatewayStore, salvage: Salvage) -> None:
        self._store, self._salvage = store, salvage

    def record(self, row: list[Any]) -> Record | None:
        try:
            if row[0] <= self._salvage.last_place and self._is_old(devices=row[4], shapes=row[12]):
                record = self._store.records.from_row(row)
                if (record.device or record.type == "check") and would_be_taken(record):
                    return record
        except (apsw.CorruptError, LookupError):
            pass
        return None

    def holds_for(self, table: str, row: list[Any]) -> bool:
        try:
            return bool(self._read(table, row))
        except (apsw.CorruptError, ValueError, LookupError, RecursionError):
            return False

    def _read(self, table: str, row: list[Any]) -> object:
        store, salvage = self._store, self._salvage
        match table:
            case "events" if row[0] <= salvage.last_event:
                is_old = self._is_old(origins=row[1], clocks=row[2])
                return is_old and store.events.from_row([*row, None, None, 0])
            case "remarks":
                return row[0] <= salvage.last_event
            case "expired" if row[0] <= salvage.last_place:
                is_old = self._is_old(devices=row[2], shapes=row[5])
                return is_old and store.records.shapes.get(row[5]) and ghost_of(row)
            case "checkpoints":
                return self._is_old(devices=row[0]) and [msgspec.msgpack.decode(row[5])]
            case "last_values":
                return self.record(row)
        return table in ("set_aside", "spared")

    def _is_old(self, **numbers: int) -> bool:
        """Whether they mean what they did. A test record has no device."""
        if any(number > self._salvage.last_ids[table] for table, number in numbers.items()):
            return False
        return not numbers.get("devices") or bool(self._store.devices.get(numbers["devices"]))
