"""Questions about all of a device's records. The answers depend on the data, never on its order."""

from collections.abc import Iterable
from typing import Any, Final

from msgspec import Struct

from waystation.model import CLOCK_AHEAD, INVALID, RETRACTED, UNSYNCED_CLOCK, Record
from waystation.packing import Shape
from waystation.store import queries
from waystation.store.base import Store
from waystation.store.block_schema import BLOCK
from waystation.store.blocks import ALL_IDS, Block, Blocks, Recipe
from waystation.store.records import LIVENESS
from waystation.times import EARLIEST, HOUR

# Spelt as in `records_by_time`. A record with no readable time stands at its key's.
TIME: Final = "(key_time + coalesce(time_offset, 0))"
_LEAD: Final = "(time_offset - ingest_offset)"
_READINGS: Final = f"WHERE flags & {RETRACTED} = 0 AND type + 0 < {LIVENESS}"

READINGS: Final = Recipe(
    "reading_summaries",
    f"records NOT INDEXED {_READINGS}",
    "id",
    "records",
    {
        "device": "device",
        "shape": "shape",
        "flags": "flags",
        "magnitude": f"""CASE flags & {CLOCK_AHEAD} WHEN 0 THEN 0
            ELSE coalesce(length(CAST({_LEAD} / {HOUR} AS TEXT)), 0) END""",
        "is_moved": "CASE WHEN time_offset != 0 THEN 1 ELSE 0 END",
    },
    {
        "count": ("sum", "1"),
        "earliest": ("min", TIME),
        "latest": ("max", TIME),
        "shortest_lead": ("min", _LEAD),
        "longest_lead": ("max", _LEAD),
        "last_ingested_at": ("max", "key_time + ingest_offset"),
        "last_id": ("max", "id"),
        # In the smallest blocks, these tell the first and the last id of the latest time.
        "newest_first": ("max", f"{TIME} * {BLOCK} + {BLOCK - 1} - id % {BLOCK}"),
        "newest_last": ("max", f"{TIME} * {BLOCK} + id % {BLOCK}"),
    },
)
CHANGES: Final = Recipe(
    "liveness_summaries",
    f"records NOT INDEXED WHERE flags & {RETRACTED} = 0 AND type + 0 = {LIVENESS}",
    "id",
    "records",
    {"device": "device", "shape": "shape"},
    {
        "last_id": ("max", "id"),
        # Sorts as the time and then as the id.
        "newest": ("max", f"CAST({TIME} + {10**15 - EARLIEST} AS TEXT) || ({2**62} + id)"),
    },
)
_SUMMARIES: Final = """SELECT device, shape, flags, sum(count), min(earliest), max(latest),
        min(shortest_lead), max(longest_lead), max(last_ingested_at), max(last_id)
    FROM {parts} GROUP BY device, shape, flags, magnitude
    ORDER BY device, shape, flags, magnitude"""


class Summary(Struct, gc=False):
    """Of the records that share a device, a shape and their flags.

    Those that are ahead also share their lead's order of magnitude, which sets a glitch apart.
    """

    device: int
    shape: Shape
    flags: int
    count: int
    earliest: int | None
    latest: int | None
    shortest_lead: int | None  # of a time over its ingestion
    longest_lead: int | None
    last_ingested_at: int
    last_id: int


def precedence(record: Record) -> tuple[int, int]:
    """Of equal device times the first stands. Equal receive times still came in order."""
    return record.time or 0, record.id if record.device_time is None else -record.id


def summarise(store: Store) -> list[Summary]:
    return _summaries(store, Blocks(store.connection, READINGS).query(_SUMMARIES))


def summarise_last_values(store: Store) -> list[Summary]:
    """Of a gateway's expired records that are still part of a state. No block of them is filled."""
    recipe = READINGS._replace(source=f"last_values {_READINGS}")
    return _summaries(store, Blocks(store.connection, recipe).scan(_SUMMARIES, ALL_IDS))


def has_any_of(store: Store, device: int) -> bool:
    """Readings or changes of liveness."""
    return any(
        Blocks(store.connection, recipe).query("SELECT 1 FROM {parts} LIMIT 1", f"device={device}")
        for recipe in (READINGS, CHANGES)
    )


def span_with_lead(store: Store, device: int, lead: int, within: int) -> tuple[int, int] | None:
    """The times of a device's valid records that were about this far ahead on arrival."""
    blocks, ours = Blocks(store.connection, READINGS), _valid_of(device)
    least, most = lead - within, lead + within
    sql = f"""SELECT min(earliest), max(latest), number FROM {{parts}}
        WHERE is_moved = 0 AND longest_lead > {least} AND shortest_lead < {most} GROUP BY number"""
    candidates = blocks.query(sql, ours, smallest=True)
    wanted = f"{ours} AND time_offset = 0 AND {_LEAD} > {least} AND {_LEAD} < {most}"
    spans: dict[int, list[Any]] = {}

    def least_of(column: int, sign: int) -> int | None:
        """Only blocks that could better what is found are scanned."""
        found: list[int] = []
        for bound, number in sorted((sign * row[column], row[2]) for row in candidates):
            if found and min(found) <= bound:
                break
            if number not in spans:
                spans[number] = blocks.scan(sql, Block(blocks.smallest, number), wanted)
            found += [sign * row[column] for row in spans[number]]
        return sign * min(found) if found else None

    first, last = least_of(0, 1), least_of(1, -1)
    return None if first is None or last is None else (first, last)


def newest_of_each_shape(store: Store, device: int, doubtful_after: int) -> list[Record]:
    """Among these valid records is the newest value of every field, with its equal-time rivals."""
    blocks, ours = Blocks(store.connection, READINGS), _valid_of(device)
    sql = f"""SELECT number, shape, flags & {UNSYNCED_CLOCK} != 0 AND latest > {doubtful_after},
        earliest, latest, newest_first, newest_last FROM {{parts}}"""
    rows = blocks.query(sql, ours, smallest=True)
    # Where times beyond belief hide others, only the records themselves can tell.
    for number in {row[0] for row in rows if row[2] and row[3] <= doubtful_after}:
        rows += blocks.scan(
            sql, Block(blocks.smallest, number), f"{ours} AND {TIME} <= {doubtful_after}"
        )
    firsts: dict[tuple[int, bool], tuple[int, int]] = {}
    lasts = firsts.copy()
    for number, shape, is_doubtful, _, latest, first, last in rows:
        base, kind = Block(blocks.smallest, number).run[1] // BLOCK * BLOCK, (shape, is_doubtful)
        for best, order in (
            (firsts, first % BLOCK + 1 - BLOCK - base),
            (lasts, base + last % BLOCK),
        ):
            best[kind] = max(best.get(kind, (latest, order)), (latest, order))
    return _records(store, {abs(order) for _, order in (*firsts.values(), *lasts.values())})


def liveness_changes(store: Store, device: int | None = None) -> list[Record]:
    """One device's, oldest first. Without a device, each gateway's latest for every device."""
    if device is not None:
        sql = f"""SELECT id FROM records INDEXED BY liveness
            WHERE type = {LIVENESS} AND flags & {RETRACTED} = 0 AND device = {device}"""
        changes = _records(store, (n for (n,) in queries.all_rows(store.connection, sql)))
        return sorted(changes, key=lambda each: EARLIEST if each.time is None else each.time)
    # A gateway's own come in order, even across a boot whose clock was never right.
    order = "newest" if store.is_receivers else "last_id"
    sql = f"SELECT max({order}) FROM {{parts}} GROUP BY device, shape"
    rows = Blocks(store.connection, CHANGES).query(sql)
    return _records(store, (int(n[16:]) - 2**62 if store.is_receivers else n for (n,) in rows))


def _valid_of(device: int) -> str:
    return f"device = {device} AND flags & {INVALID} = 0"


def _summaries(store: Store, rows: list[Any]) -> list[Summary]:
    shapes = store.records.shapes.get_many(row[1] for row in rows)
    return [Summary(device, shapes[shape], *rest) for device, shape, *rest in rows]


def _records(store: Store, numbers: Iterable[int]) -> list[Record]:
    return sorted(store.records.by_ids(list(numbers)), key=lambda record: record.id)
