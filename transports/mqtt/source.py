"""The `mqtt` source: devices that publish to a topic with their name in it."""

import re
from typing import Final

from waystation import identity
from waystation.config.table import Table
from waystation.transport import Arrival, SourceContext
from waystation.transports.mqtt.broker import check_filter, read_broker
from waystation.transports.mqtt.packets import Message
from waystation.transports.mqtt.subscriber import Subscriber

DEFAULT_TOPIC: Final = "devices/{device}/telemetry"
_LEVEL_PATTERNS: Final = {"/{device}": "/([^/]*)", "/+": "/[^/]*", "/#": "(?:/.*)?"}


def build(table: Table, context: SourceContext) -> Subscriber:
    template = table.text("topic") or DEFAULT_TOPIC
    levels = template.split("/")
    if levels.count("{device}") != 1:
        fix = f'Mark the one level that names the device, as in "{DEFAULT_TOPIC}".'
        raise table.fault("topic", "does not say where the device's name is", fix)
    check_filter(table, "topic", template.replace("{device}", "+"))
    parts = [_LEVEL_PATTERNS.get(f"/{level}", re.escape(f"/{level}")) for level in levels]
    match_topic = re.compile("".join(parts)[1:], re.DOTALL).fullmatch

    def interpret(message: Message) -> Arrival:
        if match := match_topic(message.topic):
            return Arrival("mqtt", identity.named(match[1]), message.payload)
        # The broker keeps our earlier subscriptions, too.
        problem = f"its topic does not match {template}"
        return Arrival("mqtt", None, message.payload, problem, link={"topic": message.topic})

    return Subscriber(read_broker(table, context), template, interpret, default_profile="json")
