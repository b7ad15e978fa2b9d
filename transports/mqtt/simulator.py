"""A device, or a network server, that publishes to the source's broker."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Final, TypeAlias

import trio
from msgspec import Struct
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from waystation.errors import LinkError, describe
from waystation.model import Path
from waystation.profile import Frame
from waystation.simulation import Send
from waystation.transport import DeviceInfo
from waystation.transports.mqtt.broker import Broker
from waystation.transports.mqtt.subscriber import Subscriber

Publish: TypeAlias = Callable[[list[tuple[str, bytes]]], Awaitable[None]]

_TIMEOUT: Final = 10.0


@asynccontextmanager
async def publishing(broker: Broker) -> AsyncIterator[Publish]:
    """Publishes topics and payloads at QoS 1."""
    client = paho.Client(CallbackAPIVersion.VERSION2)
    client.max_inflight_messages = 1000
    if broker.username is not None:
        client.username_pw_set(broker.username, broker.password)
    if broker.endpoint.tls is not None:
        client.tls_set_context(broker.endpoint.tls)

    def publish(messages: list[tuple[str, bytes]]) -> None:
        for receipt in [client.publish(topic, payload, qos=1) for topic, payload in messages]:
            with suppress(RuntimeError):
                receipt.wait_for_publish(_TIMEOUT)
                if receipt.is_published():
                    continue
            raise LinkError(f"the broker at {broker.endpoint} does not take our messages")

    try:
        await trio.to_thread.run_sync(client.connect, broker.endpoint.host, broker.endpoint.port)
    except OSError as error:
        raise LinkError(f"cannot connect to {broker.endpoint}: {describe(error)}") from None
    client.loop_start()
    try:
        yield lambda messages: trio.to_thread.run_sync(publish, messages)
    finally:
        client.disconnect()
        client.loop_stop()


class MqttDevice(Struct):
    broker: Broker
    topic: str
    path: Path = "mqtt"

    @asynccontextmanager
    async def play(self) -> AsyncIterator[Send]:
        async with publishing(self.broker) as publish:

            async def send(frames: list[Frame]) -> None:
                await publish([(self.topic, frame.payload) for frame in frames])

            yield send


def build(source: Subscriber, device: DeviceInfo) -> MqttDevice:
    template = device.table.text("topic_id") or device.name
    levels = [level.replace("+", "any").replace("#", "any") for level in source.template.split("/")]
    return MqttDevice(source.broker, "/".join(levels).replace("{device}", template))
