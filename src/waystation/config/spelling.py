"""Writing TOML, so that any text stays one value. tomlkit is too slow for thousands of tables."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Final

from waystation.times import DAY

_BARE_KEY: Final = re.compile(r"[A-Za-z0-9_-]+")


def toml_moment(at: int) -> date:
    """A plain date where that says the same."""
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=at)
    return moment if at % DAY else moment.date()


def spell_key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else spell(key)


def spell(value: object) -> str:
    match value:
        case str():
            return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
        case bool():
            return str(value).lower()
        case Mapping():
            pairs = (f"{spell_key(key)} = {spell(item)}" for key, item in value.items())
            return f"{{ {', '.join(pairs)} }}"
        case [Mapping(), Mapping(), *_]:
            return "[\n" + "".join(f"    {spell(item)},\n" for item in value) + "]"
        case list():
            return f"[{', '.join(map(spell, value))}]"
        case date():
            return value.isoformat().replace("+00:00", "Z")
    return str(value)


def spell_table(heading: tuple[str, ...], settings: Mapping[str, object]) -> str:
    """Settings that are None are left out."""
    lines = [f"[{'.'.join(map(spell_key, heading))}]"]
    lines += [f"{spell_key(k)} = {spell(v)}" for k, v in settings.items() if v is not None]
    return "\n".join(lines) + "\n"
