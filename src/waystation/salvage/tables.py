"""The rows of a damaged store, in the columns of a sound one."""

from collections.abc import Iterator
from functools import cache
from typing import Any, Final, NamedTuple

import apsw

from waystation.salvage.pages import Page, Pages, Row
from waystation.store import queries

_TYPES: Final = {"INTEGER": int, "TEXT": str, "BLOB": bytes}
_LARGEST_ID: Final = 2**40  # which no store reaches


class _Layout(NamedTuple):
    order: list[int]  # for each column, its place in a stored row
    types: list[tuple[type, ...]]
    rowid: int | None  # the column that is the rowid


class Tables:
    def __init__(self, pages: Pages, model: apsw.Connection) -> None:
        """The `model` is a new store, whose trees begin where those of any other do."""
        self.damaged: set[str] = set()  # of those that have been read
        self.has_lost_commits = pages.log.fault is not None
        self._pages, self._model = pages, model
        self._layout = cache(self._read_layout)
        self._roots = dict(queries.all_rows(model, "SELECT name, rootpage FROM sqlite_schema"))
        for row in self._raw(pages.tree(1)):
            match row and row.values:
                case [_, str(name), _, int(root), _]:  # a vacuumed copy has other roots
                    self._roots[name] = root

    def pages(self, name: str) -> Iterator[Page | None]:
        return self._pages.tree(self._roots[name])

    def rows_on(self, table: str, page: Page | None) -> Iterator[list[Any] | None]:
        """The newest first. None is where one or more may be missing."""
        layout = self._layout(table)
        for row in self._raw([page]):
            if (fitted := row and _fit(row, layout)) is None:
                self.damaged.add(table)
            yield fitted

    def rows(self, table: str) -> Iterator[list[Any]]:
        return filter(
            None, (row for page in self.pages(table) for row in self.rows_on(table, page))
        )

    def entries(self, index: str, kind: type) -> Iterator[tuple[Any, int]]:
        """Of an index of one column, each with its row's id, and roughly the highest first."""
        for row in self._raw(self.pages(index)):
            match row and row.values:
                case [key, int(number)] if type(key) is kind and 0 < number < _LARGEST_ID:
                    yield key, number

    def count_entries(self, index: str) -> tuple[int, bool]:
        """And whether those are all."""
        count, is_whole = 0, True
        for page in self.pages(index):
            count, is_whole = count + len(page.cells if page else ()), is_whole and bool(page)
        return count, is_whole

    def _raw(self, pages: Iterator[Page | None] | list[Page | None]) -> Iterator[Row | None]:
        for page in pages:
            yield from self._pages.rows(page) if page else [None]

    def _read_layout(self, table: str) -> _Layout:
        like = "records" if table == "last_values" else table  # which declares no types
        sql = 'SELECT type, "notnull", pk FROM pragma_table_info(?)'
        columns = queries.all_rows(self._model, sql, (like,))
        types = [(_TYPES[kind],) + (type(None),) * (not needed) for kind, needed, _ in columns]
        sql = "SELECT wr FROM pragma_table_list(?)"
        order = [*range(len(columns))]
        if self._model.execute(sql, (table,)).get:  # without rowids, the key's columns come first
            stored = sorted(order, key=lambda n: columns[n][2] or len(columns) + 1)
            return _Layout([*map(stored.index, order)], types, None)
        keys = [n for n in order if columns[n][2]]
        is_rowid = like == table and len(keys) == 1 and columns[keys[0]][0] == "INTEGER"
        return _Layout(order, types, keys[0] if is_rowid else None)


def _fit(row: Row, layout: _Layout) -> list[Any] | None:
    if len(row.values) != len(layout.order):
        return None
    values = [row.values[place] for place in layout.order]
    if layout.rowid is not None:
        if row.id is None or values[layout.rowid] is not None or row.id >= 2**63:
            return None
        values[layout.rowid] = row.id
    return values if all(map(isinstance, values, layout.types)) else None
