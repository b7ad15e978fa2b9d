"""The `protect` upstream: decoded data for Smart Parks Protect's `generic_json` driver.

Protect answers before it decodes, and one value that it cannot store then costs the whole message.
So everything is brought within its limits here.
"""

import re
from typing import Any, Final

import msgspec

from waystation.config import network
from waystation.config.table import Table
from waystation.identity import format_key
from waystation.model import Device, Record, Values, digest
from waystation.times import format_time
from waystation.upstreams import posting
from waystation.upstreams.http_client import Request, Response
from waystation.upstreams.interface import Page, Sender, Traits, UpstreamContext
from waystation.upstreams.points import fine_time, is_rounded_by_float

_BATCH_FIELD: Final = "messages"
_PATH: Final = re.compile(r".*/api/v1/ingest/http/[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){6}")
_MAX_NAME_LENGTH: Final = 64
_MAX_TEXT_LENGTH: Final = 1024
_POSITION_NAMES: Final = {
    "lat": "latitude",
    "lon": "longitude",
    "alt": "altitude",
    "speed": "speed",
    "course": "heading",
    "accuracy": "accuracy",
}


class _Receipt(msgspec.Struct):
    accepted: int


def encode(page: Page) -> bytes:
    messages = [_message(page.devices[record.device], record) for record in _readings(page)]
    # Protect locks each device as it comes to it, so two pages must take them in the same order.
    messages.sort(key=lambda message: (message["device_id"], message["time"]))
    # A source without a batch field takes the body for one message, and says that it accepted one.
    alone = messages[0] if len(messages) == 1 else {}
    body = msgspec.json.encode(alone | {_BATCH_FIELD: messages})
    # PostgreSQL holds no NUL. Backslashes are respelt first, so that none is taken for its start.
    return body.replace(rb"\\", rb"\u005c").replace(rb"\u0000", rb"\ufffd")


def _readings(page: Page) -> list[Record]:
    """Protect keeps every message under some device, so a test record goes as an empty batch."""
    return [] if page.test else page.records


def _message(device: Device, record: Record) -> dict[str, Any]:
    milliseconds, microseconds = divmod(fine_time(record, 1000), 1000)
    message: dict[str, Any] = {
        "device_id": device.hardware[0].partition(":")[2] if device.hardware else device.name,
        "time": str(format_time(milliseconds)).replace("Z", f"{microseconds:03}Z"),
        "received_at": format_time(record.ingested_at),
        "key": format_key(device.uid, record),
    }
    values = dict(record.values)
    if record.type == "state":
        return message | {"state": values}
    if record.type == "event":
        kind = values.get("event")
        name = _name(kind) if kind and type(kind) is str else "event"
        return message | {"events": [{"type": name, "context": {"values": values}}]}
    if record.type == "position":
        message |= _take_position(values)
    measurements = {_name(name): _value(each) for name, each in values.items() if each is not None}
    return message | {"measurements": measurements} if measurements else message


def _take_position(values: Values) -> Values:
    """Removes what Protect has a column for."""
    position = {
        theirs: values.pop(ours)
        for ours, theirs in _POSITION_NAMES.items()
        if type(values.get(ours)) in (int, float)
    }
    if type(values.get("satellites")) is int and 0 <= values["satellites"] < 2**31:
        position["satellites"] = values.pop("satellites")
    return position


def _name(name: str) -> str:
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    return f"{name[: _MAX_NAME_LENGTH - 13]}_{digest(name):012x}"


def _value(value: object) -> object:
    if type(value) is str and len(value) > _MAX_TEXT_LENGTH:
        return {"text": value}
    return str(value) if is_rounded_by_float(value) else value


class ProtectApi(posting.Api):
    max_records = 200  # it makes several queries for each before it answers

    def __init__(self, path: str, token: str) -> None:
        self._path = path
        self._headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}

    def request(self, page: Page, sender: Sender) -> Request:
        return Request(self._path, self._headers, encode(page))

    def doubt(self, response: Response, page: Page) -> str | None:
        try:
            receipt = msgspec.json.decode(response.body, type=_Receipt)
        except (ValueError, RecursionError):
            return "not as Protect does: check the url, or look for a login page"
        if receipt.accepted != len(_readings(page)):
            return f'did not read the batch: set the data source\'s batch_field to "{_BATCH_FIELD}"'
        return None

    def rejection(self, response: Response) -> None:
        """Never: it looks at no reading until it has answered."""

    def fix(self, response: Response) -> str | None:
        if response.status in (404, 409, 422):
            return "check that the url names an enabled Generic HTTP data source, with HTTP on"
        return None


def build(table: Table, context: UpstreamContext) -> posting.PostingUpstream:
    endpoint = posting.read_url(table)
    path = endpoint.resource.rstrip("/")
    if not _PATH.fullmatch(path):
        fix = "End it with /api/v1/ingest/http/ and the data source's id, which is a UUID."
        raise table.fault("url", "does not name a data source", fix)
    traits = Traits(
        types=("measurement", "position", "state", "event"), window=posting.WINDOW, takes_tests=True
    )
    return posting.PostingUpstream(endpoint, ProtectApi(path, network.read_token(table)), traits)
