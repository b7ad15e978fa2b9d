"""A disk that loses power. kill -9 cannot show this, as the page cache outlives a process."""

import itertools
from pathlib import Path

import apsw

_SECTOR = 512
_numbers = itertools.count()


class FlakyDisk(apsw.VFS):
    """After `steps_left` writes and syncs, everything fails until `restore_power`."""

    def __init__(self, random):
        self.name = f"flaky-{next(_numbers)}"
        super().__init__(self.name, "")
        self.random = random
        self.steps_left = float("inf")
        self.is_full = False
        self.synced = {}  # by path: what is safely on the disk
        self.unsynced = {}  # by path: (offset, bytes) for a write, (size, None) for a truncation

    def step(self):
        self.steps_left -= 1
        if self.steps_left < 0:
            raise apsw.IOError("the power is off")

    def xOpen(self, name, flags):
        kept = flags[0] & (
            apsw.SQLITE_OPEN_MAIN_DB | apsw.SQLITE_OPEN_WAL | apsw.SQLITE_OPEN_MAIN_JOURNAL
        )
        return _File(self, name, flags) if kept else apsw.VFSFile("", name, flags)

    def xDelete(self, name, syncdir):
        self.step()
        super().xDelete(name, syncdir)
        self.synced.pop(name, None)
        self.unsynced.pop(name, None)

    def restore_power(self):
        """Each unsynced sector is on the disk or not, by chance. Close all connections first."""
        for path, image in self.synced.items():
            survival = self.random.choice([0, 0.5, 0.95, 1])
            for offset, data in self.unsynced[path]:
                if self.random.random() < survival:
                    _apply(image, offset, data)
            self.unsynced[path].clear()
            Path(path).write_bytes(image)
            Path(f"{path}-shm").unlink(missing_ok=True)
        self.steps_left = float("inf")


class _File(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        super().__init__("", name, flags)
        self._disk = disk
        path = name.filename() if isinstance(name, apsw.URIFilename) else name
        self._image = disk.synced.setdefault(path, bytearray())
        self._unsynced = disk.unsynced.setdefault(path, [])

    def xWrite(self, data, offset):
        self._disk.step()
        if self._disk.is_full:
            raise apsw.FullError("the disk is full")
        data = bytes(data)
        cuts = [offset, *range(offset // _SECTOR * _SECTOR + _SECTOR, offset + len(data), _SECTOR)]
        for start, end in itertools.pairwise([*cuts, offset + len(data)]):
            self._unsynced.append((start, data[start - offset : end - offset]))
        super().xWrite(data, offset)

    def xTruncate(self, size):
        self._disk.step()
        self._unsynced.append((size, None))
        super().xTruncate(size)

    def xSync(self, flags):
        self._disk.step()
        for offset, data in self._unsynced:
            _apply(self._image, offset, data)
        self._unsynced.clear()


def _apply(image, offset, data):
    image.extend(bytes(max(offset - len(image), 0)))
    if data is None:
        del image[offset:]
    else:
        image[offset : offset + len(data)] = data
