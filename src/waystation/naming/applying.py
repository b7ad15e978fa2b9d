"""Changing a config's devices, and putting the change in force or else taking it back."""

import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Final, Literal, TypeAlias

from msgspec import Struct

from waystation import control, times
from waystation.config import gateway, receiver
from waystation.config.files import ConfigFile
from waystation.derive.service import settle
from waystation.errors import UserError
from waystation.naming import changes, files
from waystation.naming.changes import Posting
from waystation.naming.editing import Settings, with_devices
from waystation.naming.files import Config
from waystation.receiver.loading import assign_all
from waystation.store import opening
from waystation.store.database import StoreInUseError
from waystation.views.devices import present
from waystation.writing import open_writer

# Where the change is in force: in a running daemon, in the store, or only in the file.
Reach: TypeAlias = Literal["daemon", "store", "file"]

_BOM: Final = "\ufeff"
_STARTING_SECONDS: Final = 15


class Draft(Struct):
    """A change puts new tables into `devices`, and alters none in place."""

    config: Config  # as it was
    devices: dict[str, Settings]
    now: int
    notes: list[str] = []  # of what was asked for and is not done

    def post(self, name: str, table: Settings, posting: Posting, *, is_listed: bool) -> Settings:
        table = (changes.enrol if is_listed else changes.assign)(table, posting, self.now)
        if (shortfall := changes.shortfall(table, posting, self.now)) is not None:
            self.notes.append(f"{name} {shortfall}")
        return table


class Applied(Struct):
    config: Config
    reach: Reach
    before: dict[str, Settings]
    changed: dict[str, Settings]
    head: int  # of the store's change sequence, before
    notes: list[str]


def change_devices(path: Path, change: Callable[[Draft], None]) -> Applied:
    with files.exclusive(path):
        config = _load(ConfigFile(path))
        text = path.read_bytes().decode()
        body = text.removeprefix(_BOM)
        data = tomllib.loads(body)
        before = data.get("devices", {})
        with opening.for_reading(config) as store:
            now, head = present(config, store), store.records.head()
        change(draft := Draft(config, dict(before), now - now % times.SECOND))
        changed = {name: each for name, each in draft.devices.items() if each != before.get(name)}
        if not changed:
            return Applied(config, "file", before, changed, head, draft.notes)
        edited = text.removesuffix(body) + with_devices(body, data, draft.devices)
        try:
            config = files.write_config(path, edited)
            try:
                return Applied(config, _put_in_force(config), before, changed, head, draft.notes)
            except UserError:
                files.restore(path, text)
                raise
        except UserError as error:
            raise UserError(f"{error}\n{path} is left as it was.") from None


def _load(file: ConfigFile) -> Config:
    if file.is_receiver:
        return receiver.load(file, links=False)
    return gateway.load(file, links=False, profiles=False)


def _put_in_force(config: Config) -> Reach:
    deadline = time.monotonic() + _STARTING_SECONDS
    while True:
        with control.connect(config.store_path) as client:
            if client is not None:
                control.reload(client, config.path)
                return "daemon"
        is_shared = isinstance(config, receiver.ReceiverConfig) and config.database is not None
        if not (is_shared or config.store_path.exists()):
            return "file"
        try:
            apply_to_store(config)
            return "store"
        except StoreInUseError:  # by a daemon that is starting, perhaps from the old config
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def apply_to_store(config: Config) -> None:
    """Do what a daemon would do with the config's devices."""
    if isinstance(config, gateway.GatewayConfig):
        with open_writer(config):
            return
    with opening.for_writing(config) as store:
        assign_all(store, config)
        settle(store, config.time_rules, config.plan, times.now())
