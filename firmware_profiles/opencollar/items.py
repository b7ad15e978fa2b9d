"""The lists of settings (port 3) and of current values (port 30).

An item is `id len value` up to firmware 7.3 and `family id len value` after it. Nothing marks the
layout, and the wrong one would show a key as the value of a harmless setting. So a list is shown
only when exactly one layout fits all of it.
"""

from collections.abc import Callable, Container, Mapping
from struct import unpack
from typing import Final, NamedTuple, TypeAlias

from waystation.firmware_profiles.opencollar.frame import FrameReader, MalformedError
from waystation.model import Values
from waystation.times import SECOND

# `(id,)` or `(family, id)`
Address: TypeAlias = tuple[int, ...]
Items: TypeAlias = list[tuple[Address, bytes]]


class Meaning(NamedTuple):
    name: str
    size: int
    read: Callable[[bytes], object] | None  # None for a secret


def _unsigned(raw: bytes) -> int:
    return int.from_bytes(raw, "little")


def _time(raw: bytes) -> int:
    return _unsigned(raw) * SECOND


def _thousandths(raw: bytes) -> float:
    return int.from_bytes(raw, "little", signed=True) / 1000


def _degrees(raw: bytes) -> float:
    return int.from_bytes(raw, "little", signed=True) / 10_000_000


def _decimal(raw: bytes) -> float:
    whole, fraction = unpack("<hh", raw)
    size: float = abs(whole) + abs(fraction) / 10_000
    return -size if whole < 0 or fraction < 0 else size


def _name(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace")


def _by_address(*rows: tuple[int | None, Address, Meaning]) -> Mapping[Address, Meaning]:
    old = {(number,): meaning for number, _, meaning in rows if number is not None}
    return old | {address: meaning for _, address, meaning in rows}


_SETTINGS: Final = _by_address(
    (0x03, (2, 0x01), Meaning("status_interval", 4, _unsigned)),
    (0x21, (2, 0x06), Meaning("name", 8, _name)),
    (0x2A, (2, 0x07), Meaning("pin", 4, None)),
    (0x0C, (3, 0x00), Meaning("lorawan_ports", 4, _unsigned)),
    (0x0D, (3, 0x01), Meaning("logged_ports", 4, _unsigned)),
    (0x39, (3, 0x02), Meaning("iridium_ports", 4, _unsigned)),
    (0x10, (5, 0x04), Meaning("app_key", 16, None)),
    (0x11, (5, 0x05), Meaning("dev_eui", 8, bytes.hex)),
    (0x44, (5, 0x0E), Meaning("lp0_app_key", 16, None)),
    (0x45, (5, 0x0F), Meaning("lp0_network_key", 16, None)),
    (None, (5, 0x27), Meaning("lp0_master_key", 16, None)),
)
_VALUE_FAMILY: Final = 0xA0
_VALUES: Final = _by_address(
    (0xD1, (_VALUE_FAMILY, 0x01), Meaning("last_lon", 4, _degrees)),
    (0xD2, (_VALUE_FAMILY, 0x02), Meaning("last_lat", 4, _degrees)),
    (0xD3, (_VALUE_FAMILY, 0x03), Meaning("last_alt", 4, _thousandths)),
    (0xD4, (_VALUE_FAMILY, 0x04), Meaning("acceleration_x", 4, _decimal)),
    (0xD5, (_VALUE_FAMILY, 0x05), Meaning("acceleration_y", 4, _decimal)),
    (0xD6, (_VALUE_FAMILY, 0x06), Meaning("acceleration_z", 4, _decimal)),
    (0xD7, (_VALUE_FAMILY, 0x07), Meaning("battery", 4, _thousandths)),
    (0xDA, (_VALUE_FAMILY, 0x0A), Meaning("temperature", 4, _decimal)),
    (0xE8, (_VALUE_FAMILY, 0x0E), Meaning("log_records", 4, _unsigned)),
    (0xE9, (_VALUE_FAMILY, 0x0F), Meaning("last_fix_time", 4, _time)),
    (0xED, (_VALUE_FAMILY, 0x13), Meaning("factory_name", 8, _name)),
)

# The lowest old ids look like families, and only their sizes tell them apart.
_OLD_SETTING_SIZES: Final = dict(enumerate((1, 4, 4, 4, 4, 4, 4, 4, 1, 1, 4, 1, 4, 4, 1, 1)))
# The start of a new AppKey item. Cut short, it also reads as the old setting 5.
_APP_KEY_HEAD: Final = bytes((5, 0x04, 16))
_KEY_BYTES: Final = 16


def settings(frame: FrameReader, port: int, payload: bytes) -> None:
    frame.decoded.secret = True
    old = None if payload.startswith(_APP_KEY_HEAD) else _split_old(payload, _OLD_SETTING_SIZES)
    _add(frame, port, _SETTINGS, old, _split_new(payload, _OLD_SETTING_SIZES))


def current_values(frame: FrameReader, port: int, payload: bytes) -> None:
    old = None if payload[0] == _VALUE_FAMILY else _split_old(payload, {})
    _add(frame, port, _VALUES, old, _split_new(payload, (_VALUE_FAMILY,)))


def _split_old(payload: bytes, sizes: Mapping[int, int]) -> Items | None:
    items = _split(payload, 1)
    if items and all(sizes.get(address[0], len(raw)) == len(raw) for address, raw in items):
        return items
    return None


def _split_new(payload: bytes, families: Container[int]) -> Items | None:
    items = _split(payload, 2)
    return items if items and all(address[0] in families for address, _ in items) else None


def _split(payload: bytes, address_bytes: int) -> Items | None:
    items = []
    start = 0
    while (length_at := start + address_bytes) < len(payload) and payload[length_at]:
        end = length_at + 1 + payload[length_at]
        items.append((tuple(payload[start:length_at]), payload[length_at + 1 : end]))
        start = end
    return items if start == len(payload) else None


def _add(
    frame: FrameReader,
    port: int,
    known: Mapping[Address, Meaning],
    old: Items | None,
    new: Items | None,
) -> None:
    if old and new:
        frame.decoded.notes.append(f"port {port}: the list fits two layouts, so it is not shown")
    elif items := old or new:
        shown = [_describe(address, raw, known.get(address)) for address, raw in items]
        frame.decoded.facts.append({"port": port, "items": shown})
    else:
        raise MalformedError("the list is cut short, or in an unknown layout")


def _describe(address: Address, raw: bytes, meaning: Meaning | None) -> Values:
    item: Values = {"family": address[0]} if len(address) == 2 else {}
    item["id"] = address[-1]
    if meaning:
        item["name"] = meaning.name
    # Anything as long as a key may be one that newer firmware added.
    if len(raw) >= _KEY_BYTES or (meaning and not meaning.read):
        item["withheld"] = True
    else:
        item["hex"] = raw.hex()
        if meaning and meaning.read and len(raw) == meaning.size:
            item["value"] = meaning.read(raw)
    return item
