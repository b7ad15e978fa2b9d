"""Which device wrote a file. Where that is in doubt, none did."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Final

from waystation.transport import DeviceInfo
from waystation.transports.logfile.scanning import Place

# As the OpenCollar app saves it. A browser may add a number after the time.
_RAW_LOG: Final = re.compile(r"raw_logs-[^-]+-(.+)_\d{4}-\d\d-\d\d_\d{6}\b", re.IGNORECASE)
_NOT_IN_FILE_NAMES: Final = re.compile(r"[^A-Za-z0-9_-]")
_UNKNOWN_COLLAR: Final = "device"


class Owners:
    def __init__(self, devices: Mapping[str, DeviceInfo], only: DeviceInfo | None) -> None:
        self.only = only
        self._devices = devices
        self._by_folder: dict[str, set[str]] = defaultdict(set)
        self._by_ble_name: dict[str, set[str]] = defaultdict(set)
        for name, device in devices.items():
            self._by_folder[_folded(name)].add(name)
            for ble_name in _ble_names(device):
                self._by_ble_name[_folded(ble_name)].add(name)
        self._by_ble_name.pop(_UNKNOWN_COLLAR, None)

    def of(self, place: Place) -> DeviceInfo | None:
        if self.only is not None:
            return self.only
        *folders, file_name = place
        names: set[str] = set()
        for folder in folders:
            exact = folder in self._devices
            names.update([folder] if exact else self._by_folder.get(_folded(folder), ()))
        if not names and (match := _RAW_LOG.match(file_name)):
            names.update(self._by_ble_name.get(_folded(match[1]), ()))
        return self._devices[names.pop()] if len(names) == 1 else None


def _ble_names(device: DeviceInfo) -> Iterator[str]:
    if device.ble_name:
        yield _NOT_IN_FILE_NAMES.sub("", device.ble_name)
        yield _NOT_IN_FILE_NAMES.sub("_", device.ble_name)
    if address := device.hardware.get("ble_address"):
        yield f"SP{address[-6:]}"


def _folded(name: str) -> str:
    """A stick's file system may change a name's letter case, and how its accents are stored."""
    return unicodedata.normalize("NFC", name).casefold()
