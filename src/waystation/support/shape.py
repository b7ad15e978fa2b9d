"""A config's shape: which keys are set, with only the values that can give nothing away."""

import re
from contextlib import suppress
from typing import Any, Final
from urllib.parse import urlsplit

from waystation import plugins
from waystation.support.wording import LEFT_OUT, Wording

_MAX_ENTRIES: Final = 200  # of each table or list
_MAX_DEPTH: Final = 6
_NAMED_TABLES: Final = ("sources", "upstreams")  # whose names the logs need
_AMOUNT: Final = r"(\d{1,6}(\.\d{1,3})? ?(ms|[smhd]|[kMGT]?i?B) ?){1,3}"
_SHOWN: Final = {
    key: re.compile(pattern)
    for keys, pattern in {
        "baud": r"\d{2,7}",
        "mode": r"[78][NEO][12]",
        "protocol": r"5|3\.1\.1",
        "trust": "auto|system",
        "windows": r"\d\d:\d\d-\d\d:\d\d",
        "port": r"/dev/tty[A-Za-z]{1,4}\d{1,2}|/dev/serial\d",
        "heartbeat future_tolerance clock_wait after keep_alive download_interval": _AMOUNT,
        "raw keys results max_size daily_budget monthly_budget rollups": _AMOUNT,
    }.items()
    for key in keys.split()
}
_SCHEMES: Final = ("ws", "wss", "http", "https", "mqtt", "mqtts", "tcp", "ssl", "postgresql")
_PUBLIC_HOSTS: Final = ("127.0.0.1", "localhost", "0.0.0.0", "::1", "::")


def part_names(settings: dict[str, Any]) -> set[str]:
    tables = {kind: settings.get(kind) for kind in _NAMED_TABLES}
    return {
        f"{kind}.{name}{end}"
        for kind, table in tables.items()
        if isinstance(table, dict)
        for name in table
        for end in ("", ".heartbeats")
    }


def shape_of(value: Any, wording: Wording, path: tuple[str, ...] = ()) -> Any:
    if isinstance(value, bool):
        return value
    if len(path) > _MAX_DEPTH:
        return LEFT_OUT
    key = path[-1] if path else ""
    if isinstance(value, dict):
        keeps_names = len(path) == 1 and key in _NAMED_TABLES
        return {
            name if keeps_names or wording.is_literal(name) else f"#{number}": shape_of(
                item, wording, (*path, name)
            )
            for number, (name, item) in enumerate(list(value.items())[:_MAX_ENTRIES], 1)
        }
    if isinstance(value, list):
        shapes = [shape_of(item, wording, path) for item in value[:_MAX_ENTRIES]]
        return shapes if key in _SHOWN or any(isinstance(s, dict) for s in shapes) else LEFT_OUT
    text = str(value)
    if key in ("url", "listen", "database"):
        return _address(text if "://" in text or key != "listen" else f"//{text}")
    if key in ("type", "profile"):
        is_plug_in = any(text in plugins.available(k) for k in ("sources", "upstreams", "profiles"))
        return text if is_plug_in or wording.is_literal(text) else LEFT_OUT
    return value if key in _SHOWN and _SHOWN[key].fullmatch(text) else LEFT_OUT


def _address(text: str) -> str:
    """Even a host's name can be a secret, as some web hooks' are."""
    with suppress(ValueError):
        url = urlsplit(text)
        if "@" not in text and url.hostname and url.scheme in ("", *_SCHEMES):
            host = url.hostname if url.hostname in _PUBLIC_HOSTS else LEFT_OUT
            return f"{url.scheme}://{host}{f':{url.port}' if url.port else ''}".removeprefix("://")
    return LEFT_OUT
