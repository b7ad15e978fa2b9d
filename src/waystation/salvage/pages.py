"""The b-trees of a damaged SQLite file, page by page. Nothing in it is trusted.

SQLite stops at the first bad page. This goes round it, and finds the children of a lost inner page
by the pointer map, which a store has because it vacuums incrementally.
"""

import struct
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, Final, NamedTuple

from waystation.salvage import wal
from waystation.store.database import MAGIC, PAGE_SIZE, read_at

_INNER_INDEX, _INNER_TABLE, _INDEX_LEAF, _TABLE_LEAF = 2, 5, 10, 13
_FILE_HEADER: Final = 100
_MAPPED: Final = PAGE_SIZE // 5  # pages that one page of the pointer map covers
_LOCKING_PAGE: Final = 2**30 // PAGE_SIZE + 1  # SQLite never uses it
_CHILD: Final = b"\x05"
_MAX_PAGES: Final = 2**26
_MOST_IN_RESERVE: Final = 4 * 2**20 // PAGE_SIZE
_MAX_ROW: Final = 16 * 2**20
# How much of a row stays on its page.
_LEAST_LOCAL: Final = (PAGE_SIZE - 12) * 32 // 255 - 23
_MOST_LOCAL: Final = {True: PAGE_SIZE - 35, False: (PAGE_SIZE - 12) * 64 // 255 - 23}
_INTEGER_SIZES: Final = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_CONSTANTS: Final = {0: None, 8: 0, 9: 1}


class Page(NamedTuple):
    data: bytes
    kind: int
    cells: tuple[int, ...]
    rightmost: int

    @property
    def children(self) -> list[int]:
        if self.kind not in (_INNER_INDEX, _INNER_TABLE):
            return []
        return [*(int.from_bytes(self.data[at : at + 4]) for at in self.cells), self.rightmost]


class Row(NamedTuple):
    id: int | None  # only a table with rowids has one
    values: list[Any]


class Pages(ExitStack):
    def __init__(self, store: Path) -> None:
        super().__init__()
        self.log, log = wal.read(store), Path(f"{store}-wal")
        self._file = self.enter_context(store.open("rb"))
        self._wal = self.enter_context(log.open("rb")) if self.log.pages else None
        self._length = store.stat().st_size // PAGE_SIZE
        self.count = min(max([self._length, *self.log.pages]), _MAX_PAGES)

    def read(self, number: int) -> bytes:
        if self._wal and number in self.log.pages:
            return read_at(self._wal, self.log.pages[number], PAGE_SIZE)
        return read_at(self._file, (number - 1) * PAGE_SIZE, PAGE_SIZE)

    def tree(self, root: int) -> Iterator[Page | None]:
        """The pages that hold rows, the highest rowids first. None is where some may be missing."""
        waiting, seen, leaf_depth = [(root, 0)], bytearray(self.count // 8 + 1), None
        while waiting:
            number, depth = waiting.pop()
            if not 0 < number <= self.count or seen[number // 8] & 1 << number % 8:
                yield None
                continue
            seen[number // 8] |= 1 << number % 8
            if (page := self._page(number)) is None:
                for orphan in () if depth == leaf_depth else self._orphans_of(number):
                    waiting += (0, 0), (orphan, depth + 1)
                yield None
                continue
            waiting += [(child, depth + 1) for child in page.children]
            if page.kind in (_INDEX_LEAF, _TABLE_LEAF):
                leaf_depth = depth
            if page.kind != _INNER_TABLE:
                yield page

    def rows(self, page: Page) -> Iterator[Row | None]:
        """The last first. None is one that cannot be read."""
        for at in reversed(page.cells):
            try:
                yield self._row(page, at)
            except (IndexError, ValueError, struct.error):
                yield None

    def _page(self, number: int) -> Page | None:
        data, start = self.read(number), _FILE_HEADER if number == 1 else 0
        kind, count, rightmost = struct.unpack_from(">B2xH3xI", data, start)
        start += 12 if kind in (_INNER_INDEX, _INNER_TABLE) else 8
        is_known = kind in (_INNER_INDEX, _INNER_TABLE, _INDEX_LEAF, _TABLE_LEAF)
        if not is_known or start + 2 * count > PAGE_SIZE:
            return None
        page = Page(data, kind, struct.unpack_from(f">{count}H", data, start), rightmost)
        return None if 0 in page.children else page  # half of a page can be zeroed too

    def _orphans_of(self, parent: int) -> list[int]:
        entry, found, at = _CHILD + parent.to_bytes(4), [], -1
        while (at := self._pointer_map.find(entry, at + 1)) >= 0:
            if at % 5 == 0 and at // 5 <= self.stated_length:
                found.append(at // 5)
        return sorted(found, key=self._some_rowid)

    @cached_property
    def stated_length(self) -> int:
        """Past it is the reserve, where pages may linger that a vacuum has moved."""
        header = self.read(1)
        stated = int.from_bytes(header[28:32]) if header.startswith(MAGIC) else 0
        # A number that would leave out more than a reserve is itself damaged.
        return stated if stated and self.count - stated <= _MOST_IN_RESERVE else self.count

    def _some_rowid(self, number: int) -> int:
        page = self._page(number)
        if page is None or not page.cells or page.kind not in (_INNER_TABLE, _TABLE_LEAF):
            return 0
        try:
            at = page.cells[0]
            at = at + 4 if page.kind == _INNER_TABLE else _varint(page.data, at)[1]
            return _varint(page.data, at)[0]
        except IndexError:
            return 0

    @cached_property
    def _pointer_map(self) -> bytes:
        """Five bytes for each page from 0 on: what it is, and its parent."""
        parts = [bytes(10)]
        for first in range(2, self._length + len(self.log.pages) + 1, _MAPPED + 1):
            skipped = int(first == _LOCKING_PAGE)
            parts += bytes(5 + 5 * skipped), self.read(first + skipped)[: 5 * (_MAPPED - skipped)]
        return b"".join(parts)

    def _row(self, page: Page, at: int) -> Row:
        data, number = page.data, None
        size, at = _varint(data, at + 4 * (page.kind == _INNER_INDEX))
        if page.kind == _TABLE_LEAF:
            number, at = _varint(data, at)
        if size <= (most := _MOST_LOCAL[page.kind == _TABLE_LEAF]):
            return Row(number, _values(data[at : at + size]))
        if size > min(_MAX_ROW, self.count * PAGE_SIZE):
            raise ValueError
        local = _LEAST_LOCAL + (size - _LEAST_LOCAL) % (PAGE_SIZE - 4)
        local = local if local <= most else _LEAST_LOCAL
        content, link = bytearray(data[at : at + local]), data[at + local : at + local + 4]
        while len(content) < size:
            if not any(more := self.read(int.from_bytes(link))):
                raise ValueError
            link = more[:4]
            content += more[4:]
        return Row(number, _values(bytes(content[:size])))


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for end in range(at, at + 8):
        value = value << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    return value << 8 | data[at + 8], at + 9


def _values(record: bytes) -> list[Any]:
    body, at = _varint(record, 0)
    end_of_header, values = body, list[Any]()
    while at < end_of_header:
        kind, at = (record[at], at + 1) if record[at] < 0x80 else _varint(record, at)
        start = body
        if kind in _CONSTANTS:
            values.append(_CONSTANTS[kind])
        elif kind in _INTEGER_SIZES:
            body += _INTEGER_SIZES[kind]
            values.append(int.from_bytes(record[start:body], signed=True))
        elif kind >= 12:
            body += (kind - 12) // 2
            values.append(record[start:body].decode() if kind % 2 else record[start:body])
        else:  # no table of ours has floats
            raise ValueError
    if not values or body != len(record):
        raise ValueError
    return values
