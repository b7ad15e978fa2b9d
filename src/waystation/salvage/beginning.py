"""The first step of a salvage: the small tables, which the intake needs before it can go on.

The new store keeps the old one's id and every row's, so upstreams, results and corrections carry
on as they were. What arrives meanwhile is numbered above all that the old store can have used.
"""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from waystation import identity
from waystation.clock import Clock, ClockSpan
from waystation.config.policies import Assignment
from waystation.model import Device
from waystation.packing import Shape
from waystation.retention.ageing import Mark
from waystation.salvage.tables import Tables
from waystation.store import inbox, losses, queries
from waystation.store.events import Origin, Remark
from waystation.store.gateway import GatewayStore
from waystation.store.outbox import all_progress
from waystation.store.progress import Progress
from waystation.store.removal import Standing
from waystation.store.salvaging import FORMS, Report, Salvage
from waystation.transport import Arrival

_DICTIONARIES: Final = {"shapes": Shape, "origins": Origin, "clocks": ClockSpan}
_OF_DEVICES: Final = (
    *("identities", "dirty", "horizons", "announcements"),
    *("curations", "assignments", "jobs", "lateness"),
)
_OTHERS: Final = (
    *("memory", "upstreams", "inbox", "resendable"),
    *("marks", "lanes", "notices", "watches"),
)
# For each table whose last column has a form of its own, what raises if it has not.
_FORMS: Final[dict[str, Callable[[Any], object]]] = {
    **{table: msgspec.json.Decoder(kind).decode for table, kind in _DICTIONARIES.items()},
    "assignments": msgspec.json.Decoder(list[Assignment]).decode,
    "upstreams": msgspec.msgpack.Decoder(Progress).decode,
    "inbox": inbox.decode_letter,
    **dict.fromkeys(("memory", "notices", "announcements"), msgspec.msgpack.decode),
}
_OWN_MEMORY: Final = FORMS | {"losses": losses.Losses, "retention": Standing}
_SPARE_IDS: Final = 10_000  # in case the newest rows are among the lost
_NEWEST: Final = 200  # rows, among which the highest id is


def begin(store: GatewayStore, tables: Tables, wreck: str, cause: str) -> None:
    """Into a new store."""
    with store.transaction():
        _copy_small_tables(store, tables)
        store.reopen()
        last_ids = {name: _highest(store, name, "id") for name in (*_DICTIONARIES, "devices")}
        has_own_id = _take_over_id(store, tables)
        place = _last_place(store, tables) + _SPARE_IDS
        event = _last_event(store, tables) + _SPARE_IDS
        report = Report(cause, damaged_tables=sorted(tables.damaged))
        salvage = Salvage(wreck, report, place, event, last_ids, has_own_id, frame_above=event)
        store.salvaging.save_pending([salvage, *store.salvaging.pending])
        # These two make new records and frames begin above the old ones.
        reading = store.removal.standing().clock.reading
        store.removal.add_mark(Mark(place, event + 1, reading), ())
        now = _leave_note(store, event + 1, f"the store was rebuilt, as {cause}")
        with losses.counting(store, now) as lost:
            lost.rebuilds += 1
    store.reopen()


def _copy_small_tables(store: GatewayStore, tables: Tables) -> None:
    connection = store.connection
    for table in (*_DICTIONARIES, "devices", *_OF_DEVICES, *_OTHERS):
        _insert(store, tables, table, tables.rows(table))
    for table in tables.damaged & _DICTIONARIES.keys():  # their unique index has it all again
        entries = tables.entries(f"sqlite_autoindex_{table}_1", str)
        _insert(store, tables, table, ([number, body] for body, number in entries))
    if "devices" in tables.damaged:
        _insert(store, tables, "devices", _devices_from_index(store, tables))
    if "identities" in tables.damaged:
        devices = sorted(store.devices.all(), key=identity.is_named, reverse=True)
        senders = ([sender, each.id] for each in devices for sender in _senders_of(each))
        _insert(store, tables, "identities", senders)
    for table in _OF_DEVICES:  # of a horizon, there is one for no device too
        known = "SELECT id FROM devices UNION ALL VALUES (0)"
        connection.execute(f"DELETE FROM {table} WHERE device > 0 AND device NOT IN ({known})")
    if "dirty" in tables.damaged:
        connection.execute("UPDATE lanes SET collected = 0")
    if "memory" in tables.damaged and store.memory("").get("retention") is None:
        connection.execute("DELETE FROM marks")  # their ages were by a clock that is lost
    for name, progress in all_progress(store).items():
        # A page that is kept would be read again before its records are back.
        body = msgspec.msgpack.encode(replace(progress, kept=[]))
        connection.execute("UPDATE upstreams SET body = ? WHERE name = ?", (body, name))


def _insert(store: GatewayStore, tables: Tables, table: str, rows: Iterable[list[Any]]) -> None:
    def is_sound(row: list[Any]) -> bool:
        try:
            _FORMS.get(table, bool)(row[-1])
            if table == "memory" and not row[0]:
                msgspec.msgpack.decode(row[-1], type=_OWN_MEMORY.get(row[1], object))
        except (ValueError, RecursionError):
            tables.damaged.add(table)
            return False
        return True

    sound = filter(is_sound, rows)
    while part := [*islice(sound, 1024)]:
        queries.in_bulk(store.connection, f"INSERT OR IGNORE INTO {table} VALUES {{rows}}", part)


def _devices_from_index(store: GatewayStore, tables: Tables) -> Iterable[list[Any]]:
    senders: dict[int, list[str]] = {}
    for sender, device in queries.all_rows(store.connection, "SELECT * FROM identities"):
        senders.setdefault(device, []).append(sender)
    for uid, number in tables.entries("devices_by_uid", str):
        own = [each.partition(":") for each in senders.get(number, ())]
        hardware = [each for each in own if each[0] in identity.HARDWARE]
        names = [each for each in own if each[0] == identity.NAME] + hardware
        yield [number, uid, names[0][2] if names else uid, " ".join(map("".join, hardware)), None]


def _senders_of(device: Device) -> list[str]:
    return [*device.hardware, *[identity.named(device.name)] * identity.is_named(device)]


def _take_over_id(store: GatewayStore, tables: Tables) -> bool:
    owner = store.salvaging.owner
    for found in (*(row[0] for row in tables.rows("store")), owner.store if owner else ""):
        if len(found) == len(store.id) and not found.strip("0123456789abcdef"):
            store.connection.execute("UPDATE store SET id = ?", (found,))
            return True
    return False


def _last_place(store: GatewayStore, tables: Tables) -> int:
    """Above every place that is remembered, or new records would pass for dealt with."""
    columns = ("marks", "place"), ("lanes", "collected"), ("jobs", "last"), ("watches", "place")
    return max(
        *(_highest(store, *each) for each in columns),
        *(_newest(row[0] for row in tables.rows(each)) for each in ("records", "expired")),
        _newest(place for place, _ in tables.entries("records_by_changed", int)),
        *(
            _newest(s.edges[-1:])
            for _, each in all_progress(store).items()
            for s in each.done.values()
        ),
    )


def _last_event(store: GatewayStore, tables: Tables) -> int:
    return max(
        _highest(store, "marks", "event"),
        _newest(row[0] for row in tables.rows("events")),
        _newest(row[11] for row in tables.rows("records")),
    )


def _newest(numbers: Iterable[int]) -> int:
    """A flipped bit must not have us number from the far future."""
    return max((each for each in islice(numbers, _NEWEST) if each < 2**36), default=0)


def _highest(store: GatewayStore, table: str, column: str) -> int:
    return _newest([store.connection.execute(f"SELECT max({column}) FROM {table}").get or 0])


def _leave_note(store: GatewayStore, number: int, note: str) -> int:
    """Returns the time. The clock is not consulted for trust, which is the gateway's to decide."""
    events, stamp = store.events, Clock(trust_system=False).stamp()
    span = events.clocks.where("body ->> 'boot_id' = ? ORDER BY id DESC", stamp.span.boot_id)
    stamp = stamp.moved_to(span) if span else stamp
    origin = events.origins.id_of(Origin("salvage", "file", None))
    clock = events.clocks.id_of(stamp.span)
    events.add(number, origin, clock, stamp.at, Arrival("file", None, b"", note=note))
    events.add_remark(number, Remark(note=note))
    events.flush()
    return stamp.at
