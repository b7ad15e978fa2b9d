"""Finding the log files in a folder. It blocks, so it runs on a worker thread."""

import os
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Final, TypeAlias

from msgspec import Struct, field

from waystation.errors import describe

MAX_DEPTH: Final = 6
MAX_ENTRIES: Final = 10_000

_SYSTEM_PREFIXES: Final = (".", "~$", "found.0")
_SYSTEM_NAMES: Final = frozenset(
    {"system volume information", "$recycle.bin", "recycler", "thumbs.db", "desktop.ini"}
    | {"__macosx", "lost+found", "lost.dir"}
)

# A file's folders and its name, from the watched folder down.
Place: TypeAlias = tuple[str, ...]


class Version(Struct, frozen=True, gc=False):
    """Differs once a file is written to or replaced."""

    size: int
    modified_ns: int
    changed_ns: int
    inode: tuple[int, int]

    @classmethod
    def of(cls, stat: os.stat_result) -> "Version":
        return cls(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, (stat.st_dev, stat.st_ino))


class Listing(Struct):
    files: dict[Place, Version] = field(default_factory=dict)
    troubles: dict[Place, str] = field(default_factory=dict)
    entries: int = 0
    others: int = 0  # links, and files with other names


def is_system_name(name: str) -> bool:
    return name.lower().startswith(_SYSTEM_PREFIXES) or name.lower() in _SYSTEM_NAMES


def scan(root: Path, wanted: Callable[[str], object]) -> Listing:
    """Follows no link. Raises OSError only if the root itself cannot be read."""
    listing = Listing()
    folders: deque[Place] = deque([()])
    while folders and listing.entries <= MAX_ENTRIES:
        folder = folders.popleft()
        try:
            folders += _scan_one(root, folder, wanted, listing)
        except OSError as error:
            if not folder:
                raise
            listing.troubles[folder] = f"cannot be read: {describe(error)}"
    return listing


def _scan_one(
    root: Path, folder: Place, wanted: Callable[[str], object], listing: Listing
) -> list[Place]:
    """Adds its files to the listing, and returns its folders."""
    folders = []
    with os.scandir(root.joinpath(*folder)) as entries:
        for entry in entries:
            place = (*folder, entry.name)
            listing.entries += 1
            if listing.entries > MAX_ENTRIES:
                listing.troubles[()] = f"has over {MAX_ENTRIES} entries; move finished files out"
                break
            if is_system_name(entry.name):
                continue
            try:
                if entry.is_file(follow_symlinks=False) and wanted(entry.name):
                    listing.files[place] = Version.of(entry.stat(follow_symlinks=False))
                elif not entry.is_dir(follow_symlinks=False):
                    listing.others += 1
                elif len(place) <= MAX_DEPTH:
                    folders.append(place)
                else:
                    listing.troubles[place] = f"is over {MAX_DEPTH} folders deep; move it up"
            except OSError as error:
                listing.troubles[place] = f"cannot be read: {describe(error)}"
    return folders
