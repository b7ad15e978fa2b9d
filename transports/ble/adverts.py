"""Tells what a device just sent from what BlueZ merely remembers of it."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, Final

from msgspec import Struct

from waystation.profile import BLE_SERVICE_DATA
from waystation.transports.ble import uuids

MAX_REMEMBERED: Final = 4096
_KINDS: Final = ("ManufacturerData", "ServiceData")
_NOTHING: Final[Mapping[Any, bytes]] = {}


class Advert(Struct, gc=False):
    address: str  # as BlueZ spells it
    name: str | None
    rssi: int | None
    data: dict[int, bytes]  # by port; only what came over the air just now
    handle: Any = None  # what a connection to the device needs


class _Cached(Struct, gc=False):
    kinds: list[Mapping[Any, bytes]]
    is_connected: bool = False
    predates_scan: bool = False


class Freshness:
    """bleak calls back on a change to any property, with all the data that BlueZ has cached.

    It keeps a property's dictionary until BlueZ signals that property again, so a dictionary
    that is the same object as last time did not come over the air.
    """

    def __init__(self) -> None:
        self._cache: OrderedDict[str, _Cached] = OrderedDict()

    def note_cached(self, properties: Mapping[str, Any]) -> None:
        """What BlueZ held before the scan began is of unknown age, and may be stored already."""
        self._swap(properties, predates_scan=True)

    def fresh_data(self, properties: Mapping[str, Any]) -> dict[int, bytes] | None:
        """None if a connection, and no packet, may have caused the callback."""
        before, now = self._swap(properties, predates_scan=False)
        fresh = {}
        for old, new in zip(before.kinds, now.kinds, strict=True):
            if new is old:
                continue
            # One packet's data is merged with that of others. A change shows which one this was.
            changed = {key: value for key, value in new.items() if old.get(key) != value}
            for key, value in (changed if changed or before.predates_scan else new).items():
                port = key if isinstance(key, int) else BLE_SERVICE_DATA + uuids.short(key)
                fresh[port] = bytes(value)
        return fresh if fresh or not (before.is_connected or now.is_connected) else None

    def _swap(self, properties: Mapping[str, Any], predates_scan: bool) -> tuple[_Cached, _Cached]:
        address = properties["Address"]
        before = self._cache.pop(address, None) or _Cached([_NOTHING, _NOTHING])
        kinds = [properties.get(kind, _NOTHING) for kind in _KINDS]
        now = _Cached(kinds, properties.get("Connected", False), predates_scan)
        self._cache[address] = now
        if len(self._cache) > MAX_REMEMBERED:
            self._cache.popitem(last=False)
        return before, now
