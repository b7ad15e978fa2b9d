"""The `mqtt` source: devices that publish to a topic with their name in it."""

import math
import re
from collections.abc import Callable
from typing import Final

from msgspec.structs import replace

from waystation import identity
from waystation.config.gateway import read_heartbeat, read_profile
from waystation.config.table import Table
from waystation.profile import Profile
from waystation.times import SECOND
from waystation.transport import Arrival, SourceContext
from waystation.transports.heartbeat.mqtt import HeartbeatListener
from waystation.transports.mqtt.broker import Broker, check_filter, read_broker
from waystation.transports.mqtt.packets import Message
from waystation.transports.mqtt.subscriber import Subscriber

DEFAULT_TOPIC: Final = "devices/{device}/telemetry"
_DEFAULT_PROFILE: Final = "json"
_LEVEL_PATTERNS: Final = {"/{device}": "/([^/]*)", "/+": "/[^/]*", "/#": "(?:/.*)?"}


def build(table: Table, context: SourceContext) -> Subscriber:
    template = table.text("topic") or DEFAULT_TOPIC
    sender_of = _senders(table, "topic", template)

    def interpret(message: Message) -> Arrival:
        if sender := sender_of(message.topic):
            return Arrival("mqtt", sender, message.payload)
        # It may have been queued under an earlier filter.
        problem = f"its topic does not match {template}"
        return Arrival("mqtt", None, message.payload, problem, link={"topic": message.topic})

    broker = read_broker(table, context)
    heartbeats = _heartbeats(table, context, broker, template)
    return Subscriber(broker, template, interpret, _DEFAULT_PROFILE, heartbeats)


def _heartbeats(
    table: Table, context: SourceContext, broker: Broker, data_template: str
) -> HeartbeatListener | None:
    stem, _, last = data_template.rpartition("/")
    template = table.text("heartbeat_topic") or (last == "telemetry" and f"{stem}/heartbeat")
    if not template:
        return None
    default = read_profile(table, _DEFAULT_PROFILE)
    assert default is not None
    devices = context.devices.values()
    profiles = {name: each.profile for each in devices for name in each.names if each.profile}
    intervals = [read_heartbeat(table), *(each.heartbeat for each in devices)]

    def profile_of(sender: str) -> Profile:
        return profiles.get(sender, default)

    return HeartbeatListener(
        replace(broker, client_id=f"{broker.client_id}-heartbeats"),
        template.replace("{device}", "+"),
        _senders(table, "heartbeat_topic", template),
        profile_of,
        min(filter(None, intervals), default=math.inf) / SECOND,
    )


def _senders(table: Table, key: str, template: str) -> Callable[[str], str | None]:
    """A function from a topic to its sender."""
    levels = template.split("/")
    if levels.count("{device}") != 1:
        fix = f'Mark the one level that names the device, as in "{DEFAULT_TOPIC}".'
        raise table.fault(key, "does not say where the device's name is", fix)
    check_filter(table, key, template.replace("{device}", "+"))
    parts = [_LEVEL_PATTERNS.get(f"/{level}", re.escape(f"/{level}")) for level in levels]
    match_topic = re.compile("".join(parts)[1:], re.DOTALL).fullmatch
    return lambda topic: identity.named(match[1]) if (match := match_topic(topic)) else None
