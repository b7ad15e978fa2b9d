"""A persistent subscription whose messages are acknowledged only once they are on disk."""

import contextlib
from collections import deque
from collections.abc import Callable
from typing import Final, NoReturn

import trio

from waystation import dialling
from waystation.errors import LinkError
from waystation.supervisor import Health
from waystation.transport import Arrival, Inlet, Receipt
from waystation.transports.mqtt import packets
from waystation.transports.mqtt.broker import Broker
from waystation.transports.mqtt.packets import Message, PacketReader
from waystation.transports.mqtt.session import OldBrokerError, Session

_READ_SIZE: Final = 64 * 1024
_FAREWELL_TIMEOUT: Final = 1.0
_WINDOW_PROBE_INTERVAL: Final = 2.0


class Subscriber:
    """A source, given a topic filter and a way to turn each message into an arrival.

    In the filter, {device} counts as +.
    """

    def __init__(
        self,
        broker: Broker,
        template: str,
        interpret: Callable[[Message], Arrival],
        default_profile: str | None,
    ) -> None:
        self.broker = broker
        self.template = template
        self.topic = template.replace("{device}", "+")
        self.interpret = interpret
        self.default_profile = default_profile

    async def run(self, inlet: Inlet, health: Health) -> None:
        try:
            await self._connect(inlet, health, version_5=self.broker.protocol != "3.1.1")
        except* OldBrokerError:
            if self.broker.protocol is not None:
                raise
            await self._connect(inlet, health, version_5=False)

    async def _connect(self, inlet: Inlet, health: Health, version_5: bool) -> None:
        async with dialling.connect(self.broker.endpoint) as stream:
            await _Connection(self, stream, inlet, health, version_5).run()


class Window:
    """Guesses when the broker can send no more until we acknowledge. It does not say so itself."""

    def __init__(self) -> None:
        self._in_flight = 0
        self._widest = 0
        self._next_probe = 0.0
        self._probing = False

    def is_full_after(self, received: int, now: float) -> bool:
        self._in_flight += received
        if self._in_flight > self._widest or (
            self._in_flight == self._widest and now >= self._next_probe
        ):
            # Now and then, sit out one commit's wait to see whether more comes.
            self._widest, self._probing = self._in_flight, True
            self._next_probe = now + _WINDOW_PROBE_INTERVAL
        return received > 0 and self._in_flight == self._widest and not self._probing

    def acknowledged(self, count: int) -> None:
        self._in_flight -= count
        self._probing = False


class _Connection:
    """Acknowledgements die with their connection, where the next one might misread them."""

    def __init__(
        self,
        subscriber: Subscriber,
        stream: trio.abc.Stream,
        inlet: Inlet,
        health: Health,
        version_5: bool,
    ) -> None:
        self._subscriber = subscriber
        self._stream = stream
        self._inlet = inlet
        self._health = health
        self._session = Session(subscriber.broker, version_5)
        self._reader = PacketReader(version_5)
        self._window = Window()
        self._sending = trio.Lock()
        self._mid_packet = False
        # Bounded by the intake's queue, which holds back `submit`.
        self._owed: deque[tuple[Receipt, bytes]] = deque()
        self._owes = trio.lowlevel.ParkingLot()

    async def run(self) -> None:
        await self._send(self._session.take_output())
        while self._session.resumed is None:
            await self._receive(dialling.CONNECT_TIMEOUT)
        if not self._session.resumed:
            await self._inlet.forget_packet_ids()
        self._session.subscribe(self._subscriber.topic)
        await self._send(self._session.take_output())
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._keep_acknowledging)
                nursery.start_soon(self._keep_pinging)
                while self._session.granted_qos is None:
                    await self._receive(dialling.CONNECT_TIMEOUT)
                where = f"{self._subscriber.topic} at {self._subscriber.broker.endpoint}"
                caveat = "" if self._session.granted_qos else ", which keeps nothing for us (QoS 0)"
                self._health.up(f"subscribed to {where}{caveat}")
                while True:
                    await self._receive(self._session.keep_alive * 1.5)
        finally:
            await self._say_farewell()

    async def _receive(self, timeout: float) -> None:
        with trio.move_on_after(timeout) as silence:
            data = await self._stream.receive_some(_READ_SIZE)
        if silence.cancelled_caught:
            raise LinkError(f"the broker at {self._subscriber.broker.endpoint} does not answer")
        if not data:
            raise LinkError(f"the broker at {self._subscriber.broker.endpoint} hung up")
        # Mosquitto leaves Nagle's algorithm on, which would cost 40 ms for each window.
        dialling.confirm_receipt(self._stream)
        messages, others = self._reader.feed(bytes(data))
        if messages:
            await self._submit(messages)
        for packet in others:
            self._session.feed(packet)

    async def _submit(self, messages: list[Message]) -> None:
        arrivals = []
        for message in messages:
            arrival = self._subscriber.interpret(message)
            arrival.packet_id, arrival.resent = message.packet_id, message.resent
            arrival.retained = message.retained
            arrivals.append(arrival)
        owed = packets.acknowledgements(messages)
        hurry = self._window.is_full_after(len(owed) // 4, trio.current_time())
        self._owed.append((await self._inlet.submit(arrivals, hurry=hurry), owed))
        self._owes.unpark()

    async def _keep_acknowledging(self) -> NoReturn:
        while True:
            if not self._owed:
                await self._owes.park()
            await self._acknowledge()

    async def _acknowledge(self) -> None:
        """Acknowledge the oldest batch when it is on disk, with any others that are by then."""
        await self._owed[0][0].committed()
        due = bytearray()
        while self._owed and self._owed[0][0].is_committed:
            due += self._owed.popleft()[1]
        self._window.acknowledged(len(due) // 4)
        await self._send(due)
        self._health.worked()

    async def _keep_pinging(self) -> NoReturn:
        """Goes on while reading is held back, so that a full disk does not cost the connection."""
        while True:
            await trio.sleep(self._session.keep_alive * 0.75)
            await self._send(packets.PINGREQ)

    async def _say_farewell(self) -> None:
        """Settle up if we still can, which spares the next connection the repeats."""
        with (
            trio.move_on_after(_FAREWELL_TIMEOUT, shield=True),
            contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError),
        ):
            while self._owed and not self._mid_packet:
                await self._acknowledge()
            if not self._mid_packet:
                self._session.disconnect()
                await self._send(self._session.take_output())

    async def _send(self, data: bytes | bytearray) -> None:
        async with self._sending:
            self._mid_packet = True
            await self._stream.send_all(data)
            self._mid_packet = False
