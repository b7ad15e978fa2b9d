"""The machine that is installed on. Each change is made only if it is needed, and is noted."""

import os
import stat
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from msgspec import Struct

from waystation.durable import new_file
from waystation.errors import UserError, describe
from waystation.installing.layout import MARK, USER

ROOT: Final = "root"


class Change(Struct):
    action: str
    what: str


class Box:
    """Its paths are as the service sees them. Under another `root`, nothing is started."""

    def __init__(self, root: Path, *, dry_run: bool) -> None:
        self.root = root.resolve()
        self.dry_run = dry_run
        self.is_live = self.root == Path("/")
        self.changes: list[Change] = []
        self.notes: list[str] = []

    def at(self, path: Path) -> Path:
        return self.root / path.relative_to("/")

    def is_ours(self, path: Path) -> bool:
        place = self.at(path)
        return place.is_file() and not place.is_symlink() and MARK.encode() in place.read_bytes()

    def add_user(self, groups: list[str]) -> None:
        lines = [f"m {USER} {group}" for group in groups if USER not in self._members(group)]
        what = f"{USER} to {', '.join(line.split()[-1] for line in lines)}"
        if self._entry("passwd", USER) is None:
            lines.insert(0, f'u {USER} - "Waystation" -')
            what = f"the user {USER}, in {', '.join(groups)}" if groups else f"the user {USER}"
        if lines and self.note_change("add", what):
            self.at(Path("/etc")).mkdir(exist_ok=True)
            self.run("systemd-sysusers", f"--root={self.root}", "--inline", *lines)

    def has_group(self, name: str) -> bool:
        return self._entry("group", name) is not None

    def make_folder(self, path: Path, mode: int, owner: str) -> None:
        if self.at(path).is_dir():
            self.hand_over(path, mode, owner, USER)
        elif self.note_change("create", path):
            self.at(path).mkdir(mode, parents=True)
            self._set_access(self.at(path), mode, owner, USER)

    def write(self, path: Path, content: bytes, mode: int = 0o644, group: str = ROOT) -> None:
        place = self.at(path)
        if place.is_file() and place.read_bytes() == content:
            return
        if self.note_change("update" if place.exists() else "create", path):
            place.parent.mkdir(parents=True, exist_ok=True)
            with new_file(place) as file:
                file.write(content)
                self._set_access(Path(file.name), mode, ROOT, group)

    def hand_over(self, path: Path, mode: int, owner: str, group: str) -> None:
        found = self.at(path).stat()
        wanted = mode, self._id("passwd", owner), self._id("group", group)
        is_right = (stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid) == wanted
        if not is_right and self.note_change("set", f"{path} to {owner}:{group} {mode:o}"):
            self._set_access(self.at(path), mode, owner, group)

    def reclaim(self, folder: Path) -> None:
        """Give the service what another user has left in its folder."""
        user, group = self._id("passwd", USER), self._id("group", USER)
        if not self.at(folder).is_dir():
            return
        # By descriptor, as the service could swap a folder for a link.
        for parent, folders, files, handle in os.fwalk(self.at(folder).resolve()):
            for name in {*folders, *files} - {"lost+found"}:
                if os.lstat(name, dir_fd=handle).st_uid != user and self.note_change(
                    "give", f"{Path(parent, name)} to {USER}"
                ):
                    os.chown(name, user, group, dir_fd=handle, follow_symlinks=False)

    def is_the_services(self, path: Path) -> bool:
        return self.at(path).stat().st_uid == self._id("passwd", USER)

    def service_can_read(self, path: Path, start: Path = Path("/")) -> bool:
        """Judged by modes, from `start` down. This path is a real one."""

        def allows(each: Path, bit: int) -> bool:
            found = each.stat()
            if found.st_uid == self._id("passwd", USER):
                return bool(found.st_mode & bit << 6)
            is_member = found.st_gid == self._id("group", USER)
            return bool(found.st_mode & bit << 3 * is_member)

        folders = [each for each in path.parents if each.is_relative_to(start)]
        return allows(path, stat.S_IROTH) and all(allows(each, stat.S_IXOTH) for each in folders)

    def remove(self, path: Path) -> None:
        if self.is_ours(path) and self.note_change("remove", path):
            self.at(path).unlink()

    def note_change(self, action: str, what: object) -> bool:
        """Returns whether to go ahead."""
        self.changes.append(Change(action, str(what)))
        return not self.dry_run

    def systemctl(self, *arguments: str) -> None:
        self.run("systemctl", *arguments, *([] if self.is_live else [f"--root={self.root}"]))

    def succeeds(self, verb: str, unit: str) -> bool:
        try:
            self.systemctl(verb, "--quiet", unit)
        except UserError:
            return False
        return True

    def run(self, *command: str) -> str:
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except FileNotFoundError:
            raise UserError(f"{command[0]} is missing. Install systemd's tools.") from None
        if done.returncode:
            raise UserError(f"`{' '.join(command[:3])}` failed: {done.stderr.strip()}")
        return done.stdout

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """New folders are open to the service whatever root's umask, and failures are explained."""
        umask = os.umask(0o022)
        try:
            yield
        except OSError as error:
            fix = "Use sudo." if os.geteuid() else "Mend that, and run this again."
            raise UserError(f"{error.filename or self.root}: {describe(error)}. {fix}") from None
        finally:
            os.umask(umask)

    def _set_access(self, place: Path, mode: int, owner: str, group: str) -> None:
        os.chown(place, self._id("passwd", owner), self._id("group", group))
        place.chmod(mode)

    def _id(self, database: str, name: str) -> int:
        entry = self._entry(database, name)
        return 0 if name == ROOT else int(entry[2]) if entry else -1

    def _members(self, group: str) -> list[str]:
        entry = self._entry("group", group)
        return entry[-1].split(",") if entry else []

    def _entry(self, database: str, name: str) -> list[str] | None:
        """From the file, as the C library knows nothing of another root."""
        file = self.at(Path("/etc", database))
        lines = file.read_text(errors="replace").splitlines() if file.exists() else []
        return next((line.split(":") for line in lines if line.startswith(f"{name}:")), None)
