"""Letting the service read its config's files and write its folders, and no more."""

import re
import stat
from collections.abc import Collection
from pathlib import Path
from typing import Final

from waystation.config.table import ConfigError, suggest
from waystation.errors import UserError
from waystation.installing import configs, units
from waystation.installing.box import ROOT, Box
from waystation.installing.configs import Chosen
from waystation.installing.layout import CONFIGS, DATA, USER, Role, is_hidden

_CREDENTIAL_NAME: Final = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")
_OF_A_STORE: Final = re.compile(r".+\.(db(-wal|-shm|-lock)?|sock)|unused-.+|lost\+found")


def check_folders(box: Box, chosen: Chosen) -> None:
    written = chosen.written_folders()
    for key, place in (written | chosen.source_places()).items():
        if is_hidden(place):
            fault = f"{place} is in a home or temporary folder, which the service cannot see"
            raise ConfigError(key, fault, f"Use a place under {DATA}, /srv, /mnt or /media.")
    for key, folder in written.items():
        if folder.resolve() == CONFIGS or not _may_take_over(box, folder):
            fault = f"the service must own {folder}, which holds other things"
            raise ConfigError(key, fault, f"Give it a folder of its own, such as {DATA}.")


def check_files(box: Box, role: Role, chosen: Chosen, credentials: Collection[str]) -> None:
    files = chosen.files()
    secrets = [str(each) for each in files if _CREDENTIAL_NAME.fullmatch(str(each))]
    for name in set(credentials) - set(secrets):
        fault = f"The config names no file {name} beside it, so that cannot be a credential."
        raise UserError(f"{fault} {suggest(name, secrets)}")
    kept = {*credentials, *units.credentials(box, role)}
    if box.is_ours(role.other.unit_file) and box.at(role.other.config).exists():
        theirs = configs.installed(box, role.other).files()
        for name in {*kept, *units.credentials(box, role.other)}:
            if Path(name) in files and Path(name) in theirs:
                fault = f"Gateway and receiver both name {name}, but a credential is one unit's."
                raise UserError(f"{fault} Give each a copy under a name of its own.")
    for file in files:
        _check_file(box, chosen, file, is_credential=str(file) in kept)


def give_folders(box: Box, chosen: Chosen) -> None:
    box.make_folder(CONFIGS, stat.S_ISGID | 0o750, ROOT)  # so that new files get its group
    folders = {DATA, *chosen.written_folders().values()}
    for folder in sorted(each for each in folders if folders.isdisjoint(each.parents)):
        box.make_folder(folder, 0o700, USER)
        box.reclaim(folder)


def give_files(box: Box, role: Role, chosen: Chosen, credentials: Collection[str]) -> None:
    for name in (each for each in chosen.files() if _is_inside(box, each)):
        origin = chosen.folder / name
        for parent in reversed(name.parents[:-1]):
            box.make_folder(CONFIGS / parent, stat.S_ISGID | 0o750, ROOT)
        mode = 0o750 if origin.stat().st_mode & stat.S_IXUSR else 0o640
        access = (0o600, ROOT) if str(name) in credentials else (mode, USER)
        _give(box, CONFIGS / name, origin.read_bytes(), *access)
    if _is_inside(box, Path(role.config.name)):
        _give(box, role.config, chosen.text.encode(), 0o640, USER)


def _is_inside(box: Box, name: Path) -> bool:
    """What a link leads to, as a certificate's may, is someone else's to own."""
    folder = box.at(CONFIGS).resolve()
    return not name.is_absolute() and (folder / name).resolve().is_relative_to(folder)


def _give(box: Box, path: Path, content: bytes, mode: int, group: str) -> None:
    if box.at(path).exists():
        box.hand_over(path, mode, ROOT, group)
    else:
        box.write(path, content, mode, group)


def _check_file(box: Box, chosen: Chosen, name: Path, *, is_credential: bool) -> None:
    origin, move = chosen.folder / name, f"Put it in {CONFIGS}, and name it without a folder."
    if ".." in name.parts:
        raise UserError(f"{name} lies outside the config's folder. {move}")
    place = name if name.is_absolute() else box.at(CONFIGS / name)
    if place.exists() and place.read_bytes() != origin.read_bytes():
        fix = "Move it aside, or give the new one another name."
        raise UserError(f"{CONFIGS / name} differs from {origin}, and is never overwritten. {fix}")
    if not (_is_inside(box, name) or is_credential):
        real = place.resolve()
        if is_hidden(real) or not box.service_can_read(real):
            raise UserError(f"The service could not read {real}. {move}")


def _may_take_over(box: Box, folder: Path) -> bool:
    place = box.at(folder)
    if folder.is_relative_to(DATA) or not place.is_dir() or box.is_the_services(folder):
        return True
    return all(_OF_A_STORE.fullmatch(each.name) for each in place.iterdir())
