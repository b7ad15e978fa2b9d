"""Writing TOML, so that any text stays one value."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Final

from waystation.times import DAY, format_time

_BARE_KEY: Final = re.compile(r"[A-Za-z0-9_-]+")


class Moment(int):
    """A time, which is spelt as a date where that says the same."""


def spell_key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else spell(key)


def spell(value: object) -> str:
    match value:
        case Moment():
            text = format_time(value) or ""
            return text[:10] if value % DAY == 0 else text.replace(".000Z", "Z")
        case str():
            return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
        case bool():
            return str(value).lower()
        case Mapping():
            pairs = (f"{spell_key(key)} = {spell(item)}" for key, item in value.items())
            return f"{{ {', '.join(pairs)} }}"
        case list():
            return f"[{', '.join(map(spell, value))}]"
        case datetime():
            return value.isoformat()
    return str(value)


def spell_table(heading: tuple[str, ...], settings: Mapping[str, object]) -> str:
    """Settings that are None are left out."""
    lines = [f"[{'.'.join(map(spell_key, heading))}]"]
    lines += [f"{spell_key(k)} = {spell(v)}" for k, v in settings.items() if v is not None]
    return "\n".join(lines) + "\n"
