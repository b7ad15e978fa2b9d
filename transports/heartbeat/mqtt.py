"""Heartbeats by MQTT. They have a connection of their own, so that none waits behind data."""

from collections.abc import Callable
from functools import partial
from typing import NoReturn, Self

import trio
from msgspec import Struct, field

from waystation import dialling
from waystation.profile import Profile
from waystation.supervisor import Health
from waystation.transport import Inlet
from waystation.transports.heartbeat import formats
from waystation.transports.mqtt.broker import Broker
from waystation.transports.mqtt.link import BrokerLink, with_best_version
from waystation.transports.mqtt.packets import Message


class HeartbeatListener(Struct):
    broker: Broker
    topic: str
    sender_of: Callable[[str], str | None]
    profile_of: Callable[[str], Profile]
    shortest_interval: float
    default_profile: None = None
    _pause: trio.CancelScope = field(default_factory=trio.CancelScope)

    def follow(self, fresh: Self) -> None:
        self.profile_of, self.shortest_interval = fresh.profile_of, fresh.shortest_interval
        self._pause.cancel()

    async def run(self, inlet: Inlet, health: Health) -> None:
        await with_best_version(self.broker, partial(self._listen, inlet, health))

    async def _listen(self, inlet: Inlet, health: Health, version_5: bool) -> NoReturn:
        async with dialling.connect(self.broker.endpoint) as stream, trio.open_nursery() as nursery:
            # Not persistent: a heartbeat that had waited would say nothing.
            link = BrokerLink(self.broker, stream, version_5, persistent=False)
            await link.open()
            await link.subscribe(self.topic)
            nursery.start_soon(self._keep_pinging, link)
            nursery.start_soon(link.keep_awake)
            while True:
                messages, _ = await link.receive()
                if link.granted_qos is not None:
                    health.up(f"hears {self.topic}")
                    health.heard()
                for message in messages:
                    self._hear(message, inlet, link.was_held)
                    health.worked()

    def _hear(self, message: Message, inlet: Inlet, was_held: bool) -> None:
        if not message.retained and (sender := self.sender_of(message.topic)):
            heartbeat = formats.read_any(message.payload, self.profile_of(sender))
            inlet.beat("mqtt", sender, None if was_held else heartbeat.time)

    async def _keep_pinging(self, link: BrokerLink) -> NoReturn:
        """Only a broker that is known to answer makes a device's silence the device's."""
        while True:
            with trio.CancelScope() as self._pause:
                await trio.sleep(min(self.shortest_interval, link.ping_interval))
            await link.ping()
