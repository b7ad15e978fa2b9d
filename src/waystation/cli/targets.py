"""Where a command puts the file that it makes."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

from waystation import times
from waystation.errors import UserError, describe

MOUNT_POINTS: Final = ("/media", "/mnt")


@contextmanager
def new_target(given: Path, stem: str, suffix: str) -> Iterator[Path]:
    """The file that is named, or one in the folder that is, with a name that a FAT stick takes."""
    moment = re.sub(r"[-:]|\.\d+", "", str(times.format_time(times.now())))
    target = given
    try:
        if given.is_dir():
            target = given / f"{re.sub(r'[^A-Za-z0-9_-]', '_', stem)}-{moment}{suffix}"
        elif not given.suffix and not given.exists():
            # Or a stick that is not mounted would be taken for a file's name.
            fix = f"Mount or make it, or name a file that ends in {suffix}."
            raise UserError(f"There is no folder {given}. {fix}")
        _insist_on_mounted(target.parent.resolve())
        if os.path.lexists(target):
            raise UserError(f"{target} exists. Name a new file, or a folder.")
        yield target
    except OSError as error:
        fix = "Name a folder that is there, and that this user may write to."
        raise UserError(f"Cannot write {target}: {describe(error)}. {fix}") from None


def _insist_on_mounted(folder: Path) -> None:
    """Or the file would land on the box's own card, and be left behind."""
    is_for_a_medium = any(folder.is_relative_to(each) for each in MOUNT_POINTS)
    if is_for_a_medium and not any(each.is_mount() for each in (folder, *folder.parents[:-1])):
        fix = f"Mount the stick first, such as: sudo mount /dev/sda1 {folder}"
        raise UserError(f"Nothing is mounted at {folder}. {fix}")


def hand_to_invoker(descriptor: int) -> None:
    """After sudo, so that whoever asked for it can read it."""
    with suppress(KeyError, ValueError, OSError):
        owner = int(os.environ["SUDO_UID"]), int(os.environ["SUDO_GID"])
        os.fchown(descriptor, *owner)
