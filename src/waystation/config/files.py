"""Reading a config file, and telling a gateway's from a receiver's."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Final

from waystation import values
from waystation.config.table import ConfigError, Table
from waystation.errors import UserError, describe

_MAX_BYTES: Final = 32 * 1024 * 1024
_MAX_DEPTH: Final = 64
_TOO_DEEP: Final = f"it is nested more than {_MAX_DEPTH} deep"
# tomllib's time and memory grow with the square of the number of a key's parts.
_LONG_KEY: Final = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{_MAX_DEPTH}}}"""
)
_BAD_NAME: Final = (
    "is not a usable name",
    f"Use 1 to {values.MAX_NAME_LENGTH} printable characters.",
)


class ConfigFile:
    """Collects a fault per table, so that one run of `check` shows them all."""

    def __init__(self, path: Path) -> None:
        self.path = path
        data = _parse(path)
        self.root = Table(data, "", path.absolute().parent)
        self.is_receiver = "gateway" not in data and (
            "gateways" in data or bool(get_close_matches("receiver", data, cutoff=0.8))
        )
        self._faults: list[ConfigError] = []

    @contextmanager
    def section(self, table: Table | None = None) -> Iterator[None]:
        """Note a fault in the block, or an unknown key left in the table, and carry on."""
        try:
            yield
            if table is not None:
                table.finish()
        except ConfigError as fault:
            self._faults.append(fault)

    def tables(self, key: str) -> Iterator[tuple[str, Table]]:
        """The [key.NAME] tables."""
        with self.section():
            for name, table in self.root.tables(key):
                if not values.is_name(name):
                    raise ConfigError(f"{key}.{name[:40]!r}", *_BAD_NAME)
                yield name, table

    def raise_faults(self) -> None:
        if self._faults:
            raise UserError("\n".join(f"{self.path}: {fault}" for fault in self._faults))


def read_name(table: Table, key: str) -> str | None:
    name = table.text(key)
    if name is not None and not values.is_name(name):
        raise table.fault(key, *_BAD_NAME)
    return name


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError, also for what is too deep or too large to be named in a fault."""
    if _LONG_KEY.search(text):
        raise ValueError(_TOO_DEEP)
    try:
        data = tomllib.loads(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    _check_bounds(data, "", _MAX_DEPTH)
    return data


def _check_bounds(value: object, key: str, depth: int) -> None:
    if depth < 0:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, dict):
        for name, item in value.items():
            _check_bounds(item, name, depth - 1)
    elif isinstance(value, list):
        for item in value:
            _check_bounds(item, key, depth - 1)
    elif isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise ValueError(f"the number of {key[:40]!r} does not fit in 64 bits")


def _parse(path: Path) -> dict[str, object]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_BYTES + 1)
        if len(text) > _MAX_BYTES:
            raise UserError(f"{path} is over {_MAX_BYTES >> 20} MiB, so it is not a config.")
        return parse_toml(text)
    except OSError as error:
        is_closed = isinstance(error, PermissionError)
        fix = "Run this with sudo." if is_closed else "Name the config file with -c FILE."
        raise UserError(f"Cannot read {path}: {describe(error)}. {fix}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from None
    except ValueError as error:
        fix = 'Settings are written key = "text", with straight quotes and plain spaces.'
        raise UserError(f"{path} is not valid TOML: {error}. {fix}") from None
