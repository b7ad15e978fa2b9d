"""The `cloudloop` source: Ground Control's web hook, in the LingoMO format or the older ones."""

import base64
from datetime import UTC, datetime
from typing import Final

from waystation import times
from waystation.config.table import Table
from waystation.transport import Arrival, SourceContext
from waystation.transports.satellite import posts
from waystation.transports.satellite.message import DamageError, Message
from waystation.transports.satellite.posts import Fields, text_of, whole_number
from waystation.transports.webhook import Post, Webhook, read_webhook

DEFAULT_PORT: Final = 10802
TIME_PARTS: Final = ("year", "month", "day", "hour", "minute", "second")
SESSION_OK: Final = "SESSION_STATUS_OK"
_MAX_ID_LENGTH: Final = 64


def interpret(post: Post) -> list[Arrival]:
    return [posts.arrival_from(post.body, lambda: read(posts.fields_of(post.body)))]


def read(fields: Fields) -> Message:
    if "imei" in fields:
        return posts.read_flat(fields)
    sbd, identity = _part(fields, "sbd"), _part(fields, "identity")
    imei = sbd.get("imei") or _part(identity, "hardware").get("imei")
    if not imei:
        raise DamageError("it names no IMEI")
    try:
        payload = base64.b64decode(fields.get("message") or "", validate=True)
    except (TypeError, ValueError):
        raise DamageError("its message is not base64") from None
    place = _part(sbd, "location")
    message = Message(
        text_of(imei),
        payload,
        _time(_part(sbd, "sessionAt")) or _time(_part(fields, "receivedAt")),
        whole_number(sbd.get("momsn")),
        # The names of the other statuses are not published, so the payload has to tell.
        0 if sbd.get("status") == SESSION_OK else None,
        whole_number(sbd.get("mtmsn")),
        whole_number(sbd.get("cdrReference")),
        posts.estimate(place.get("latitude"), place.get("longitude"), place.get("cep")),
    )
    imt = _part(fields, "imt")
    if imt.get("messageId") is not None:
        message.provider_id = text_of(imt["messageId"])[:_MAX_ID_LENGTH] or None
    if imt.get("crcError") is True:
        message.problem = "Iridium found its checksum wrong"
    return message


def _part(fields: Fields, name: str) -> Fields:
    part = fields.get(name)
    return part if isinstance(part, dict) else {}


def _time(parts: Fields) -> int | None:
    try:
        year, month, day, hour, minute, second = (int(parts.get(name, 0)) for name in TIME_PARTS)
        return times.from_datetime(datetime(year, month, day, hour, minute, second, tzinfo=UTC))
    except (TypeError, ValueError, OverflowError):
        return None


def build(table: Table, context: SourceContext) -> Webhook:
    return read_webhook(table, interpret, DEFAULT_PORT)
