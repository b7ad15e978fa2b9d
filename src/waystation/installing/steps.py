"""Installing and uninstalling. All checks come before the first change."""

import os
import shutil
import time
from collections.abc import Collection
from pathlib import Path
from typing import Final

from waystation.errors import UserError
from waystation.installing import access, units
from waystation.installing.box import Box
from waystation.installing.configs import Chosen
from waystation.installing.layout import COMMAND, CONFIGS, GATEWAY, USER, Role
from waystation.installing.program import Program

_LOG_LINES: Final = "15"


def check_box(box: Box, verb: str) -> None:
    if os.geteuid() != 0 and not box.dry_run:
        # By its full path, as sudo has a PATH of its own.
        raise UserError(f"This needs root. Run: sudo {Program.running().script} {verb}")
    if box.is_live and not box.dry_run and not Path("/run/systemd/system").is_dir():
        fix = "Without it, have your own supervisor start `waystation run`."
        raise UserError(f"systemd is not running on this machine. {fix}")


def install(box: Box, role: Role, chosen: Chosen, credentials: Collection[str]) -> None:
    program, folders = Program.running(), chosen.written_folders().values()
    program.check(box)
    access.check_folders(box, chosen)
    access.check_files(box, role, chosen, credentials)
    units.check(box, role)
    paths = units.paths_text(program, folders)
    credentials = sorted({*credentials, *units.credentials(box, role)})

    radio = ["bluetooth"] if box.has_group("bluetooth") else []
    box.add_user(["dialout", *radio] if role == GATEWAY else [])
    access.give_folders(box, chosen)
    access.give_files(box, role, chosen, credentials)
    program.put_on_path(box)
    units.write(box, role, paths, credentials)
    is_changed = bool(box.changes)
    if not box.succeeds("is-enabled", role.unit) and box.note_change("enable", role.unit):
        box.systemctl("enable", role.unit)
    if box.is_live:
        _tell_the_system(box, role)
        _start(box, role, restart=is_changed)
    for home in program.in_homes[:1]:
        box.notes.append(f"The service runs the program in {home}. Do not move or remove that.")
    if box.is_ours(role.other.unit_file) and not units.runs(box, role.other, program):
        box.notes.append(f"Upgrade the {role.other.name} too: {role.other.command('install')}")


def uninstall(box: Box, role: Role) -> None:
    if box.is_ours(role.unit_file):
        if box.is_live and box.note_change("stop", role.unit):
            box.systemctl("stop", role.unit)
        if box.succeeds("is-enabled", role.unit) and box.note_change("disable", role.unit):
            box.systemctl("disable", role.unit)
    units.remove(box, role)
    if box.is_ours(role.other.unit_file):
        box.notes.append(f"The {role.other.name} stays until: {role.other.command('uninstall')}")
    else:
        box.remove(COMMAND)
    if box.changes:
        if box.is_live:
            _tell_the_system(box, role)
        kept = f"the data, {CONFIGS}, the user {USER}, and {Program.running().script}"
        box.notes.append(f"Kept: {kept}.")


def _tell_the_system(box: Box, role: Role) -> None:
    if box.dry_run:
        return
    os.sync()  # the power may be pulled as soon as we return
    box.systemctl("daemon-reload")
    # A container has no udev.
    if role == GATEWAY and shutil.which("udevadm") and Path("/run/udev/control").exists():
        box.run("udevadm", "control", "--reload")
        box.run("udevadm", "trigger", "--subsystem-match=tty")


def _start(box: Box, role: Role, *, restart: bool) -> None:
    is_active = box.succeeds("is-active", role.unit)
    if is_active and not restart and (box.dry_run or box.succeeds("reload", role.unit)):
        return
    began = time.time()
    if box.note_change("restart" if is_active else "start", role.unit):
        try:
            box.systemctl("restart", role.unit)
        except UserError:
            options = ("--output=cat", f"--since=@{began:.3f}", f"--lines={_LOG_LINES}")
            log = box.run("journalctl", f"--unit={role.unit}", *options).strip()
            fix = "It keeps trying, so it starts once that is mended."
            raise UserError(f"{role.unit} is installed, but did not start:\n{log}\n{fix}") from None
