"""The `thingsboard` upstream: its gateway API over MQTT 5, whose answers say what was taken."""

import logging
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Final

import trio
from msgspec import json

from waystation import times, values
from waystation.clock import Clock
from waystation.config import network
from waystation.config.table import Table
from waystation.errors import BusyError, LinkError
from waystation.transports.mqtt.broker import Broker, read_endpoint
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
from waystation.upstreams.publishing.client import BAD_PAYLOAD, OVER_QUOTA, TOO_LARGE, Message
from waystation.upstreams.thingsboard.limits import Limits, read_overrides
from waystation.upstreams.thingsboard.parcels import Packer, Parcel, Shipment

log = logging.getLogger(__name__)

LIMITS_TIMEOUT: Final = 3.0
_QUESTION: Final = "v1/devices/me/rpc/request/1", b'{"method":"getSessionLimits","params":{}}'
_ANSWERS: Final = "v1/devices/me/rpc/response/+"
# Always acknowledged, and without effect: no device of ours has such a name.
_NOTHING: Final = "v1/gateway/disconnect", b'{"device":"\\t"}'
_BAD_CONTENT: Final = "ThingsBoard does not accept its content"
_NO_GATEWAY: Final = 'ThingsBoard takes no records until "Is gateway" is ticked'
_NO_DEVICE: Final = "ThingsBoard will not create its device, as the tenant has too many"


class ThingsBoardUpstream:
    # Each pulse uses up data points, and the server calls a device inactive after ten minutes.
    traits = Traits(heartbeat=5 * times.MINUTE, takes_tests=True)

    def __init__(self, broker: Broker, keep_alive: int, packer: Packer) -> None:
        self.address = str(broker.endpoint)
        self._broker = broker
        self._keep_alive = keep_alive
        self._packer = packer
        self._limits_timeout = LIMITS_TIMEOUT

    @asynccontextmanager
    async def connect(self, sender: Sender) -> AsyncIterator[Link]:
        async with (
            publishing.connect(self._broker, sender, self._keep_alive) as publisher,
            trio.open_nursery() as nursery,
        ):
            answered = trio.Event()
            nursery.start_soon(self._ask_for_limits, publisher, sender.upstream, answered)
            with trio.move_on_after(self._limits_timeout):
                await answered.wait()
            self._limits_timeout = 0  # by now we know them, or that the server keeps silent
            self._packer.forget_unconfirmed()
            yield _ThingsBoardLink(publisher, self._packer, sender.keeper.clock)
            nursery.cancel_scope.cancel()

    async def knock(self, sender: Sender) -> None:
        await publishing.knock(self._broker)

    async def _ask_for_limits(
        self, publisher: publishing.Publisher, name: str, answered: trio.Event
    ) -> None:
        limits, known = self._packer.limits, self._packer.limits.stated
        publisher.narrow(known.window)
        if answer := await publisher.request(Message(*_QUESTION, may_go_unanswered=True), _ANSWERS):
            limits.hear(answer)
        stated = limits.stated
        publisher.narrow(stated.window)
        if stated != known and limits.denies_gateway:
            log.warning("%s: %s", name, _NO_GATEWAY)
        answered.set()


class _ThingsBoardLink(Link):
    def __init__(self, publisher: publishing.Publisher, packer: Packer, clock: Clock) -> None:
        self._publisher = publisher
        self._clock = clock
        self._packer = packer
        self._limits = packer.limits
        self._shipments: deque[Shipment] = deque()

    def wait(self, *, urgent: bool) -> float:
        now, allowance = trio.current_time(), self._limits.devices
        self._limits.recover(now)
        # Messages are limited too, so all but events wait until a fair share of points is free.
        share = max(allowance.most_points // 4, 1)
        self.max_values = share if self._limits.is_paced else None
        points = max(self._packer.wanted_points, 1 if urgent else share)
        return max(allowance.ready_at(points, others=1) - now, 0)

    async def send(self, page: Page) -> None:
        if page.test:
            shipment = self._pack_test(page)
        else:
            shipment = self._packer.pack(page, trio.current_time(), self._clock.stamp().at)
        self._shipments.append(shipment)
        await self._publisher.publish(shipment.messages)

    async def answer(self) -> Answer:
        try:
            while not self._shipments:
                await self._publisher.news()
            answer = await self._judge(self._shipments[0])
        except LinkError as error:
            parcels = [parcel for each in self._shipments for parcel in each.parcels]
            if isinstance(error, BusyError) or any(p.message.code == OVER_QUOTA for p in parcels):
                self._limits.slow_down(trio.current_time(), sum(p.points for p in parcels))
                raise self._busy() from None
            raise
        self._shipments.popleft()
        return answer

    async def send_pulse(self, pulse: Pulse) -> None:
        facts = {
            "backlog": pulse.backlog,
            "backlog_age_s": pulse.backlog_age // times.SECOND,
            "set_aside": pulse.set_aside,
            "undecodable": pulse.undecodable,
            "dropped": pulse.dropped,
            "lost": pulse.lost,
            "rebuilds": pulse.rebuilds,
            "disk_free_mb": pulse.disk_free_mb,
            "clock": pulse.clock or "unsynced",
            "failing": sorted(pulse.failing)[:4],
        }
        now, limits = trio.current_time(), self._limits
        most = min(limits.own.most_points, limits.devices.most_points)
        facts = dict(list(facts.items())[:most])
        if limits.own.spend(now, len(facts)):
            # Without a ts it takes the server's time, which is right even when ours is not.
            await self._publisher.pulse(Message("v1/devices/me/telemetry", json.encode(facts)))

    def _pack_test(self, page: Page) -> Shipment:
        """An attribute of the gateway's own device, and a word to the API that records take."""
        number = page.records[0].id
        if self._limits.denies_gateway:
            return Shipment(refused={number: _NO_GATEWAY})
        attribute = json.encode({"waystation_test": page.test})
        messages = [Message("v1/devices/me/attributes", attribute), Message(*_NOTHING)]
        return Shipment(messages, [Parcel("", each, each, [number]) for each in messages])

    async def _judge(self, shipment: Shipment) -> Answer:
        refused, rejection = dict(shipment.refused), None
        for parcel in shipment.parcels:
            await self._publisher.answered([parcel.message])
            code = parcel.message.code
            if code == OVER_QUOTA and await self._lacks_device(parcel):
                refused |= dict.fromkeys(parcel.records, _NO_DEVICE)
            elif code in (BAD_PAYLOAD, TOO_LARGE) and len(set(parcel.records)) == 1:
                refused[parcel.records[0]] = _BAD_CONTENT
            elif code in (BAD_PAYLOAD, TOO_LARGE):
                rejection = _BAD_CONTENT
            elif parcel.message.is_refused:
                address = self._publisher.endpoint
                raise LinkError(f"{address} cannot take messages now (code {code:#x})")
        if rejection:
            return Answer(rejection=rejection)
        if shipment.unfinished and shipment.unfinished[0][0] not in refused:
            self._packer.unfinished.put(*shipment.unfinished)
        return Answer(refused, left=shipment.left.difference(refused))

    async def _lacks_device(self, parcel: Parcel) -> bool:
        """Over a rate, the server hangs up. Out of devices, it stays and ignores the connect."""
        await self._publisher.probe(Message(*_NOTHING))
        if parcel.announcement.code == 0:
            # Devices may have been deleted since, which only announcing them again can show.
            self._packer.announced.clear()
            return False
        self._packer.announced.pop(parcel.device, None)
        return True

    def _busy(self) -> BusyError:
        return BusyError(f"{self._publisher.endpoint} says that we exceed its rate limits", 1)


def build(table: Table, context: UpstreamContext) -> ThingsBoardUpstream:
    endpoint = read_endpoint(table)
    network.refuse_plaintext(table, "url", endpoint, "the token and all records", "Use mqtts://.")
    by_certificate = "cert_file" in table and "token_file" not in table
    token = None if by_certificate else network.read_token(table)
    prefix, profile = _read_name(table, "device_prefix"), _read_name(table, "device_profile")
    return ThingsBoardUpstream(
        Broker(endpoint, "", "5", token, None),
        # The server may drop a session after five silent minutes, whatever the keep-alive.
        publishing.read_keep_alive(table, 4 * times.MINUTE),
        Packer(Limits(read_overrides(table)), prefix or "", profile or "default"),
    )


def _read_name(table: Table, key: str) -> str | None:
    name = table.text(key)
    if name is not None and not (values.is_name(name) and len(name) <= 64):
        raise table.fault(key, "is not a name", "Use 1 to 64 printable characters.")
    return name
