"""The `folder` source: log files in a watched folder, or on a stick that is mounted there."""

import fnmatch
import logging
import math
import re
import time
from pathlib import Path
from typing import Final, NoReturn

import trio
from msgspec import Struct

from waystation.config.gateway import read_profile
from waystation.config.table import Table
from waystation.errors import LinkError, UserError, describe
from waystation.logs import printable
from waystation.profile import Profile
from waystation.supervisor import Health
from waystation.times import DAY, SECOND
from waystation.transport import DeviceInfo, Inlet, SourceContext
from waystation.transports.logfile.owners import Owners
from waystation.transports.logfile.scanning import Listing, Place, Version, scan
from waystation.transports.logfile.taking import FileChangedError, LogFile, Progress, take

log = logging.getLogger(__name__)

DEFAULT_PATTERNS: Final = [
    f"*.{suffix}" for suffix in ("log", "txt", "csv", "tsv", "dat", "json", "jsonl", "nmea")
]
_DEFAULT_PROFILE: Final = "json"
_SECOND_LOOK: Final = 1.0
# Seconds between looks for each entry, which keeps a crowded folder's idle cost under 1% of a core.
_REST_PER_ENTRY: Final = 0.003
_TROUBLES_SPELLED_OUT: Final = 3
_NO_OWNER: Final = (
    "belongs to no one device; put it in a folder named after its device, or set device"
)


class Folder(Struct):
    path: Path
    owners: Owners
    profile: Profile  # for devices that name none
    patterns: list[str]
    rescan: float
    settle: float
    max_bytes: int
    default_profile: str = _DEFAULT_PROFILE

    def profile_of(self, device: DeviceInfo) -> Profile:
        return device.profile or self.profile

    def name_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(fnmatch.translate, self.patterns)), re.IGNORECASE)

    async def run(self, inlet: Inlet, health: Health) -> NoReturn:
        await _Watch(self, inlet, health).run()


class _Sighting(Struct, gc=False):
    """One version of a file. Times are trio's."""

    version: Version
    at_rest_from: float
    due: float  # when to read it next
    overdue: float  # when to read it even if it keeps changing
    trouble: str | None = None


class _Watch:
    def __init__(self, folder: Folder, inlet: Inlet, health: Health) -> None:
        self._folder = folder
        self._inlet = inlet
        self._health = health
        self._seen: dict[Place, _Sighting] = {}

    async def run(self) -> NoReturn:
        folder, wanted = self._folder, self._folder.name_pattern().match
        while True:
            try:
                listing = await trio.to_thread.run_sync(
                    scan, folder.path, wanted, abandon_on_cancel=True
                )
            except FileNotFoundError:
                self._seen = {}
                self._health.up(f"waiting for {folder.path}, which is absent")
                await trio.sleep(folder.rescan)
                continue
            except OSError as error:
                raise LinkError(f"cannot read {folder.path}: {describe(error)}") from None
            now = trio.current_time()
            self._seen = {
                place: self._sight(place, version, now) for place, version in listing.files.items()
            }
            self._health.up(self._summary(listing))
            for place in sorted(place for place, seen in self._seen.items() if seen.due <= now):
                await self._take(place, self._seen[place], now)
            self._health.up(self._summary(listing))
            rest = max(folder.rescan, listing.entries * _REST_PER_ENTRY)
            await trio.sleep_until(min([now + rest, *(seen.due for seen in self._seen.values())]))

    def _sight(self, place: Place, version: Version, now: float) -> _Sighting:
        folder, before = self._folder, self._seen.get(place)
        if before is not None and before.version == version:
            return before
        seen = _Sighting(version, now, math.inf, math.inf)
        if folder.owners.of(place) is None:
            seen.trouble = _NO_OWNER
        elif version.size > folder.max_bytes:
            seen.trouble = "is larger than max_megabytes; raise that, or use waystation import"
        else:
            age = time.time() - max(version.modified_ns, version.changed_ns) / 1e9
            seen.at_rest_from = now + folder.settle - max(age, 0)
            seen.overdue = min(before.overdue if before else math.inf, now + folder.settle)
            # A second look, as a copy may reserve the file's whole length before it fills it.
            seen.due = min(now + min(_SECOND_LOOK, folder.rescan), seen.overdue)
        return seen

    async def _take(self, place: Place, seen: _Sighting, listed_at: float) -> None:
        folder, health, name = self._folder, self._health, _show(place)
        device = folder.owners.of(place)
        assert device is not None
        at_rest = listed_at >= seen.at_rest_from
        file = LogFile(
            folder.path, place, seen.version, device.name, folder.profile_of(device), at_rest
        )
        summary = health.status.detail

        def report(progress: Progress) -> None:
            health.worked()
            health.progress(f"reading {name}: {progress.fraction:.0%}, {_counts(progress)}")

        seen.due, seen.overdue, seen.trouble = math.inf, math.inf, None
        try:
            progress = await take(file, self._inlet, report)
        except (FileChangedError, FileNotFoundError):
            del self._seen[place]
        except OSError as error:
            seen.trouble = f"cannot be read: {describe(error)}"
            seen.due = trio.current_time() + folder.settle
        except UserError as error:
            seen.trouble = f"is refused: {str(error).rstrip('.')}"
        else:
            if not progress.finished:
                seen.due = max(seen.at_rest_from, trio.current_time() + folder.rescan)
            if (tally := progress.tally).new or tally.known or tally.damaged:
                outcome = f"{name} as {device.name}: {_counts(progress)}"
                if tally.problems:
                    outcome += f", first in line {tally.problems[0].place}"
                log.info(
                    "%s: %s %s", health.name, "took" if progress.finished else "began", outcome
                )
        finally:
            health.progress(summary)

    def _summary(self, listing: Listing) -> str:
        troubles = listing.troubles | {
            place: seen.trouble for place, seen in self._seen.items() if seen.trouble
        }
        parts = [f"watching {self._folder.path}"]
        for place in sorted(troubles)[:_TROUBLES_SPELLED_OUT]:
            parts.append(f"{_show(place) or 'It'} {printable(troubles[place])}")
        if len(troubles) > _TROUBLES_SPELLED_OUT:
            parts.append(f"Others not taken: {len(troubles) - _TROUBLES_SPELLED_OUT}")
        if listing.others:
            parts.append(f"Skipped as links or for not matching files: {listing.others}")
        return ". ".join(parts)


def _show(place: Place) -> str:
    return printable("/".join(place))


def _counts(progress: Progress) -> str:
    tally = progress.tally
    found = tally.new + tally.known
    return f"{found} found, {tally.new} new, {tally.known} known, {tally.damaged} damaged"


def build(table: Table, context: SourceContext) -> Folder:
    path = table.folder / table.required_text("path", "/media/usb")
    only = context.device(table, "device") if table.text("device") else None
    patterns = table.array("files", str, '["*.csv", "*.dat"]')
    if patterns is not None and not (patterns and all(p and "/" not in p for p in patterns)):
        fix = 'List patterns for names without their folders, such as ["*.csv"].'
        raise table.fault("files", "can match no file", fix)
    profile = read_profile(table, _DEFAULT_PROFILE)
    assert profile is not None
    return Folder(
        path,
        Owners(context.devices, only),
        profile,
        patterns or DEFAULT_PATTERNS,
        rescan=(table.duration("rescan", 100, DAY) or 5 * SECOND) / SECOND,
        settle=(table.duration("settle", SECOND, 7 * DAY) or 30 * SECOND) / SECOND,
        max_bytes=(table.integer("max_megabytes", 1, 100_000) or 256) * 10**6,
    )
