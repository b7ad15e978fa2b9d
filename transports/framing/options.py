"""The `framing` key and its options."""

from collections.abc import Callable
from functools import partial
from typing import Final, TypeAlias

from msgspec.structs import replace

from waystation.config.table import Table
from waystation.transport import MAX_PAYLOAD
from waystation.transports.framing.crc import CRCS, NO_CRC, ByteOrder, Crc
from waystation.transports.framing.framer import Framer
from waystation.transports.framing.length import Header, LengthFramer
from waystation.transports.framing.lines import SPELLINGS, LineFramer
from waystation.transports.framing.nmea import NmeaFramer
from waystation.transports.framing.stuffing import CobsFramer, SlipFramer

# Makes a fresh framer for each stream.
Framing: TypeAlias = Callable[[], Framer]

_BINARY_KEYS: Final = ("crc", "crc_order", "max_frame")
_LENGTH_KEYS: Final = ("sync", "length_bytes", "length_order", "length_extra", "crc_from")
_KEYS: Final[dict[str, tuple[str, ...]]] = {
    "line": ("spelling",),
    "nmea": (),
    "slip": _BINARY_KEYS,
    "cobs": _BINARY_KEYS,
    "length": _BINARY_KEYS + _LENGTH_KEYS,
}
_ORDERS: Final[dict[str | None, ByteOrder]] = {"big": "big", "little": "little"}
_MAX_FRAME: Final = 4096


def read_framing(table: Table, default: str, *, binary: bool, live: bool = True) -> Framing:
    """`default` and `binary` are usually the profile's. A file is not `live`.

    A default that only files have, such as csv, stands for `line`.
    """
    name = table.choice("framing", _KEYS) or (default if default in _KEYS else "line")
    for key in _KEYS["length"] + _KEYS["line"]:
        if key in table and key not in _KEYS[name]:
            fitting = " or ".join(f'"{each}"' for each in _KEYS if key in _KEYS[each])
            fix = f"Remove it, or set framing = {fitting}."
            raise table.fault(key, f"means nothing to the {name} framing", fix)
    if name == "line":
        spelling = table.choice("spelling", SPELLINGS)
        if spelling and not binary:
            raise table.fault("spelling", "means nothing to a text profile", "Remove it.")
        return partial(LineFramer, (spelling or "hex") if binary else None, live)
    if name == "nmea":
        return partial(NmeaFramer, live)
    crc, max_frame = _read_crc(table), table.integer("max_frame", 1, MAX_PAYLOAD) or _MAX_FRAME
    if name == "length":
        return partial(LengthFramer, _read_header(table), crc, max_frame)
    return partial(SlipFramer if name == "slip" else CobsFramer, crc, max_frame)


def read_hex(table: Table, key: str) -> bytes:
    try:
        return bytes.fromhex(table.text(key) or "")
    except ValueError:
        fix = 'Write two digits for each byte, such as "aa55".'
        raise table.fault(key, "is not hex", fix) from None


def _read_order(table: Table, key: str, default: ByteOrder) -> ByteOrder:
    return _ORDERS.get(table.choice(key, ("big", "little")), default)


def _read_crc(table: Table) -> Crc:
    name = table.choice("crc", CRCS)
    if name is not None:
        return replace(CRCS[name], order=_read_order(table, "crc_order", CRCS[name].order))
    for key in ("crc_order", "crc_from"):
        if key in table:
            raise table.fault(key, "needs a CRC", 'Name one, such as: crc = "crc16-modbus"')
    return NO_CRC


def _read_header(table: Table) -> Header:
    sync, width = read_hex(table, "sync"), table.integer("length_bytes", 1, 4) or 1
    starts = {"sync": 0, "length": len(sync), "payload": len(sync) + width}
    return Header(
        sync,
        width,
        _read_order(table, "length_order", "big"),
        table.integer("length_extra", 0, 64) or 0,
        starts[table.choice("crc_from", starts) or "length"],
    )
