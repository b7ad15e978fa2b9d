"""One connection to a broker: its handshakes, and what arrives on it."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Final, NoReturn

import trio

from waystation import dialling
from waystation.errors import LinkError
from waystation.transports.mqtt import packets
from waystation.transports.mqtt.broker import Broker
from waystation.transports.mqtt.packets import Message, PacketReader
from waystation.transports.mqtt.session import OldBrokerError, Session

_READ_SIZE: Final = 64 * 1024
_TICK: Final = 3.0
_HELD_AFTER: Final = 6.0
_DOUBT_FOR: Final = 1.0


async def with_best_version(broker: Broker, run: Callable[[bool], Awaitable[object]]) -> None:
    """`run` is told whether to speak MQTT 5."""
    try:
        await run(broker.protocol != "3.1.1")
    except* OldBrokerError:
        if broker.protocol is not None:
            raise
        await run(False)


class BrokerLink:
    def __init__(
        self, broker: Broker, stream: trio.abc.Stream, version_5: bool, *, persistent: bool
    ) -> None:
        self.is_mid_packet = False
        self._endpoint = broker.endpoint
        self._stream = stream
        self._session = Session(broker, version_5, persistent)
        self._reader = PacketReader(version_5)
        self._sending = trio.Lock()
        self._early: list[Message] = []
        self._awake_at, self._doubt_until = trio.current_time(), 0.0
        self._pinged_at = deque[float](maxlen=1000)

    @property
    def was_held(self) -> bool:
        """Whether what has just come may have waited out a stall of ours or of the network."""
        return trio.current_time() < self._doubt_until

    @property
    def granted_qos(self) -> int | None:
        return self._session.granted_qos

    @property
    def ping_interval(self) -> float:
        return self._session.keep_alive * 0.75

    async def open(self) -> bool:
        """Whether the broker remembered us."""
        await self.send(self._session.take_output())
        while self._session.resumed is None:
            self._early += (await self._read())[0]
        return self._session.resumed

    async def subscribe(self, topic: str, in_place_of: Iterable[str] = ()) -> None:
        self._session.subscribe(topic)
        for earlier in in_place_of:
            self._session.unsubscribe(earlier)
        await self.send(self._session.take_output())

    async def receive(self) -> tuple[list[Message], int]:
        """The next messages, and how many pings were answered with them."""
        early, self._early = self._early, []
        return (early, 0) if early else await self._read()

    async def keep_awake(self) -> NoReturn:
        """A late tick shows that the process stood still."""
        while True:
            self._look_for_stall()
            await trio.sleep(_TICK)

    async def ping(self) -> None:
        self._pinged_at.append(trio.current_time())
        await self.send(packets.PINGREQ)

    async def close(self) -> None:
        self._session.disconnect()
        await self.send(self._session.take_output())

    async def send(self, data: bytes | bytearray) -> None:
        async with self._sending:
            self.is_mid_packet = True
            await self._stream.send_all(data)
            self.is_mid_packet = False

    async def _read(self) -> tuple[list[Message], int]:
        is_open = self.granted_qos is not None
        timeout = 2 * self.ping_interval if is_open else dialling.CONNECT_TIMEOUT
        with trio.move_on_after(timeout) as silence:
            data = await self._stream.receive_some(_READ_SIZE)
        if silence.cancelled_caught:
            raise LinkError(f"the broker at {self._endpoint} does not answer")
        if not data:
            raise LinkError(f"the broker at {self._endpoint} hung up")
        # Mosquitto leaves Nagle's algorithm on, which would cost 40 ms for each window.
        dialling.confirm_receipt(self._stream)
        messages, others = self._reader.feed(bytes(data))
        for packet in others:
            self._session.feed(packet)
        self._look_for_stall()
        answers = others.count(packets.PINGRESP)
        for _ in range(min(answers, len(self._pinged_at))):
            self._pinged_at.popleft()
        return messages, answers

    def _look_for_stall(self) -> None:
        now = trio.current_time()
        unanswered_since = self._pinged_at[0] if self._pinged_at else now
        if now - min(self._awake_at, unanswered_since) > _HELD_AFTER:
            self._doubt_until = now + _DOUBT_FOR
        self._awake_at = now
