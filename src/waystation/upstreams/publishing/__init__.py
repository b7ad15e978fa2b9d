"""Publishing at QoS 1. trio holds the connection, and aiomqtt speaks over it from the bridge."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Final

import trio
from msgspec.structs import replace

from waystation import dialling, times
from waystation.config.network import Endpoint
from waystation.config.table import Table
from waystation.errors import LinkError, describe
from waystation.model import digest
from waystation.transports import asyncio_bridge as bridge
from waystation.transports.mqtt.broker import Broker
from waystation.upstreams.interface import Sender
from waystation.upstreams.publishing.client import MAX_IN_FLIGHT, Client, Message

_READ_SIZE: Final = 64 * 1024
_MAX_UNSENT_WRITES: Final = 4 * MAX_IN_FLIGHT
_PULSE_TIMEOUT: Final = 90.0


def read_keep_alive(table: Table, default: int) -> int:
    """In seconds."""
    return (table.duration("keep_alive", times.SECOND, 18 * times.HOUR) or default) // times.SECOND


class Publisher:
    """A failure is raised by whoever waits next, so that answers before it still count."""

    def __init__(self, client: Client, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._client = client
        self._failure: LinkError | None = None
        self._news = trio.lowlevel.ParkingLot()
        self._watched_pulse: tuple[Message, float] | None = None

    def narrow(self, in_flight: int) -> None:
        self._client.window = min(self._client.window, in_flight)

    async def publish(self, messages: list[Message], *, ahead: bool = False) -> None:
        """Queue them in order. Each gets its `code` when the broker answers."""
        await self._hand_over(bridge.run(self._client.enqueue, messages, ahead))

    async def pulse(self, message: Message) -> None:
        """Publish ahead of all else. On an idle link, this is what shows that it is half open."""
        now = trio.current_time()
        if self._watched_pulse is None or self._watched_pulse[0].code is not None:
            self._watched_pulse = message, now
        elif now - self._watched_pulse[1] > _PULSE_TIMEOUT:
            raise LinkError(f"{self.endpoint} does not acknowledge our heartbeats")
        await self.publish([message], ahead=True)

    async def probe(self, message: Message) -> bool:
        """Whether the broker accepts it."""
        await self.publish([message], ahead=True)
        await self.answered([message])
        return not message.is_refused

    async def request(self, question: Message, answer_topic: str) -> bytes | None:
        with suppress(LinkError):
            return await bridge.run(self._client.request, question, answer_topic)
        return None

    async def answered(self, messages: Iterable[Message]) -> None:
        for message in messages:
            while message.code is None:
                await self.news()

    async def news(self) -> None:
        """Wait until something is published or heard."""
        if self._failure is not None:
            raise self._failure
        await self._news.park()

    async def _hand_over(self, job: Awaitable[object]) -> None:
        try:
            await job
        except LinkError as error:
            self._failure = self._failure or error
        self._news.unpark_all()

    async def _open(self, nursery: trio.Nursery, stream: trio.abc.Stream) -> None:
        connected = trio.Event()

        def note() -> None:
            connected.set()
            self._news.unpark_all()

        nursery.start_soon(self._serve, bridge.on_trio(note))
        nursery.start_soon(self._listen, stream)
        with trio.move_on_after(dialling.CONNECT_TIMEOUT):
            while not connected.is_set():
                await self.news()
            return
        raise LinkError(f"{self.endpoint} does not answer")

    async def _serve(self, connected: Callable[[], None]) -> None:
        await self._hand_over(bridge.run(self._client.serve, connected))

    async def _listen(self, stream: trio.abc.Stream) -> None:
        while self._failure is None:
            await self._hand_over(self._hear(stream))

    async def _hear(self, stream: trio.abc.Stream) -> None:
        try:
            data = await stream.receive_some(_READ_SIZE)
        except trio.BrokenResourceError as error:
            raise LinkError(f"lost the connection to {self.endpoint}: {describe(error)}") from None
        if not data:
            raise LinkError(f"{self.endpoint} hung up")
        # Mosquitto leaves Nagle's algorithm on, which would cost 40 ms for each window.
        dialling.confirm_receipt(stream)
        await bridge.run(self._client.feed, bytes(data))


@asynccontextmanager
async def connect(
    broker: Broker, sender: Sender | None, keep_alive: int, will: Message | None = None
) -> AsyncIterator[Publisher]:
    """`sender` gives the client id, if the broker's settings have none."""
    if sender is not None and not broker.client_id:
        # 22 letters and digits, which every broker must accept. A source's id has hyphens.
        own_id = f"waystation{digest(sender.store, sender.gateway, sender.upstream):012x}"
        broker = replace(broker, client_id=own_id)
    output = bridge.Mailbox[bytes](_MAX_UNSENT_WRITES)

    async def create() -> Client:
        return Client(broker, will, keep_alive, output)

    async with dialling.connect(broker.endpoint) as stream, trio.open_nursery() as nursery:
        publisher = Publisher(await bridge.run(create), broker.endpoint)
        nursery.start_soon(_keep_writing, output, stream)
        await publisher._open(nursery, stream)
        yield publisher
        nursery.cancel_scope.cancel()


def as_visitor(broker: Broker) -> Broker:
    """Under a client id of its own, as a broker ends any other connection that has the same."""
    return replace(broker, client_id=f"waystationdoctor{secrets.token_hex(3)}")


async def knock(broker: Broker) -> None:
    async with connect(as_visitor(broker), None, 60):
        pass


async def _keep_writing(output: bridge.Mailbox[bytes], stream: trio.abc.Stream) -> None:
    # If it breaks, reading will too, and first hears what the broker said before it left.
    with suppress(trio.BrokenResourceError):
        while writes := await output.take(_MAX_UNSENT_WRITES):
            if output.take_dropped():
                raise LinkError("the broker does not read what we send")
            await stream.send_all(b"".join(writes))
