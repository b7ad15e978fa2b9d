"""How senders, devices and records are named."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Final

from waystation.model import RECORD_TYPES, Device, Record, RecordType, digest

# A sender is "KIND:VALUE". This kind is a name, which only means something within one site.
NAME: Final = "name"
# The kinds that mean one device anywhere: how each is spelt, and an example.
HARDWARE: Final = {
    "dev_eui": (re.compile(r"[0-9a-f]{16}"), "0011223344556677"),
    "imei": (re.compile(r"[0-9]{15}"), "300000000000001"),
    "ble_address": (re.compile(r"[0-9a-f]{12}"), "d4:e2:33:0a:1b:2c"),
}

_TYPE_BY_LETTER = {name[0]: name for name in RECORD_TYPES}
_KEY = re.compile(r"([0-9a-f]{10})-([mpselagtir])(-?[0-9]{1,15})(?:-([0-9a-f]{1,15}))?")


def named(name: str) -> str:
    return f"{NAME}:{name}"


def hardware_id(kind: str, text: str) -> str | None:
    """The sender for a hardware id as people and servers write it, or None if it is not one."""
    digits = re.sub(r"[\s:.-]", "", text.lower())
    return f"{kind}:{digits}" if HARDWARE[kind][0].fullmatch(digits) else None


def is_named(device: Device) -> bool:
    """An adopted sender goes by its hardware id until someone names it."""
    return not any(each.endswith(f":{device.name}") for each in device.hardware)


class Selection:
    """Devices by name or by hardware id. In either, * stands for any text."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.patterns = tuple(patterns)
        spelt = [_spelt_as_sender(each) for each in patterns]
        self._exact = {each for each in spelt if "*" not in each}
        self._wild = [re.sub(r"([?[])", r"[\1]", each) for each in spelt if "*" in each]

    def __contains__(self, device: Device) -> bool:
        return any(
            name in self._exact or any(fnmatchcase(name, each) for each in self._wild)
            for name in (device.name, *device.hardware)
        )


def _spelt_as_sender(pattern: str) -> str:
    kind, _, digits = pattern.partition(":")
    return (kind in HARDWARE and hardware_id(kind, digits)) or pattern


def default_uid(site: str, name: str, hardware: Sequence[str]) -> str:
    """A new device's uid. Stores that know a device alike give its records the same keys."""
    return f"{digest(*(hardware[:1] or (site, name))):012x}"[-10:]


def format_key(uid: str, record: Record) -> str:
    key = f"{uid}-{record.type[0]}{record.key_time}"
    return f"{key}-{record.fingerprint:x}" if record.fingerprint else key


def parse_key(text: str) -> tuple[int, str, RecordType, int] | None:
    """The key's time, device uid, record type and fingerprint."""
    if not (match := _KEY.fullmatch(text.strip().lower())):
        return None
    uid, letter, time, fingerprint = match.groups()
    return int(time), uid, _TYPE_BY_LETTER[letter], int(fingerprint or "0", 16)
