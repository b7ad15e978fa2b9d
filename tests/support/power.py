"""A disk that loses power, fails to sync and fills up.

kill -9 cannot show the first, as the page cache outlives a process. Here the real files are the
page cache, and what is safely on the disk is kept beside them in memory.
"""

import itertools
import math
import os
from contextlib import suppress
from pathlib import Path

import apsw

_SECTOR = 512
_KEPT = apsw.SQLITE_OPEN_MAIN_DB | apsw.SQLITE_OPEN_WAL | apsw.SQLITE_OPEN_MAIN_JOURNAL
_numbers = itertools.count()


class FlakyDisk(apsw.VFS):
    """After `steps_left` writes and syncs, everything fails until `restore_power` or `resume`."""

    def __init__(self, random):
        self.name = f"flaky-{next(_numbers)}"
        super().__init__(self.name, "")
        self.random = random
        self.steps_left = math.inf
        self.on_halt = lambda: None
        self.sync_failure_rate = 0
        self.failed_syncs = 0
        self.capacity = math.inf
        self.taken_by_others = 0
        self.synced = {}  # by path: what is safely on the disk
        self.unsynced = {}  # by path: (offset, bytes) for a write, (size, None) for a truncation
        self._is_halted = False
        # The logs' mapped indexes. They are never synced, but the kernel writes them at times.
        self._written_back, self._indexes_at_halt = {}, {}

    @property
    def free(self):
        used = sum(each.stat().st_size for each in map(Path, self.synced) if each.exists())
        return max(self.capacity - self.taken_by_others - used, 0)

    def step(self):
        self.steps_left -= 1
        if self.steps_left < 0:
            self.halt()
            raise apsw.IOError("the power is off")

    def halt(self):
        self.steps_left = 0
        if not self._is_halted:
            self._is_halted, self._indexes_at_halt = True, self._read_indexes()
            self.on_halt()

    def resume(self):
        """As after kill -9: what is unsynced is yet to be written. Close all connections first."""
        self._start_with(self._indexes_at_halt)

    def restore_power(self):
        """Each unsynced sector is on the disk or not, by chance. Close all connections first."""
        for path, image in self.synced.items():
            self.write_some(path)
            Path(path).write_bytes(image)
        self._written_back = self.random.choice([{}, self._written_back, self._indexes_at_halt])
        self._start_with(self._written_back)

    def write_some(self, path):
        survival, image = self.random.choice([0, 0.5, 0.95, 1]), self.synced[path]
        for offset, data in self.unsynced[path]:
            for sector in _sectors(offset, data):
                if self.random.random() < survival:
                    _apply(image, *sector)
        self.unsynced[path].clear()

    def sync(self, path, size):
        self.step()
        if self.random.random() < self.sync_failure_rate:
            self.failed_syncs += 1
            self.write_some(path)  # Linux takes the rest for written, and can still read it
            raise apsw.IOError("the sync failed")
        for offset, data in [*self.unsynced[path], (size, None)]:
            _apply(self.synced[path], offset, data)
        self.unsynced[path].clear()
        if self.random.random() < 0.1:
            self._written_back = self._read_indexes()

    def xOpen(self, name, flags):
        return _File(self, name, flags) if flags[0] & _KEPT else apsw.VFSFile("", name, flags)

    def xDelete(self, name, syncdir):
        self.step()
        super().xDelete(name, syncdir)
        self.synced.pop(name, None)
        self.unsynced.pop(name, None)
        self._written_back = {}

    def _read_indexes(self):
        found = {}
        for path in self.synced:
            with suppress(FileNotFoundError):
                found[path] = Path(f"{path}-shm").read_bytes()
        return found

    def _start_with(self, indexes):
        for path in self.synced:
            if path in indexes:
                Path(f"{path}-shm").write_bytes(indexes[path])
            else:
                Path(f"{path}-shm").unlink(missing_ok=True)
        self.steps_left, self._is_halted, self._indexes_at_halt = math.inf, False, {}


class _File(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        super().__init__("", name, flags)
        self._disk = disk
        self._path = name.filename() if isinstance(name, apsw.URIFilename) else name
        disk.synced.setdefault(self._path, bytearray())
        self._unsynced = disk.unsynced.setdefault(self._path, [])

    def xWrite(self, data, offset):
        disk = self._disk
        disk.step()
        growth = offset + len(data) - self.xFileSize() if disk.capacity < math.inf else 0
        if growth > 0 and growth > disk.free:
            raise apsw.FullError("the disk is full")
        self._unsynced.append((offset, bytes(data)))
        super().xWrite(data, offset)

    def xTruncate(self, size):
        self._disk.step()
        super().xTruncate(size)
        self._unsynced.append((self.xFileSize(), None))  # it is rounded up to whole chunks

    def xSync(self, flags):
        self._disk.sync(self._path, self.xFileSize())

    def xFileControl(self, operation, pointer):
        if operation != apsw.SQLITE_FCNTL_SIZE_HINT:
            return super().xFileControl(operation, pointer)
        size, free = self.xFileSize(), self._disk.free
        super().xFileControl(operation, pointer)
        if self.xFileSize() > size + free:
            os.truncate(self._path, size)
        return True


def _sectors(offset, data):
    if data is None:
        return [(offset, None)]
    end = offset + len(data)
    cuts = [offset, *range(offset // _SECTOR * _SECTOR + _SECTOR, end, _SECTOR), end]
    return [
        (start, data[start - offset : stop - offset]) for start, stop in itertools.pairwise(cuts)
    ]


def _apply(image, offset, data):
    if offset > len(image):
        image.extend(bytes(offset - len(image)))
    if data is None:
        del image[offset:]
    else:
        image[offset : offset + len(data)] = data
