"""What the sources that listen to a network server share."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

import msgspec
from msgspec import Struct

from waystation.config.table import Table
from waystation.firmware_profiles.vendor_values import to_values
from waystation.transport import Arrival, SourceContext

if TYPE_CHECKING:
    from waystation.transports.mqtt.subscriber import Subscriber
    from waystation.transports.webhook import Webhook

JSON_FAULTS: Final = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_HOOK_PORT: Final = 8090
_KEY_NAMES: Final = re.compile(rb"s_?key|join_?server", re.IGNORECASE)


class Dialect(Struct, frozen=True):
    topic: str
    mqtt_version: str | None
    read_message: Callable[[str, bytes], Arrival]  # from its topic and body
    read_post: Callable[[dict[str, str], bytes], Arrival]  # from its query and body


def is_json(body: bytes) -> bool:
    return body.lstrip().startswith(b"{")


def kept_whole(
    body: bytes, sender: str | None = None, *, problem: str | None = None, note: str | None = None
) -> Arrival:
    """An event that is no usable uplink. Keys in a binary one cannot be told from other bytes."""
    secret = not is_json(body) or _KEY_NAMES.search(body) is not None
    return Arrival("lorawan", sender, body, problem, note=note, secret=secret)


def decoded_as_json(decoded: Any) -> bytes | None:
    """What the server's codec made of a payload, in the json profile's form."""
    values = to_values(decoded) if type(decoded) is dict else None
    try:
        return msgspec.json.encode({"values": values}) if values else None
    except RecursionError:
        return None


def build_source(table: Table, context: SourceContext, dialect: Dialect) -> "Subscriber | Webhook":
    if table.text("listen") is None:
        return _subscriber(table, context, dialect)
    if "url" in table:
        fix = "Keep url for MQTT or listen for a web hook. To have both, add a second source."
        raise table.fault("listen", "is set as well as url", fix)
    from waystation.transports.webhook import read_webhook  # h11 only where it is used

    return read_webhook(table, lambda post: [dialect.read_post(post.query, post.body)], _HOOK_PORT)


def _subscriber(table: Table, context: SourceContext, dialect: Dialect) -> "Subscriber":
    from waystation.transports.mqtt.broker import check_filter, read_broker
    from waystation.transports.mqtt.subscriber import Subscriber  # paho only where it is used

    if "url" not in table:
        example = f'"mqtt://127.0.0.1:1883", or for a web hook: listen = "127.0.0.1:{_HOOK_PORT}"'
        raise table.missing("url", example)
    topic = check_filter(table, "topic", table.text("topic") or dialect.topic)
    broker = read_broker(table, context)
    broker = msgspec.structs.replace(broker, protocol=broker.protocol or dialect.mqtt_version)
    return Subscriber(
        broker, topic, lambda message: dialect.read_message(message.topic, message.payload), None
    )
