"""The `mqtt` upstream: each record as canonical JSON, in a message of its own."""

import logging
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from itertools import takewhile
from typing import Any, Final

from msgspec import Struct, field, json

from waystation import times
from waystation.config import network
from waystation.config.table import Table
from waystation.errors import LinkError, RefusedError
from waystation.model import READING_TYPES, RESULT_KINDS, Device, Record
from waystation.transports.mqtt.broker import Broker, read_login
from waystation.transports.mqtt.subscriber import Subscriber
from waystation.upstreams import publishing
from waystation.upstreams.interface import (
    Answer,
    Link,
    Page,
    Pulse,
    Sender,
    Traits,
    UpstreamContext,
)
from waystation.upstreams.mqtt import topics
from waystation.upstreams.publishing.client import BAD_PAYLOAD, TOO_LARGE, Message
from waystation.upstreams.publishing.recent import MAX_DEVICES, NewestLiveness
from waystation.views.records import show_record
from waystation.views.results import show_whole

log = logging.getLogger(__name__)

_TEMPLATES: Final = {
    "topic": ("waystation/{gateway}/records/{device}/{type}", ("device", "type")),
    "liveness_topic": ("waystation/{gateway}/liveness/{device}", ("device",)),
    "derived_topic": ("waystation/{gateway}/derived/{device}/{kind}", ("device", "kind")),
    "status_topic": ("waystation/{gateway}/status", ()),
}
# Any other code says that the broker cannot take the message just now.
_REFUSALS: Final[dict[int | None, str]] = {
    0x83: "the broker is not willing to accept it",
    0x87: "the broker's access list refuses its topic",
    0x90: "the broker does not accept its topic",
    TOO_LARGE: "it is larger than the broker allows",
    BAD_PAYLOAD: "the broker does not accept its content",
}


class MqttUpstream(Struct):
    broker: Broker
    keep_alive: int
    retain: bool
    topic: str
    liveness_topic: str
    derived_topic: str
    status_topic: str
    traits: Traits = Traits(revises=True, heartbeat=times.MINUTE, takes_tests=True)
    newest: NewestLiveness = field(default_factory=NewestLiveness)

    @property
    def address(self) -> str:
        return str(self.broker.endpoint)

    def status(self, sender: Sender, liveness: str, facts: dict[str, Any]) -> Message:
        names = {"gateway": sender.gateway, "site": sender.site}
        payload = json.encode({**names, "liveness": liveness, **facts})
        return Message(topics.fill(self.status_topic, **names), payload, self.retain)

    @asynccontextmanager
    async def connect(self, sender: Sender) -> AsyncIterator[Link]:
        will = self.status(sender, "dark", {})
        async with publishing.connect(self.broker, sender, self.keep_alive, will) as publisher:
            yield _MqttLink(self, sender, publisher)

    async def knock(self, sender: Sender) -> None:
        await publishing.knock(self.broker)


class _MqttLink(Link):
    def __init__(
        self, upstream: MqttUpstream, sender: Sender, publisher: publishing.Publisher
    ) -> None:
        self._upstream = upstream
        self._sender = sender
        self._publisher = publisher
        self._pages: deque[tuple[list[Record], list[Message]]] = deque()
        self._facts: dict[str, Any] = {}
        self._pulse: Message | None = None
        self._has_warned = False
        fill = partial(topics.fill, gateway=sender.gateway, site=sender.site)
        self._topic = lru_cache(MAX_DEVICES)(fill)

    async def send(self, page: Page) -> None:
        if self._pulse is None:  # with heartbeats off, our last will would stand
            self._pulse = self._status()
            await self._publisher.pulse(self._pulse)
        messages = [self._message(page.devices[record.device], record) for record in page.records]
        self._pages.append((page.records, messages))
        await self._publisher.publish(messages)

    async def answer(self) -> Answer:
        while not self._pages:
            await self._publisher.news()
        records, messages = self._pages[0]
        await self._publisher.answered(messages)
        pairs = zip(records, messages, strict=True)
        codes = {record.id: message.code for record, message in pairs if message.is_refused}
        for code in set(codes.values()).difference(_REFUSALS):
            raise LinkError(f"{self._upstream.address} cannot take messages now (code {code:#x})")
        # A refusal is the record's own only if the broker takes something from us after it.
        doubtful = frozenset(takewhile(codes.__contains__, (each.id for each in reversed(records))))
        has_own_topic = all(record.type not in READING_TYPES for record in records)
        if doubtful and (has_own_topic or await self._publisher.probe(self._status())):
            doubtful = frozenset()
        if len(doubtful) == len(records):
            fault = "refuses all that we publish: check its access list"
            raise RefusedError(f"{self._upstream.address} {fault}")
        self._pages.popleft()
        refused = {each: _REFUSALS[code] for each, code in codes.items() if each not in doubtful}
        return Answer(refused, left=doubtful)

    async def send_pulse(self, pulse: Pulse) -> None:
        if self._pulse is not None and self._pulse.is_refused and not self._has_warned:
            self._has_warned = True
            log.warning("%s: the broker refuses our status_topic", self._sender.upstream)
        self._facts = {name: getattr(pulse, name) for name in pulse.__struct_fields__}
        for name in ("time", "backlog_since", "urgent_since", "lost_at"):
            self._facts[name] = times.format_time(self._facts[name])
        self._facts["interval_ms"] = self._facts.pop("interval")
        self._pulse = self._status()
        await self._publisher.pulse(self._pulse)

    def _message(self, device: Device, record: Record) -> Message:
        upstream = self._upstream
        if record.type == "check":
            message = upstream.status(self._sender, "live", self._facts | record.values)
            return Message(message.topic, message.payload)
        if record.type in RESULT_KINDS:
            topic = self._topic(upstream.derived_topic, device=device.name, kind=record.type)
            now = self._sender.keeper.clock.stamp().at
            return Message(topic, json.encode(show_whole(device, record, now)))
        template, retain = upstream.topic, False
        if record.type == "liveness":
            template = upstream.liveness_topic
            retain = upstream.retain and upstream.newest.admits(record)
        topic = self._topic(template, device=device.name, type=record.type)
        return Message(topic, json.encode(show_record(device, record)), retain)

    def _status(self) -> Message:
        return self._upstream.status(self._sender, "live", self._facts)


def build(table: Table, context: UpstreamContext) -> MqttUpstream:
    broker = read_login(table, "")
    network.refuse_plaintext(table, "url", broker.endpoint, "all records", "Use mqtts://.")
    templates = {
        key: topics.read_template(table, key, default, ("gateway", "site", *fields))
        for key, (default, fields) in _TEMPLATES.items()
    }
    if "{device}" not in templates["liveness_topic"]:
        fix = "Put {device} in it, as a broker retains one message for each topic."
        raise table.fault("liveness_topic", "is the same for all devices", fix)
    if templates["derived_topic"] == templates["topic"]:
        fix = "Give each its own, or results would pass for readings."
        raise table.fault("derived_topic", "is the same as topic", fix)
    for name, source in context.sources.items():
        if isinstance(source, Subscriber) and _is_one_broker(source.broker, broker):
            _keep_apart(table, templates, context.gateway_id, name, source)
    keep_alive = publishing.read_keep_alive(table, 20 * times.MINUTE)
    retain = table.flag("retain", default=True)
    records, liveness, derived, status = templates.values()
    return MqttUpstream(broker, keep_alive, retain, records, liveness, derived, status)


def _is_one_broker(one: Broker, other: Broker) -> bool:
    a, b = one.endpoint, other.endpoint
    return a.port == b.port and (a.host == b.host or (a.is_loopback and b.is_loopback))


def _keep_apart(
    table: Table, templates: dict[str, str], gateway: str, name: str, source: Subscriber
) -> None:
    if table.text("client_id") == source.broker.client_id:
        fix = "Remove it, or choose another: a broker keeps one connection for each id."
        raise table.fault("client_id", f"is also that of sources.{name}", fix)
    for key, template in templates.items():
        if topics.can_match(template, source.topic, gateway):
            fault = f"would feed our own messages back into sources.{name}"
            raise table.fault(key, fault, f"Choose one that {source.topic} does not match.")
