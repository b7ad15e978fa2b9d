"""Typed access to one table of a config file, with faults that name the key and the fix."""

import hashlib
import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from datetime import date, tzinfo
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from waystation.errors import UserError, describe
from waystation.times import DAY, format_duration, parse_duration, parse_moment

T = TypeVar("T")

_MAX_SECRET_BYTES = 4096
_COMPARED_BYTES = 16 * 1024 * 1024
_SIZE = re.compile(r"\s*(\d{1,12}(?:\.\d{1,6})?)\s*(?:([kmgt])(i?))?b\s*", re.IGNORECASE)
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


class ConfigError(UserError):
    def __init__(self, key: str, fault: str, fix: str) -> None:
        super().__init__(f"{key}: {fault}. {fix}")


def suggest(word: str, known: Collection[str]) -> str:
    """A fix for a word that is not among the known ones."""
    if close := get_close_matches(word.lower(), known, n=1):
        return f"Did you mean {close[0]}?"
    return f"Use one of: {', '.join(sorted(known)[:20])}." if known else "There is none yet."


def digest(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode()).digest()


class Table:
    """Remembers which keys were asked for, so that `finish` can refuse all others."""

    def __init__(self, data: Mapping[str, Any], name: str = "", folder: Path = Path()) -> None:
        self._data = data
        self._name = name
        self.folder = folder
        self._known: set[str] = set()
        self._children: list[Table] = []
        self._files: dict[str, bytes] = {}  # digests of those that its keys name

    def signature(self, without: Collection[str] = ()) -> bytes:
        """It changes with the settings, and with the files that were named as they were read."""
        data = sorted((key, repr(item)) for key, item in self._data.items() if key not in without)
        return digest(data, sorted({*self._file_digests()}))

    def fault(self, key: str, fault: str, fix: str) -> ConfigError:
        return ConfigError(self._full_name(key), fault, fix)

    def missing(self, key: str, example: str) -> ConfigError:
        for name in self.unread():
            if get_close_matches(name.lower(), [key], cutoff=0.65):
                return self.fault(name, "unknown key", f"Did you mean {key}?")
        return self.fault(key, "is missing", f"Add it, such as: {key} = {example}")

    def text(self, key: str) -> str | None:
        value = self._get(key, str, "Write it as text, in quotes.")
        if value is not None and (not value.strip() or "\0" in value):
            raise self.fault(key, "is blank or holds a NUL", "Give it a value, or remove it.")
        return value

    def required_text(self, key: str, example: str) -> str:
        value = self.text(key)
        if value is None:
            raise self.missing(key, f'"{example}"')
        return value

    def choice(self, key: str, options: Collection[str]) -> str | None:
        value = self.text(key)
        if value is not None and value not in options:
            raise self.fault(key, f"{value!r} is not known", suggest(value, options))
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        value = self._get(key, bool, "Write true or false, without quotes.")
        return default if value is None else value

    def integer(self, key: str, low: int, high: int) -> int | None:
        fix = f"Write a whole number from {low} to {high}, without quotes."
        value = self._get(key, int, fix)
        if value is not None and not low <= value <= high:
            raise self.fault(key, f"{value} is out of range", fix)
        return value

    def duration(self, key: str, low: int = 1, high: int = 36_500 * DAY) -> int | None:
        fix = 'Write a number and a unit in quotes, such as "90s", "15m", "1h" or "30d".'
        text = self._get(key, str, fix)
        if text is None:
            return None
        try:
            value = parse_duration(text)
        except ValueError as error:
            raise self.fault(key, str(error), fix) from None
        if not low <= value <= high:
            limits = f"Use {format_duration(low)} to {format_duration(high)}."
            raise self.fault(key, f"{text!r} is out of range", limits)
        return value

    def size(self, key: str, low: int) -> int | None:
        """In bytes. A b in lower case after a capital would be bits."""
        fix = 'Write it in bytes, like "500kB" or "1.5GiB".'
        if (text := self._get(key, str, fix)) is None:
            return None
        if not (match := _SIZE.fullmatch(text)) or re.search("[KMG]i?b", text):
            raise self.fault(key, f"{text!r} is not a size", fix)
        number, prefix, binary = match.groups()
        power = " kmgt".index((prefix or " ").lower())
        size: int = round(float(number) * (1024 if binary else 1000) ** power)
        if size < low:
            raise self.fault(key, "is too small", f'Allow at least "{low // 1000}kB".')
        return size

    def number(self, key: str) -> float | None:
        if type(self._data.get(key)) is int:
            return self._get(key, int, "")
        value = self._get(key, float, "Write a number, without quotes.")
        if value is not None and not math.isfinite(value):
            raise self.fault(key, "is not finite", "Write an ordinary number.")
        return value

    def array(self, key: str, kind: type[T], example: str) -> list[T] | None:
        """A single value counts as a list of one, and a whole number as a float."""
        self._known.add(key)
        value = self._data.get(key)
        items: list[Any] = value if isinstance(value, list) else [value]
        kinds = (int, float) if kind is float else (kind,)
        if value is not None and any(type(item) not in kinds for item in items):
            raise self.fault(key, "has the wrong type", f"Write it like: {key} = {example}")
        return None if value is None else items

    def table_array(self, key: str) -> list["Table"]:
        """Each table in a list. Call `finish` on each."""
        name = self._full_name(key)
        items = self.array(key, dict, "[{ ... }, { ... }]") or []
        return [self._child(item, f"{name}[{n}]") for n, item in enumerate(items, 1)]

    def moment(self, key: str) -> int | None:
        """A TOML date, taken in UTC, or a date and time with its offset. Quotes do no harm."""
        self._known.add(key)
        if (value := self._data.get(key)) is None:
            return None
        try:
            return parse_moment(value.isoformat() if isinstance(value, date) else str(value))
        except ValueError as error:
            raise self.fault(key, "is not a moment", f"Please {error}.") from None

    def is_table(self, key: str) -> bool:
        return isinstance(self._data.get(key), dict)

    def zone(self, key: str) -> tzinfo | None:
        name = self.text(key)
        if name is None:
            return None
        from zoneinfo import ZoneInfo  # few need it, and it is large

        try:
            return ZoneInfo(name)
        except (KeyError, ValueError, OSError, RecursionError):
            fix = 'Use a name from the tz database, such as "Africa/Nairobi" or "UTC".'
            raise self.fault(key, f"{name!r} is not a known time zone", fix) from None

    def path(self, key: str) -> Path | None:
        text = self.text(key)
        return None if text is None else self.folder / text

    def file(self, key: str) -> Path | None:
        """A file that must be readable. A systemd credential of that name comes first."""
        name = self.text(key)
        if name is None:
            return None
        folders = [os.environ.get("CREDENTIALS_DIRECTORY"), self.folder]
        candidates = [Path(folder, name) for folder in folders if folder]
        path = next((path for path in candidates if os.access(path, os.R_OK)), candidates[-1])
        try:
            with path.open("rb") as file:
                self._files[key] = hashlib.blake2b(file.read(_COMPARED_BYTES)).digest()
        except OSError as error:
            fix = "Create it or correct the path, and let this user read it."
            raise self.fault(key, f"cannot read {path}: {describe(error)}", fix) from None
        return path

    def secret(self, key: str) -> str | None:
        """The one line in the file that the key names."""
        path = self.file(key)
        if path is None:
            return None
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            secret = file.read(_MAX_SECRET_BYTES + 1).strip()
        if not 0 < len(secret) <= _MAX_SECRET_BYTES or not secret.isprintable():
            fault = f"{path} does not hold one line of UTF-8 text"
            raise self.fault(key, fault, "Put the secret in it, and nothing else.")
        return secret

    def table(self, key: str) -> "Table":
        data = self._get(key, dict, f"Write it as a table: [{self._full_name(key)}]")
        return self._child(data or {}, self._full_name(key))

    def tables(self, key: str) -> Iterator[tuple[str, "Table"]]:
        """Each [key.NAME] table, with its name."""
        parent = self.table(key)
        for name, value in parent._data.items():
            if not isinstance(value, dict):
                fix = f"Put it under a heading with a name of your choice: [{key}.NAME]"
                raise parent.fault(name, "is not a table", fix)
            yield name, parent.table(name)

    def signature_of(self, *keys: str) -> bytes:
        """Of the tables under these keys, once they are read."""
        names = {*map(self._full_name, keys)}
        found = {each.signature() for each in self._children if each._name in names}
        return digest([key in self for key in keys], sorted(found))

    def unread(self) -> list[str]:
        return [key for key in self._data if key not in self._known]

    def __contains__(self, key: str) -> bool:
        return key in self._data

    def finish(self, hint: str = "") -> None:
        if unknown := self.unread():
            raise self.fault(unknown[0], "unknown key", suggest(unknown[0], self._known) + hint)

    def _child(self, data: Mapping[str, Any], name: str) -> "Table":
        self._children.append(child := Table(data, name, self.folder))
        return child

    def _file_digests(self) -> Iterator[tuple[str, str, bytes]]:
        yield from ((self._name, *each) for each in self._files.items())
        for child in self._children:
            yield from child._file_digests()

    def _get(self, key: str, kind: type[T], fix: str) -> T | None:
        self._known.add(key)
        value = self._data.get(key)
        if value is not None and type(value) is not kind:
            raise self.fault(key, "has the wrong type", fix)
        return value

    def _full_name(self, key: str) -> str:
        shown = key if _BARE_KEY.fullmatch(key) else repr(key)
        return f"{self._name}.{shown}" if self._name else shown
