"""The keys of a `ble` source, and its keys in the devices' tables."""

import re
from typing import Any, Final

from msgspec import Struct

from waystation import identity
from waystation.config.table import Table
from waystation.firmware_profiles.opencollar.profile import OpenCollar
from waystation.profile import Profile
from waystation.times import DAY, HOUR, MINUTE, SECOND
from waystation.transport import DeviceInfo
from waystation.transports.ble import uuids
from waystation.transports.ble.adverts import Advert
from waystation.transports.framing import Framing, read_framing

_SHORT_UUID: Final = re.compile(r"(?:0x)?([0-9a-f]{4})")
_FULL_UUID: Final = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Rates(Struct, frozen=True):
    """In seconds."""

    sample_interval: float = 300.0
    change_interval: float = 60.0


class Gatt(Struct, frozen=True):
    read: tuple[str, ...]
    read_interval: float  # seconds
    notify: tuple[str, ...]  # Nordic UART's too, if it is used
    framing: Framing | None  # of Nordic UART, unless each notification is a frame


class Collar(Struct, frozen=True):
    pin: str | None
    interval: int  # milliseconds

    def __repr__(self) -> str:
        return "Collar()"


class Peer(Struct, frozen=True):
    """A configured device that BLE can recognise: by its address or, without one, its name."""

    name: str
    address: str | None  # as BlueZ spells it
    ble_name: str | None
    profile: Profile
    rates: Rates
    visit: Gatt | Collar | None = None  # why to connect to it

    @property
    def sender(self) -> str:
        return sender_at(self.address) if self.address else identity.named(self.name)

    def link_facts(self, advert: Advert) -> dict[str, Any]:
        facts = {"rssi": advert.rssi, "address": None if self.address else advert.address.lower()}
        return {name: value for name, value in facts.items() if value is not None}


def sender_at(address: str) -> str:
    return f"ble_address:{address.replace(':', '').lower()}"


def read_adapter(table: Table) -> str | None:
    text = table.text("adapter")
    if text is None or re.fullmatch(r"hci[0-9]+", text):
        return text
    if sender := identity.hardware_id("ble_address", text):
        return _address_of(sender)
    fix = 'Write its address as `bluetoothctl list` shows it, or a name such as "hci0".'
    raise table.fault("adapter", f"{text!r} is malformed", fix)


def read_rates(table: Table, defaults: Rates) -> Rates:
    sample = table.duration("sample_interval", SECOND, DAY)
    change = table.duration("change_interval", 0, DAY)
    return Rates(
        defaults.sample_interval if sample is None else sample / SECOND,
        defaults.change_interval if change is None else change / SECOND,
    )


def read_peer(device: DeviceInfo, default_profile: Profile, rates: Rates) -> Peer | None:
    table, sender = device.table, device.hardware.get("ble_address")
    profile = device.profile or default_profile
    if sender is None and device.ble_name is None:
        for key in ("ble_read", "ble_notify", "ble_uart", "pin_file", "download_interval"):
            if key in table:
                fix = "Add ble_address or ble_name."
                raise table.fault(key, "nothing says which BLE device this is", fix)
        return None
    gatt = _read_gatt(table, profile)
    collar = _read_collar(table) if isinstance(profile, OpenCollar) else None
    if gatt and collar:
        fault = "a collar takes one connection, which its log download needs"
        fix = "Remove ble_read, ble_notify and ble_uart, or set download_log = false."
        raise table.fault("download_log", fault, fix)
    address = sender and _address_of(sender)
    rates = read_rates(table, rates)
    visit = (gatt or collar) if device.policy.retired is None else None
    return Peer(device.name, address, device.ble_name, profile, rates, visit)


def _address_of(sender: str) -> str:
    return bytes.fromhex(sender.partition(":")[2]).hex(":").upper()


def _read_collar(table: Table) -> Collar | None:
    pin = table.secret("pin_file")
    if pin is not None and not re.fullmatch(r"[0-9]{4}", pin):
        fix = "Put the collar's PIN in it, and nothing else."
        raise table.fault("pin_file", "the file does not hold four digits", fix)
    interval = table.duration("download_interval", 0, 365 * DAY)
    if not table.flag("download_log", default=True):
        return None
    return Collar(pin, 12 * HOUR if interval is None else interval)


def _read_gatt(table: Table, profile: Profile) -> Gatt | None:
    read, notify = _read_uuids(table, "ble_read"), _read_uuids(table, "ble_notify")
    if set(read) & set(notify):
        fault = "BlueZ would deliver each value twice, as it is in ble_notify too"
        raise table.fault("ble_read", fault, "Keep each characteristic in one list.")
    interval = table.duration("ble_read_interval", SECOND) or 10 * MINUTE
    framing = None
    if table.flag("ble_uart"):
        notify += (uuids.UART_NOTIFY,)
        if "framing" in table:
            framing = read_framing(table, profile.framing, binary=profile.binary)
    return Gatt(read, interval / SECOND, notify, framing) if read or notify else None


def _read_uuids(table: Table, key: str) -> tuple[str, ...]:
    by_port: dict[int, str] = {}
    for text in table.array(key, str, '["2a6e", "2a19"]') or []:
        uuid = text.lower()
        if short := _SHORT_UUID.fullmatch(uuid):
            uuid = uuids.full(int(short[1], 16))
        if not _FULL_UUID.fullmatch(uuid):
            fix = 'Write four hex digits, such as "2a6e", or all 32 with their dashes.'
            raise table.fault(key, f"{text!r} is not a UUID", fix)
        if uuid == uuids.UART_NOTIFY:
            raise table.fault(key, f"{text!r} is Nordic UART", "Set ble_uart = true instead.")
        if by_port.setdefault(uuids.short(uuid), uuid) != uuid:
            fault = f"two UUIDs have the digits {uuid[4:8]}, by which profiles tell them apart"
            raise table.fault(key, fault, "Keep one of them.")
    return tuple(by_port.values())
