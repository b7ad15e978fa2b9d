"""Putting changed devices into a config's text, and leaving the rest of it as it is."""

import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final, TypeAlias

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Table

from waystation.config.spelling import spell, spell_table
from waystation.errors import UserError

Settings: TypeAlias = dict[str, Any]

_HEADING: Final = re.compile(r"^(?=[ \t]*\[(?!\[))", re.MULTILINE)


def with_devices(text: str, data: Settings, devices: Mapping[str, Settings]) -> str:
    """`data` is what the text says now, and `devices` are the tables that it is to have."""
    if "\r\n" in text:
        return with_devices(text.replace("\r\n", "\n"), data, devices).replace("\n", "\r\n")
    old, wanted = data.get("devices", {}), {**data, "devices": devices}
    for edit in (_table_by_table, _as_a_whole):
        with suppress(TOMLKitError, ValueError, KeyError):
            if tomllib.loads(edited := edit(text, old, devices)) == wanted:
                return edited
    raise UserError(
        "The devices are laid out in a way that cannot be edited safely. "
        "Give each a heading of its own, such as [devices.collar-7]."
    )


def _table_by_table(text: str, old: Settings, new: Mapping[str, Settings]) -> str:
    """tomlkit takes a minute over a large config, so it is shown only the tables that change."""
    changed = {name for name in old if old[name] != new[name]}
    blocks = _HEADING.split(text if text.endswith("\n") else f"{text}\n")
    for number, block in enumerate(blocks if changed else ()):
        heading = tomllib.loads(block.partition("\n")[0]) if block.lstrip()[:1] == "[" else {}
        for name, below in heading.get("devices", {}).items():
            if name in changed and not below:
                blocks[number] = _edit_block(block, name, old[name], new[name])
    added = (spell_table(("devices", name), new[name]) for name in new if name not in old)
    return "\n".join(["".join(blocks), *added])


def _edit_block(block: str, name: str, old: Settings, new: Settings) -> str:
    """The comments at its end are about what follows, so a new key goes above them."""
    lines = block.split("\n")
    end = max(n for n, line in enumerate(lines, 1) if line.strip()[:1] not in ("", "#"))
    document = tomlkit.parse("\n".join([*lines[:end], ""]))
    _update(_devices_of(document)[name], old, new)
    return document.as_string() + "\n".join(lines[end:])


def _as_a_whole(text: str, old: Settings, new: Mapping[str, Settings]) -> str:
    """For devices that are written as inline tables or dotted keys."""
    document = tomlkit.parse(text)
    _update(_devices_of(document), old, new)
    return document.as_string()


def _devices_of(document: tomlkit.TOMLDocument) -> Any:
    return document["devices"]


def _update(table: Any, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    for key in old.keys() - new.keys():
        comment = _comment_on(table, key) if isinstance(table, Table) else ""
        del table[key]
        if comment:
            table.add(tomlkit.comment(comment.lstrip("# ")))
    for key, value in new.items():
        if (before := old.get(key)) == value:
            continue
        if isinstance(before, dict) and isinstance(value, dict):
            _update(table[key], before, value)
        elif key == "assignments" and isinstance(before, list):
            _update_list(table[key], before, value)
        else:
            table[key] = _item(value)


def _comment_on(table: Any, key: str) -> str:
    return str(table.item(key).trivia.comment)


def _update_list(items: Any, old: list[Settings], new: list[Settings]) -> None:
    for number, (was, now) in enumerate(zip(old, new, strict=False)):
        if isinstance(items, AoT):
            _update(items[number], was, now)
        elif was != now:
            items[number] = _item(now)
    for _ in old[len(new) :]:
        del items[-1]
    for added in new[len(old) :]:
        items.append(_table(added) if isinstance(items, AoT) else _item(added))
    if len(new) > 1 and "\n" not in items.as_string():
        items.multiline(True)


def _item(value: object) -> Any:
    return tomlkit.value(spell(value))


def _table(settings: Settings) -> Any:
    return {key: _item(value) for key, value in settings.items()}
