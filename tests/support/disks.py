"""A small real filesystem, and ways to damage a store."""

import errno
import os
import subprocess
from contextlib import closing, contextmanager

import apsw
import pytest

from waystation.store.database import PAGE_SIZE


@contextmanager
def small_disk(folder, megabytes):
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=700", "none", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("only root can mount a small disk")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    """As another program would. Returns its file."""
    filler = folder / "filler"
    with filler.open("ab", buffering=0) as file:
        try:
            while True:
                file.write(bytes(65536))
        except OSError as error:
            assert error.errno == errno.ENOSPC
    return filler


def pages_of(store, name, kind="leaf"):
    """Of a table or an index, in its order."""
    with closing(apsw.Connection(str(store), flags=apsw.SQLITE_OPEN_READONLY)) as connection:
        sql = "SELECT pageno FROM dbstat WHERE name = ? AND pagetype = ? ORDER BY path"
        return [number for (number,) in connection.execute(sql, (name, kind))]


def zero_pages(store, numbers):
    with store.open("r+b") as file:
        for number in numbers:
            os.pwrite(file.fileno(), bytes(PAGE_SIZE), (number - 1) * PAGE_SIZE)
