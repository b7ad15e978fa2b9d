"""A persistent subscription whose messages are acknowledged only once they are on disk."""

import contextlib
import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Final, NoReturn, Self

import trio

from waystation import dialling
from waystation.supervisor import Health
from waystation.transport import Arrival, Following, Inlet, Receipt, Source
from waystation.transports.mqtt import packets
from waystation.transports.mqtt.broker import Broker
from waystation.transports.mqtt.link import BrokerLink, with_best_version
from waystation.transports.mqtt.packets import Message
from waystation.transports.mqtt.queue import Lag, Window

log = logging.getLogger(__name__)

_FAREWELL_TIMEOUT: Final = 1.0
_TOPICS: Final = "topics"
_MAX_EARLIER_TOPICS: Final = 8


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
        heartbeats: Source | None = None,
    ) -> None:
        self.broker = broker
        self.template = template
        self.topic = template.replace("{device}", "+")
        self.interpret = interpret
        self.default_profile = default_profile
        self.heartbeats = heartbeats

    def follow(self, fresh: Self) -> None:
        if isinstance(self.heartbeats, Following) and isinstance(fresh.heartbeats, Following):
            self.heartbeats.follow(fresh.heartbeats)

    async def run(self, inlet: Inlet, health: Health) -> None:
        await with_best_version(self.broker, partial(self._connect, inlet, health))

    async def _connect(self, inlet: Inlet, health: Health, version_5: bool) -> None:
        async with dialling.connect(self.broker.endpoint) as stream:
            link = BrokerLink(self.broker, stream, version_5, persistent=True)
            resumed = await link.open()
            known: list[str] = await inlet.recall(_TOPICS) or []
            if not resumed:
                await inlet.forget_packet_ids()
            # A session keeps its earlier filters, and sends a copy for each one that matches.
            earlier = [each for each in known if resumed and each != self.topic]
            if (topics := [self.topic, *earlier[:_MAX_EARLIER_TOPICS]]) != known:
                await inlet.remember(_TOPICS, topics)
            await link.subscribe(self.topic, in_place_of=earlier)
            was_forgotten = bool(known) and not resumed
            await _Connection(self, link, inlet, health, resumed).run(was_forgotten)


class _Connection:
    """Acknowledgements die with their connection, where the next one might misread them."""

    def __init__(
        self, subscriber: Subscriber, link: BrokerLink, inlet: Inlet, health: Health, resumed: bool
    ) -> None:
        self._subscriber = subscriber
        self._link = link
        self._inlet = inlet
        self._health = health
        self._window = Window()
        self._lag = Lag(self._window, resumed, trio.current_time())
        # Bounded by the intake's queue, which holds back `submit`.
        self._owed: deque[tuple[Receipt, bytes]] = deque()
        self._owes = trio.lowlevel.ParkingLot()

    async def run(self, was_forgotten: bool) -> None:
        link, subscriber = self._link, self._subscriber
        await self._ping()
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._keep_acknowledging)
                nursery.start_soon(self._keep_pinging)
                nursery.start_soon(link.keep_awake)
                while link.granted_qos is None:
                    await self._receive()
                caveat = "" if link.granted_qos else ", which keeps nothing for us (QoS 0)"
                where = f"{subscriber.topic} at {subscriber.broker.endpoint}"
                if was_forgotten and link.granted_qos:
                    fault = "the broker has forgotten our session, and whatever it held for us"
                    log.warning(
                        "%s: %s; if it is yours, check its persistence", self._health.name, fault
                    )
                self._health.up(f"subscribed to {where}{caveat}")
                while True:
                    await self._receive()
        finally:
            await self._say_farewell()

    async def _receive(self) -> None:
        messages, answers = await self._link.receive()
        if messages:
            await self._submit(messages)
        for _ in range(answers):
            self._lag.answered(trio.current_time())
        if answers and not self._owed and self._lag.is_behind and self._lag.wants_ping():
            await self._ping()

    async def _submit(self, messages: list[Message]) -> None:
        now, arrivals = trio.current_time(), []
        self._lag.is_behind |= self._link.was_held
        waited = self._lag.has_waited(now)
        for message in messages:
            arrival = self._subscriber.interpret(message)
            arrival.packet_id, arrival.resent = message.packet_id, message.resent
            arrival.retained, arrival.waited = message.retained, waited
            arrivals.append(arrival)
        owed = packets.acknowledgements(messages)
        hurry = self._window.is_full_after(len(owed) // 4, now) or waited
        self._owed.append((await self._inlet.submit(arrivals, hurry=hurry), owed))
        self._lag.was_not_reading(trio.current_time() - now)
        self._owes.unpark()

    async def _keep_acknowledging(self) -> NoReturn:
        while True:
            if not self._owed:
                await self._owes.park()
            await self._acknowledge()
            if self._lag.wants_ping():
                await self._ping()

    async def _acknowledge(self) -> None:
        """Acknowledge the oldest batch when it is on disk, with any others that are by then."""
        await self._owed[0][0].committed()
        due = bytearray()
        while self._owed and self._owed[0][0].is_committed:
            due += self._owed.popleft()[1]
        self._window.acknowledged(len(due) // 4)
        self._lag.acknowledged(len(due) // 4, trio.current_time())
        await self._link.send(due)
        self._health.worked()

    async def _keep_pinging(self) -> NoReturn:
        """Goes on while reading is held back, so that a full disk does not cost the connection."""
        while True:
            await trio.sleep(self._link.ping_interval)
            await self._ping()

    async def _ping(self) -> None:
        self._lag.pinged(trio.current_time())
        await self._link.ping()

    async def _say_farewell(self) -> None:
        """Settle up if we still can, which spares the next connection the repeats."""
        with (
            trio.move_on_after(_FAREWELL_TIMEOUT, shield=True),
            contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError),
        ):
            while self._owed and not self._link.is_mid_packet:
                await self._acknowledge()
            if not self._link.is_mid_packet:
                await self._link.close()
