"""Notices as MQTT messages at QoS 1."""

import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Final

from waystation.config import network
from waystation.config.table import Table
from waystation.derive.alarms.channels import Channel, Letter, Refusal, Send
from waystation.errors import LinkError
from waystation.transports.mqtt.broker import read_login
from waystation.upstreams import publishing
from waystation.upstreams.mqtt import topics
from waystation.upstreams.publishing.client import OVER_QUOTA, RATE_TOO_HIGH, Message

_TOPIC: Final = "waystation/{site}/alarms/{device}/{rule}"
_FIELDS: Final = ("site", "device", "rule", "state")
_KEEP_ALIVE: Final = 60


class Mqtt(Channel):
    def __init__(self, table: Table) -> None:
        super().__init__(table)
        # By chance, as receivers that share a store must not share an id.
        self._broker = read_login(table, f"waystation{secrets.token_hex(6)}")
        network.refuse_plaintext(table, "url", self._broker.endpoint, "alarms", "Use mqtts://.")
        self._topic = topics.read_template(table, "topic", _TOPIC, _FIELDS)

    @asynccontextmanager
    async def connect(self, now: Callable[[], int]) -> AsyncIterator[Send]:
        async with publishing.connect(self._broker, None, _KEEP_ALIVE) as publisher:
            yield partial(self._send, publisher)

    async def _send(self, publisher: publishing.Publisher, letter: Letter) -> Refusal | None:
        names = {name: letter.facts[name] or "" for name in _FIELDS}
        message = Message(topics.fill(self._topic, **names), letter.body)
        if await publisher.probe(message):
            return None
        said = f"{self._broker.endpoint} refuses a notice (code {message.code:#x})"
        if message.code in (OVER_QUOTA, RATE_TOO_HIGH):
            return Refusal(LinkError(said))
        return Refusal(LinkError(f"{said}: check its access list"), is_of_content=True)


build = Mqtt
