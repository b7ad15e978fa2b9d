"""The files of a damaged store. An input is a list of changes to a small, sound one."""

import struct
from contextlib import closing
from functools import lru_cache
from pathlib import Path

import apsw

from tests.fuzz.oracles import packed
from tests.fuzz.settings import rewriter
from tests.fuzz.table import Target
from waystation.salvage import wal
from waystation.salvage.pages import Pages
from waystation.salvage.tables import Tables
from waystation.store.database import PAGE_SIZE

_FILLER = b"~"
_SCHEMA = f"""PRAGMA page_size = {PAGE_SIZE}; PRAGMA auto_vacuum = INCREMENTAL;
    CREATE TABLE t (id INTEGER PRIMARY KEY, a INTEGER, b BLOB);
    CREATE TABLE k (a TEXT, b INTEGER NOT NULL, PRIMARY KEY (b, a)) WITHOUT ROWID"""


def _damage(sound, places, data):
    """Each whole three bytes are a place, and what it is to hold."""
    damaged = bytearray(sound)
    for place, byte in struct.iter_unpack("<HB", data[: len(data) // 3 * 3]):
        damaged[places[place % len(places)]] = byte
    return damaged


def _places(content):
    """All but the long runs of zeros and filler, which hold no structure."""
    runs = (bytes(9), _FILLER * 9)
    return [at for at in range(len(content)) if content[max(at - 4, 0) : at + 5] not in runs]


def tables(folder):
    """The store has an inner page, an overflow page and a table without rowids."""
    model = apsw.Connection(str(folder / "model.db"))
    model.execute(_SCHEMA + "; INSERT INTO k VALUES ('a', 1)")
    model.executemany("INSERT INTO t VALUES (NULL, 300, ?)", [(_FILLER * n,) for n in (900, 1500)])
    sound = (folder / "model.db").read_bytes()
    places, rewrite = _places(sound), rewriter(wreck := folder / "wreck.db")
    with Pages(folder / "model.db") as sound_pages:
        layout = Tables(sound_pages, model)._layout

    def run(data):
        rewrite(_damage(sound, places, data))
        with Pages(wreck) as pages:
            found = Tables(pages, model)
            found._layout = layout  # which depends on the model alone, and is slow to read
            rows = [*found.rows("t"), *found.rows("k")]
            assert data or len(rows) == 3
            assert all(type(each) is not int or each < 2**63 for row in rows for each in row)
            if len(data) % 3:
                packed(([*found.entries("k", int)], found.count_entries("k")))

    seeds = [struct.pack("<HB", places.index(at), 0) for at in places if at % PAGE_SIZE == 0]
    return Target(run, [b"", *seeds], close=model.close)


def log(folder):
    """The first byte says how much of the log is left, and whether checksums are made right."""
    with closing(apsw.Connection(str(folder / "model.db"))) as model:
        sql = f"PRAGMA page_size = {PAGE_SIZE}; PRAGMA journal_mode = WAL; CREATE TABLE t (a)"
        model.execute(f"{sql}; INSERT INTO t VALUES (1)").fetchall()
        sound = Path(f"{model.filename}-wal").read_bytes()
        index = Path(f"{model.filename}-shm").read_bytes()[:100]
    starts = range(32, len(sound), 24 + PAGE_SIZE)
    places = [*range(132), *(100 + at + n for at in starts for n in range(25))]
    ends = [len(sound), len(sound) - 1, *starts, 33, 40, 0]
    wreck = folder / "wreck.db"
    rewrite_log, rewrite_index = (rewriter(Path(f"{wreck}-{each}")) for each in ("wal", "shm"))
    rewriter(wreck)(b"")
    add_up = lru_cache(4096)(wal._sum)

    def run(data):
        choice = sum(data[:1])
        both = _damage(index + sound, places, data[1:])
        content = both[100 : 100 + ends[choice // 4 % len(ends)]]
        rewrite_index(both[:48] * 2 + both[96:100] if choice & 1 else both[:100])
        for at in range(32, len(content) - 23 - PAGE_SIZE, starts.step) if choice & 2 else ():
            before = struct.unpack_from(">II", content, 24 if at == 32 else at - PAGE_SIZE - 8)
            summed = bytes(content[at : at + 8] + content[at + 24 : at + 24 + PAGE_SIZE])
            struct.pack_into(">II", content, at + 16, *add_up("<>"[sound[3] & 1], before, summed))
        rewrite_log(content)
        with Pages(wreck) as pages:
            assert data or (pages.count, pages.log.fault) == (2, None)
            assert all(0 < at <= len(content) - PAGE_SIZE for at in pages.log.pages.values())

    return Target(run, [b"", b"\3\x84\0\1", b"\x08\x70\0\1"])
