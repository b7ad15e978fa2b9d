"""Reading a layout file."""

from functools import lru_cache
from pathlib import Path
from typing import Final

from msgspec import Struct

from waystation.config.files import ConfigFile
from waystation.config.table import Table
from waystation.firmware_profiles.binary_fields import ORDERS, IntegerField
from waystation.firmware_profiles.layout.message import Message, Slot, read_slot
from waystation.firmware_profiles.layout.selection import Selector

MAX_BYTES: Final = 1 << 20


class Layout(Struct):
    header: dict[str, Slot]  # where the id and the version are
    messages: list[tuple[Selector, Message]]


@lru_cache(maxsize=256)
def load(path: Path, content: bytes) -> Layout:
    """Devices share the result for as long as the file's `content` stays the same."""
    file, layout = ConfigFile(path), Layout({}, [])
    root, order, ranges = file.root, "big", {}
    with file.section():
        order = root.choice("order", ORDERS) or order
        for trait in ("id", "version"):
            table = root.table(trait)
            if trait in root:
                layout.header[trait] = read_slot(table, order)
                ranges[trait] = _range_of(layout.header[trait], table)
        if not root.table("messages").unread():
            raise root.missing("messages", "{ ... }, or the heading [messages.NAME]")
        root.finish()
    file.raise_faults()  # every message would repeat these
    for name, table in file.tables("messages"):
        with file.section(table):
            selector, message = Selector(table, ranges), Message(name, table, order)
            table.finish()
            if min(selector.wanted.get("length", [message.size])) < message.size:
                fault = f"is less than the {message.size} bytes that the fields need"
                raise table.fault("length", fault, "Correct it, or a field's at.")
            for earlier, other in layout.messages:
                if selector.overlaps(earlier):
                    fix = "Tell them apart by port, id, version, length or firmware."
                    fault = f"a frame could be either this or {other.name}"
                    raise root.table("messages").fault(name, fault, fix)
                message.compare(other)
                other.compare(message)
            layout.messages.append((selector, message))
    file.raise_faults()
    return layout


def _range_of(slot: Slot, table: Table) -> range:
    field = slot.field
    if not (isinstance(field, IntegerField) and field.is_numeric and field.scaling.is_identity):
        fix = "Use an integer type, without bit, names or scale."
        raise table.fault("type", "must make a whole number", fix)
    return range(field.low, field.high + 1)
