"""One device's newest valid readings before a time, at a bounded cost in any store.

Without `records_by_device`, the summaries say which blocks of ids hold which of its times.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, Final, NamedTuple, TypeAlias

import msgspec

from waystation.derive.rhythm import NEIGHBOURS
from waystation.model import INVALID, READING_TYPES, Delivery, Record, RecordType
from waystation.packing import Shape
from waystation.store import queries
from waystation.store.base import Store
from waystation.store.blocks import Block, Blocks
from waystation.store.records import TYPE_NUMBERS
from waystation.store.summaries import READINGS
from waystation.store.timeline import PERIODIC, TIME, TIMESTAMP, VALID
from waystation.times import EARLIEST, LATEST

MAX_SCANNED: Final = 800_000  # rows of any device, without the index
MAX_VISITED: Final = 60_000  # the device's own rows, with it
_LONGEST_NUMBER: Final = 32
_FIX: Final = ("lat", "lon", "accuracy")
_LARGEST: Final = 1e300  # beyond which a chart's arithmetic would overflow
_ORDER: Final = itemgetter(0, 1)

_Row: TypeAlias = list[Any]  # time, id, time of ingestion, shape, and the values asked for
_Select: TypeAlias = Callable[[str, str], list[_Row]]

_decode_rows = msgspec.json.Decoder(list[list[Any]]).decode


class Sample(NamedTuple):
    time: int
    ingested_at: int
    value: float | None  # if the reading has the metric, and as a number


class _Part(NamedTuple):
    latest: int
    earliest: int
    block: int
    shape: int


class Recent:
    """Spans are of the times after one, up to and including another.

    With a span's readings come a few earlier ones, by which to judge its first gaps, and the time
    up to which it is left out if a bound has cut it short.
    """

    def __init__(self, store: Store, device: int) -> None:
        self._store, self._device = store, device
        self._ours = f"device = {device} AND {VALID}"
        blocks = Blocks(store.connection, READINGS)
        self._block_size = blocks.smallest
        sql = "SELECT latest, earliest, number, shape FROM {parts}"
        rows = blocks.query(sql, f"device = {device} AND flags & {INVALID} = 0", smallest=True)
        self._parts = sorted(map(_Part._make, rows), reverse=True)
        shapes = {part.shape for part in self._parts}
        self._shapes: dict[int, Shape] = {n: store.records.shapes.get(n) for n in shapes}
        sql = "SELECT 1 FROM sqlite_schema WHERE name = 'records_by_device'"
        self._has_index = store.is_receivers or bool(store.connection.execute(sql).get)

    def last_time(self, types: Collection[RecordType]) -> int | None:
        return next((part.latest for part in self._parts_of(types)), None)

    def records(self, limit: int) -> list[Record]:
        """The newest first."""
        rows, _ = self._newest(READING_TYPES, (), EARLIEST, LATEST, limit)
        found = self._store.records.by_ids([row[1] for row in rows])
        return sorted(found, key=lambda record: (record.time, record.id), reverse=True)

    def samples(
        self, metric: str, after: int, through: int, limit: int
    ) -> tuple[list[Sample], int | None]:
        rows, cut_at = self._span(PERIODIC, [metric], after, through, limit)
        return [Sample(time, came, as_number(value)) for time, _, came, _, value in rows], cut_at

    def positions(self, after: int, through: int, limit: int) -> tuple[list[Record], int | None]:
        """They hold only what a track needs."""
        rows, cut_at = self._span(["position"], _FIX, after, through, limit)
        return [self._position(*row) for row in rows], cut_at

    def _position(self, time: int, _: int, came: int, shape: int, *values: Any) -> Record:
        about, fix = self._shapes[shape], dict(zip(_FIX, values, strict=True))
        delivery = Delivery(about.path, about.source, came)
        record = Record(self._device, "position", time, 0, time, "device", None, fix, [delivery])
        record.project, record.entity = about.project, about.entity
        return record

    def _span(
        self,
        types: Sequence[RecordType],
        names: Sequence[str],
        after: int,
        through: int,
        limit: int,
    ) -> tuple[list[_Row], int | None]:
        rows, cut_at = self._newest(types, names, after, through, limit)
        if cut_at is not None:
            rows, after = [row for row in rows if row[0] > cut_at], cut_at
        if rows:
            rows += self._newest(types, names, EARLIEST, after, NEIGHBOURS + 1, MAX_SCANNED // 8)[0]
        return rows[::-1], cut_at

    def _newest(
        self,
        types: Sequence[RecordType],
        names: Sequence[str],
        after: int,
        through: int,
        limit: int,
        scanned: int | None = None,
    ) -> tuple[list[_Row], int | None]:
        parts = [p for p in self._parts_of(types) if p.latest > after and p.earliest <= through]
        if not parts:
            return [], None
        after = max(after, min(part.earliest for part in parts) - 1)
        through = min(through, parts[0].latest)
        kinds = ",".join(str(TYPE_NUMBERS[each]) for each in types)
        select = partial(self._select, names, f"type + 0 IN ({kinds})", limit + 1)
        if self._has_index:
            rows, cut_at = self._by_index(select, after, through)
        else:
            most = (scanned or MAX_SCANNED) // self._block_size
            rows, cut_at = self._by_blocks(select, parts, after, through, limit, most)
        return rows[:limit], rows[limit][0] if len(rows) > limit else cut_at

    def _by_index(self, select: _Select, after: int, through: int) -> tuple[list[_Row], int | None]:
        spell = (TIMESTAMP if self._store.is_shared else "{}").format

        def source(start: int) -> str:
            return f"""records INDEXED BY records_by_device WHERE {self._ours}
                AND {spell(TIME)} > {spell(start)} AND {spell(TIME)} <= {spell(through)}"""

        sql = f"""SELECT {TIME} FROM {source(after)}
            ORDER BY {spell(TIME)} DESC LIMIT 1 OFFSET {MAX_VISITED}"""
        cut_at: int | None = self._store.connection.execute(sql).get
        return select(source(after if cut_at is None else cut_at), spell(TIME)), cut_at

    def _by_blocks(
        self, select: _Select, parts: list[_Part], after: int, through: int, limit: int, most: int
    ) -> tuple[list[_Row], int | None]:
        rows: list[_Row] = []
        scanned: set[int] = set()
        for part in (part for part in parts if part.block not in scanned):
            if len(rows) > limit and part.latest <= (after := rows[limit][0]):
                break
            if len(scanned) >= most:
                cut_at = min(part.latest, through)
                return [row for row in rows if row[0] > cut_at], cut_at
            scanned.add(part.block)
            first, last = Block(self._block_size, part.block).run
            source = f"""records NOT INDEXED WHERE id > {first} AND id <= {last} AND {self._ours}
                AND {TIME} > {after} AND {TIME} <= {through}"""
            rows = sorted(rows + select(source, TIME), key=_ORDER, reverse=True)[: limit + 1]
        return rows, None

    def _select(
        self, names: Sequence[str], condition: str, limit: int, source: str, order: str
    ) -> list[_Row]:
        """As one text, since a busy daemon makes this thread wait for the GIL at every row."""
        values = "".join(f" || ',' || {self._value(name)}" for name in names)
        sql = f"""SELECT string_agg('[' || at || ',' || id || ',' || came || ',' || shape
                {values} || ']', ',')
            FROM (SELECT {TIME} AS at, id, key_time + ingest_offset AS came, shape
                {", readings" if names else ""}
                FROM {source} AND {condition} ORDER BY {order} DESC LIMIT {limit}) AS chosen"""
        text = self._store.connection.execute(sql).get or ""
        return sorted(_decode_rows(f"[{text}]"), key=_ORDER, reverse=True)

    def _value(self, name: str) -> str:
        """An expression for its JSON, or null where that is too long for a number."""
        shapes = ((n, shape.names) for n, shape in self._shapes.items() if name in shape.names)
        if not (cases := " ".join(f"WHEN {n} THEN {names.index(name)}" for n, names in shapes)):
            return "'null'"
        readings = "CAST(readings AS json)" if self._store.is_shared else "readings"
        text = f"CAST({readings} -> (CASE shape {cases} END) AS TEXT)"
        return f"CASE WHEN length({text}) <= {_LONGEST_NUMBER} THEN {text} ELSE 'null' END"

    def _parts_of(self, types: Collection[RecordType]) -> list[_Part]:
        return [part for part in self._parts if self._shapes[part.shape].type in types]


def as_number(value: object) -> float | None:
    """True and false are 1 and 0."""
    return float(value) if isinstance(value, int | float) and abs(value) < _LARGEST else None


def devices_with_readings(store: Store) -> set[int]:
    rows = Blocks(store.connection, READINGS).query("SELECT DISTINCT device FROM {parts}")
    if not store.is_receivers:
        rows += queries.all_rows(store.connection, "SELECT DISTINCT device FROM last_values")
    return {device for (device,) in rows}
