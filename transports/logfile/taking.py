"""Taking in one file, from where it was left."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Final

import msgspec
import trio
from msgspec import Struct, field

from waystation import identity
from waystation.errors import UserError
from waystation.importing import chunks, read_log
from waystation.intake.batches import Tally
from waystation.model import digest
from waystation.profile import Profile
from waystation.transport import Arrival, Inlet
from waystation.transports.logfile.scanning import Place, Version

# Bookmarks are kept in pages, so that saving one rewrites little and the oldest can be dropped.
_PAGES: Final = 256
_BOOKMARKS_PER_PAGE: Final = 128
_SAMPLE_BYTES: Final = 4096
_HOPELESS_AFTER: Final = 1000  # damaged lines before the first reading
_FRAMED_BY_LINES: Final = ("line", "nmea", "csv")
# How many last frames may differ once a file grows: an open instant, a cut sentence, a count.
_PROVISIONAL: Final = {"nmea": 4}


class FileChangedError(Exception):
    """It is no longer the file that was listed."""


class Bookmark(Struct, array_like=True):
    frames: int = 0
    last_id: str | None = None  # of the last of those, which stands for all before it too
    finished: int | None = None  # the file's fingerprint, once nothing in it is left


class Progress(Struct):
    tally: Tally = field(default_factory=Tally)  # the place of a problem is its line
    fraction: float = 0.0
    finished: bool = False


class LogFile(Struct):
    root: Path
    place: Place
    version: Version
    device: str
    profile: Profile
    at_rest: bool  # for so long that its last line is whole, even without a line end

    @property
    def key(self) -> int:
        """A profile that cuts the file into other frames starts it afresh."""
        name = os.fsencode("/".join(self.place))
        return digest(name, self.device, self.profile.framing, self.profile.binary)


async def take(log: LogFile, inlet: Inlet, report: Callable[[Progress], None]) -> Progress:
    """Cancellation loses nothing, as the bookmark is committed with or after its frames."""
    page_name = f"files-{log.key % _PAGES}"
    page = msgspec.convert(await inlet.recall(page_name) or {}, dict[int, Bookmark])

    async def save(bookmark: Bookmark) -> None:
        page[log.key] = bookmark
        await inlet.remember(page_name, dict(list(page.items())[-_BOOKMARKS_PER_PAGE:]))

    reader, progress = _Reader(log, page.pop(log.key, Bookmark())), Progress()
    steps, tally = reader.steps(), progress.tally
    # A pulled stick can block a read for long, so the thread is not waited for.
    next_step = partial(trio.to_thread.run_sync, next, steps, None, abandon_on_cancel=True)
    while (step := await next_step()) is not None:
        chunk, bookmark = step
        if bookmark is None:
            continue
        receipt = await inlet.submit([arrival for _, arrival in chunk])
        await save(bookmark)
        taken = await receipt.committed()
        for problem in taken.problems:
            problem.place = chunk[problem.place][0]
        tally.add(taken, 0)
        hopeless = bookmark.finished is not None or tally.damaged >= _HOPELESS_AFTER
        if hopeless and tally.damaged and not (tally.new or tally.known or reader.resumed):
            await save(Bookmark())
            first = tally.problems[0]
            raise UserError(
                f"no line is a reading of {log.device}; line {first.place}: {first.text}"
            )
        progress.fraction = reader.fraction
        report(progress)
    progress.finished = reader.finished
    return progress


class _Reader:
    """Blocks, so each step runs on a worker thread."""

    def __init__(self, log: LogFile, bookmark: Bookmark) -> None:
        self._log = log
        self._bookmark = bookmark
        self.resumed = self.finished = False
        self.fraction = 0.0
        self._provisional: list[tuple[int, Arrival]] = []  # taken, but after the bookmark

    def steps(self) -> Iterator[tuple[list[tuple[int, Arrival]], Bookmark | None]]:
        """New frames, with the bookmark that follows them. One without a bookmark only skips."""
        log, old = self._log, self._bookmark
        with open(log.root.joinpath(*log.place), "rb", opener=_open_plainly) as file:
            if Version.of(os.fstat(file.fileno())).inode != log.version.inode:
                raise FileChangedError
            fingerprint = _fingerprint(file, log.version)
            if fingerprint == old.finished:
                self.finished = True
                return
            frames, last_id = self._whole_frames(file), None
            for chunk in chunks(islice(frames, old.frames)):
                last_id = chunk[-1][1].message_id
                yield [], None
            self.resumed = last_id is not None and last_id == old.last_id
            count = old.frames
            if not self.resumed:
                frames, count, last_id = self._whole_frames(file), 0, None
            for chunk in chunks(frames):
                count, last_id = count + len(chunk), chunk[-1][1].message_id
                self.fraction = min(file.tell() / max(log.version.size, 1), 1.0)
                yield chunk, Bookmark(count, last_id)
            if self.finished:
                yield self._provisional, Bookmark(count, last_id, fingerprint)

    def _whole_frames(self, file: BinaryIO) -> Iterator[tuple[int, Arrival]]:
        """All but the last, if the file's writer may be in the middle of that one."""
        log = self._log
        held: deque[tuple[int, Arrival]] = deque()
        file.seek(0)
        for frame in read_log(file, identity.named(log.device), log.profile):
            held.append(frame)
            if len(held) > _PROVISIONAL.get(log.profile.framing, 1):
                yield held.popleft()
        version = log.version
        self.finished = (
            Version.of(os.fstat(file.fileno())) == version
            and file.tell() == version.size
            and (log.at_rest or _ends_a_line(file, log))
        )
        if log.profile.framing in _PROVISIONAL:
            self._provisional = list(held)
        elif self.finished:
            yield from held


def _open_plainly(path: str, flags: int) -> int:
    """It may have been swapped for a link or a pipe since it was listed."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _fingerprint(file: BinaryIO, version: Version) -> int:
    """Loggers with no clock give all their files one date, so some content counts too."""
    starts = (0, max(version.size - _SAMPLE_BYTES, 0))
    samples = [os.pread(file.fileno(), _SAMPLE_BYTES, start) for start in starts]
    return digest(version.size, str(version.modified_ns), samples)


def _ends_a_line(file: BinaryIO, log: LogFile) -> bool:
    last_byte = os.pread(file.fileno(), 1, max(log.version.size - 1, 0))
    return log.profile.framing in _FRAMED_BY_LINES and last_byte in b"\r\n"
