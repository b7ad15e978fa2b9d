"""Summaries of a large table, kept for blocks of its ids, so that nobody has to scan all of it.

A full block is summarised in the background, and a few blocks together make a larger one. When a
row changes, a trigger strikes off the blocks that hold it. A reader takes the largest blocks that
are left, and scans the rest by the same SQL, so its answer is exact however far filling has come.

A stretch of ids with no rows, as retention or a salvage leaves, is filled as one large block. A
larger block that would not halve the rows of its parts is hollow: its parts stand for it.
"""

from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import attrgetter
from typing import Any, Final, NamedTuple

from waystation.spans import Spans
from waystation.store import queries

_MOST_SCANS: Final = 100  # in one statement


class Block(NamedTuple):
    size: int
    number: int

    @property
    def run(self) -> tuple[int, int]:
        """The ids after one, up to and including another."""
        return self.size * self.number - 1, self.size * (self.number + 1) - 1


ALL_IDS: Final = Block(2**62, 0)


class Recipe(NamedTuple):
    """Its names are those of its table's columns, in order."""

    table: str
    source: str  # from after FROM up to and including a condition
    key: str  # the source's id
    ids: str  # the table whose id that is. Below its highest, no row can appear unnoticed.
    groups: Mapping[str, str]
    figures: Mapping[str, tuple[str, str]]  # sum, min or max, and of what


def sizes(connection: queries.Connection) -> list[int]:
    """The smallest first."""
    return sorted(size for (size,) in queries.all_rows(connection, "SELECT size FROM block_sizes"))


class Blocks:
    """Conditions may name those groups that are plain columns of the source."""

    def __init__(self, connection: queries.Connection, recipe: Recipe) -> None:
        self._connection, self._recipe = connection, recipe
        self._sizes = sizes(connection)
        self.smallest = self._sizes[0]
        self._groups = ", ".join(recipe.groups)
        self._columns = ", ".join([*recipe.groups, *recipe.figures])
        # It says nothing unless the block is filled.
        self._is_hollow = f"summaries = 'hollow {recipe.table}'"

    def query(self, select: str, condition: str = "true", *, smallest: bool = False) -> list[Any]:
        """Run `select`, in which {parts} stands for summaries that cover every row once.

        If they are to be of the `smallest` blocks, they also have their block's `number`.
        """
        table, gaps, parts = self._recipe.table, Spans.run(*ALL_IDS.run), []
        columns = f"number, {self._columns}" if smallest else self._columns
        with queries.snapshot(self._connection):
            filled = [block for block, is_filled in self._walk(self._head()) if is_filled]
            gaps -= [block.run for block in filled]
            if len(gaps) > _MOST_SCANS:
                rest = list(gaps)[_MOST_SCANS][0]
                gaps |= Spans.run(rest, ALL_IDS.run[1])
                filled = [block for block in filled if block.run[1] <= rest]
            if smallest and filled:
                known = f"""SELECT number FROM blocks WHERE summaries = '{table}' AND size =
                    {self.smallest} AND number <= {filled[-1].run[1] // self.smallest}"""
                parts.append(f"size = {self.smallest} AND number IN ({known})")
            elif filled:
                parts += self._holding(filled)
            parts = [f"SELECT {columns} FROM {table} WHERE {p} AND {condition}" for p in parts]
            parts += [self._scan(gap, condition, smallest) for gap in gaps]
            sql = select.replace("{parts}", f"({' UNION ALL '.join(parts)}) AS parts")
            return queries.all_rows(self._connection, sql)

    def scan(self, select: str, block: Block, condition: str = "true") -> list[Any]:
        """Like `query` of the smallest blocks, but from the source, and so with any condition."""
        part = self._scan(block.run, condition, numbered=True)
        return queries.all_rows(self._connection, select.replace("{parts}", f"({part}) AS parts"))

    def due(self) -> list[Block]:
        """The full blocks that are not filled, each after its parts."""
        head = self._head()
        return [b for b, is_filled in self._walk(head) if not is_filled and b.run[1] <= head]

    def is_pressing(self, due: list[Block]) -> bool:
        """One old block can wait: retention, say, would soon strike it off again."""
        numbers = [block.number for block in due if block.size == self.smallest]
        return bool(due) and (len(numbers) != 1 or numbers[0] + 2 > self._head() // self.smallest)

    def fill(self, block: Block) -> None:
        """Within a transaction. It does nothing if the block is no longer due."""
        table, connection = self._recipe.table, self._connection
        if block.run[1] > self._head() or self._filled_among([block]):
            return
        connection.execute(f"DELETE FROM blocks WHERE {self._is_hollow} AND {_among([block])}")
        if self._is_empty(block):
            self._forget_all_within(block)
            fresh = set()
        elif parts := self._parts(block):
            if len(self._filled_among(parts)) < len(parts):
                return
            fresh = self._merge(block, parts)
        else:
            fresh = set(queries.all_rows(connection, self._scan(block.run, "true", numbered=False)))
        ours = f"FROM {table} WHERE {_among([block])}"
        # Most of a block that is filled again is as it was, and need not be written.
        old = set(queries.all_rows(connection, f"SELECT {self._columns} {ours}"))
        width = len(self._recipe.groups)
        sql = f"DELETE {ours} AND ({self._groups}) IN (VALUES {{rows}})"
        queries.in_bulk(connection, sql, [row[:width] for row in old - fresh])
        queries.insert(connection, table, [(*block, *row) for row in sorted(fresh - old)])
        connection.execute("INSERT INTO blocks VALUES (?, ?, ?)", (table, *block))

    def _merge(self, block: Block, parts: list[Block]) -> set[Any]:
        """Nothing, if that makes it hollow."""
        table, connection = self._recipe.table, self._connection
        rows = " UNION ALL ".join(
            f"SELECT {self._columns} FROM {table} WHERE {each}" for each in self._holding(parts)
        )
        figures = (f"{merge}({name})" for name, (merge, _) in self._recipe.figures.items())
        sql = f"""SELECT {self._groups}, {", ".join(figures)}, count(*) FROM ({rows}) AS parts
            GROUP BY {self._groups}"""
        merged = queries.all_rows(connection, sql)
        if 2 * len(merged) <= max(sum(row[-1] for row in merged), self.smallest // 4):
            return {row[:-1] for row in merged}
        connection.execute("INSERT INTO blocks VALUES (?, ?, ?)", (f"hollow {table}", *block))
        return set()

    def _holding(self, filled: list[Block]) -> list[str]:
        """Conditions for the rows of these blocks, one for each size."""
        sql = f"SELECT size, number FROM blocks WHERE {self._is_hollow}"
        hollow, solid = set(queries.all_rows(self._connection, sql)), []
        while filled:
            solid += [block for block in filled if block not in hollow]
            filled = [part for block in filled if block in hollow for part in self._parts(block)]
        return [
            f"size = {size} AND number IN ({','.join(str(block.number) for block in alike)})"
            for size, alike in groupby(sorted(solid), attrgetter("size"))
        ]

    def _forget_all_within(self, block: Block) -> None:
        table, (after, last) = self._recipe.table, block.run
        for size in self._sizes[: self._sizes.index(block.size)]:
            within = _among([Block(size, n // size) for n in (after + 1, last)])
            ours = f"summaries IN ('{table}', 'hollow {table}')"
            self._connection.execute(f"DELETE FROM {table} WHERE {within}")
            self._connection.execute(f"DELETE FROM blocks WHERE {ours} AND {within}")

    def _head(self) -> int:
        return self._connection.execute(f"SELECT max(id) FROM {self._recipe.ids}").get or 0

    def _is_empty(self, block: Block) -> bool:
        after, last = block.run
        sql = f"SELECT min(id) FROM {self._recipe.ids} WHERE id > {after}"
        return bool((self._connection.execute(sql).get or 0) > last)

    def _walk(self, head: int, blocks: list[Block] | None = None) -> Iterator[tuple[Block, bool]]:
        """In the order of their ids, and whether each is filled. If it is not, its parts first."""
        if blocks is None:
            blocks = [Block(self._sizes[-1], n) for n in range(head // self._sizes[-1] + 1)]
        filled = self._filled_among(blocks)
        for block in blocks:
            parts = [] if block.number in filled else self._parts(block)
            if parts and not (block.run[1] < head and self._is_empty(block)):
                yield from self._walk(head, [each for each in parts if each.run[0] < head])
            yield block, block.number in filled

    def _parts(self, block: Block) -> list[Block]:
        if block.size == self.smallest:
            return []
        size = self._sizes[self._sizes.index(block.size) - 1]
        count = block.size // size
        return [Block(size, block.number * count + n) for n in range(count)]

    def _filled_among(self, blocks: list[Block]) -> set[int]:
        sql = """SELECT number FROM blocks
            WHERE summaries = ? AND size = ? AND number >= ? AND number <= ?"""
        bindings = self._recipe.table, *blocks[0], blocks[-1].number
        return {number for (number,) in queries.all_rows(self._connection, sql, bindings)}

    def _scan(self, run: tuple[int, int], condition: str, numbered: bool) -> str:
        recipe = self._recipe
        groups = {"number": f"{recipe.key} / {self.smallest}"} if numbered else {}
        groups.update(recipe.groups)
        columns = groups | {name: f"{merge}({of})" for name, (merge, of) in recipe.figures.items()}
        return f"""SELECT {", ".join(f"{sql} AS {name}" for name, sql in columns.items())}
            FROM {recipe.source} AND {recipe.key} > {run[0]} AND {recipe.key} <= {run[1]}
            AND {condition} GROUP BY {", ".join(str(n + 1) for n in range(len(groups)))}"""


def _among(blocks: list[Block]) -> str:
    return f"size = {blocks[0].size} AND number BETWEEN {blocks[0].number} AND {blocks[-1].number}"
