"""Records as InfluxDB's line protocol, with timestamps in nanoseconds."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Final
from urllib.parse import quote

import msgspec

from waystation.identity import format_key
from waystation.model import FLAG_NAMES, RESULT_KINDS, Record
from waystation.upstreams.interface import Page, Sender
from waystation.upstreams.points import fine_time, is_rounded_by_float, overwriting_facts
from waystation.views.results import TIME_NAMES

# A value with one of these names, or with one that starts with "_", goes under "values/".
_TAKEN: Final = frozenset(
    {"time", "site", "device", "values"}
    | {"key", "revision", "ingested_at", "time_source", "flags", "project", "entity"}
)
_RESULTS_INTEGERS: Final = frozenset({*TIME_NAMES, "revision", "count"})
# What no backslash makes safe in a name on every server, and what would look like its encoding.
_UNSAFE: Final = re.compile(r'[\x00-\x1f"\\]|%(?=[0-9A-Fa-f]{2})')
_NAME_ESCAPES: Final = str.maketrans({",": r"\,", "=": r"\=", " ": r"\ "})
_TEXT_ESCAPES: Final = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\\n", "\r": r"\\r"})


def encode(page: Page, sender: Sender) -> bytes:
    if page.test:  # with no time it takes the server's, which no retention policy refuses
        return f'waystation_test,gateway={_name(sender.gateway)} test="{page.test}"\n'.encode()
    tags = {
        number: f"device={_name(device.name)},site={_name(sender.site)}"
        for number, device in page.devices.items()
    }
    lines: list[str] = []
    for record in page.records:
        series, uid = f"{record.type},{tags[record.device]}", page.devices[record.device].uid
        if record.type in RESULT_KINDS:
            lines += _result_lines(series, record, uid, sender)
        else:
            lines.append(f"{series} {_fields(record, uid)} {fine_time(record, 1_000_000)}\n")
    return "".join(lines).encode()


def _result_lines(series: str, result: Record, uid: str, sender: Sender) -> Iterator[str]:
    """Its tags and its time are what no revision changes, so each overwrites the last."""
    facts = overwriting_facts(result, sender.keeper.clock.stamp().at)
    facts["key"] = format_key(uid, result)
    facts |= {"project": result.project or "", "entity": result.entity or ""}
    # What two gateways conclude about one device may differ.
    tags = {"gateway": sender.gateway} | {n: facts.pop(n) for n in ("rule", "window") if n in facts}
    for metric, statistics in facts.pop("metrics", {None: {}}).items():
        named = tags if metric is None else tags | {"metric": metric}
        fields: list[str] = []
        for name, value in (facts | statistics).items():
            fields += (
                [f"{name}={value}i"] if name in _RESULTS_INTEGERS else _value_fields(name, value)
            )
        tagged = "".join(f",{tag}={_name(text)}" for tag, text in named.items())
        yield f"{series}{tagged} {','.join(fields)} {result.key_time * 1_000_000}\n"


def _fields(record: Record, uid: str) -> str:
    flags = ",".join([name for bit, name in FLAG_NAMES.items() if record.flags & bit])
    # Even when empty, since a point that is written again keeps the fields that it is not given.
    fields = [
        f'key="{format_key(uid, record)}",revision={record.revision}i,'
        f'ingested_at={record.ingested_at}i,time_source="{record.time_source}",flags="{flags}",'
        f"project={_text(record.project or '')},entity={_text(record.entity or '')}"
    ]
    for name, value in record.values.items():
        fields += _value_fields(_field_key(name), value)
    return ",".join(fields)


def _value_fields(key: str, value: Any) -> Iterator[str]:
    if type(value) is bool:
        yield f"{key}={'true' if value else 'false'}"
    elif type(value) in (int, float):
        # Always a float, since a field keeps its first type and 21 may be followed by 21.5.
        yield f"{key}={value}"
        if is_rounded_by_float(value):
            yield f'{key}/exact="{value}"'
    elif type(value) is dict:
        for name, inner in value.items():
            yield from _value_fields(f"{key}/{_key_part(name)}", inner)
    elif type(value) is list:
        yield f"{key}={_text(msgspec.json.encode(value).decode())}"
    elif value is not None:
        yield f"{key}={_text(value)}"


@lru_cache(maxsize=4096)
def _field_key(name: str) -> str:
    """No two names share a key."""
    return ("values/" if name in _TAKEN or name.startswith("_") else "") + _key_part(name)


def _key_part(name: str) -> str:
    return _name(name).replace("/", "%2F")


def _name(name: str) -> str:
    return _UNSAFE.sub(lambda match: quote(match[0]), name).translate(_NAME_ESCAPES)


def _text(text: str) -> str:
    return f'"{text.translate(_TEXT_ESCAPES)}"'
