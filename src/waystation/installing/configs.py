"""Choosing the service's config, and finding the files and folders that it names."""

import os
import socket
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Final

import tomlkit
from msgspec import Struct, field

from waystation.config import templates
from waystation.config.database import is_address
from waystation.config.files import parse_toml
from waystation.config.gateway import GatewayConfig
from waystation.config.receiver import ReceiverConfig
from waystation.errors import UserError
from waystation.installing.box import Box
from waystation.installing.layout import CONFIGS, DATA, GATEWAY, Role, is_hidden

Load = Callable[[Path], GatewayConfig | ReceiverConfig]

_FILE_KEYS: Final = ("profile", "command", "file")
_RECEIVED: Final = DATA / "received.db"


class Chosen(Struct):
    text: str
    folder: Path  # where the files that it names are now
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.settings = parse_toml(self.text)

    def files(self) -> list[Path]:
        """As it spells them."""
        names = {Path(os.path.normpath(each)) for each in _file_names(self.settings)}
        return sorted(name for name in names if os.path.isfile(self.folder / name))  # noqa: PTH113

    def written_folders(self) -> dict[str, Path]:
        """By the key that decides each."""
        if "gateway" in self.settings:
            return {"gateway.data_dir": CONFIGS / self.settings["gateway"].get("data_dir", "data")}
        database = self.settings.get("receiver", {}).get("database", _RECEIVED.name)
        folders = {} if is_address(database) else {"receiver.database": (CONFIGS / database).parent}
        beside = folders.get("receiver.database", CONFIGS)
        for name, source in self.settings.get("sources", {}).items():
            own = source.get("unused_dir", beside / f"unused-{name}")
            folders[f"sources.{name}.unused_dir"] = CONFIGS / own
        return folders

    def source_places(self) -> dict[str, Path]:
        return {key: CONFIGS / table[leaf] for key, table, leaf in _places(self.settings)}


def installed(box: Box, role: Role) -> Chosen:
    return Chosen(_read(box.at(role.config)), box.at(CONFIGS))


def choose(box: Box, role: Role, given: Path | None, load: Load) -> Chosen:
    """The one that is given, else the installed one, else one in this folder, else a new one."""
    target, here = box.at(role.config), Path(role.config.name)
    if given is None and not target.exists() and here.exists():
        given = here
    if given is not None and given.resolve() != target.resolve():
        chosen = _adopt(box, given, load(given))
        if target.exists() and _read(target) != chosen.text:
            fix = "Edit that one and leave out -c, or move it aside."
            raise UserError(f"{role.config} differs from {given}, and is never overwritten. {fix}")
        return chosen
    if given is not None or target.exists():
        load(target)
        return installed(box, role)
    if role != GATEWAY:
        return Chosen(templates.receiver_text(_RECEIVED), box.at(CONFIGS))
    name = socket.gethostname().partition(".")[0] or role.name
    box.notes.append(f"The gateway's id is {name}. Change it in {role.config} before it delivers.")
    return Chosen(templates.gateway_text(name, DATA), box.at(CONFIGS))


def _adopt(box: Box, path: Path, config: GatewayConfig | ReceiverConfig) -> Chosen:
    """A copy that means the same in its new folder, but for a store that the service can write."""
    document, folder = tomlkit.parse(_read(path)), path.absolute().parent
    for _, table, leaf in _places(document):
        if not Path(table[leaf]).is_absolute():
            table[leaf] = str(folder / table[leaf])
    if isinstance(config, GatewayConfig):
        table, key, new = document["gateway"], "data_dir", DATA
    else:
        table, key, new = document.setdefault("receiver", {}), "database", _RECEIVED
    old = table.get(key, "")
    is_shared = isinstance(config, ReceiverConfig) and config.database is not None
    if not is_shared and (not Path(old).is_absolute() or is_hidden(Path(old))):
        table[key] = str(new)
        if config.store_path.exists():
            box.notes.append(
                f"The service has a store of its own. The records in {config.store_path} stay "
                "there, and are delivered only while its own config is run."
            )
    box.notes.append(
        f"The service runs a copy of {path}. Remove the original, as commands in its folder use it."
    )
    return Chosen(tomlkit.dumps(document), folder)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def _places(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any, str]]:
    """Ports and watched folders: the full key, its table, and the key within that."""
    for kind in ("sources", "upstreams"):
        for name, table in settings.get(kind, {}).items():
            leaf = "path" if table.get("type") == "folder" else "port"
            if isinstance(table.get(leaf), str):
                yield f"{kind}.{name}.{leaf}", table, leaf


def _file_names(value: object, is_file: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            names_files = key.endswith(("_file", "_files")) or key in _FILE_KEYS
            is_table = isinstance(item, dict) and not key.endswith("_files")
            yield from _file_names(item, is_file or (names_files and not is_table))
    elif isinstance(value, list):
        for item in value:
            yield from _file_names(item, is_file)
    elif isinstance(value, str) and is_file:
        yield value
