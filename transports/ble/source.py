"""The `ble` source: one scan, and a task for each device that needs a connection."""

from functools import partial
from typing import Final, NoReturn

import trio
from msgspec import Struct

from waystation.config.gateway import read_profile
from waystation.config.table import Table
from waystation.errors import LinkError
from waystation.supervisor import Health
from waystation.times import HOUR, SECOND
from waystation.transport import Glimpse, Inlet, SourceContext
from waystation.transports import asyncio_bridge as bridge
from waystation.transports.ble import settings
from waystation.transports.ble.adverts import Advert
from waystation.transports.ble.collar import CollarReader
from waystation.transports.ble.gatt import GattReader
from waystation.transports.ble.listener import Listener
from waystation.transports.ble.radio import Radio
from waystation.transports.ble.scanner import Scanner
from waystation.transports.ble.settings import Collar, Gatt, Peer, Rates
from waystation.transports.ble.sieve import Neighbours
from waystation.transports.ble.visits import Visits

DEFAULT_PROFILE: Final = "ble-sensor"
MAX_WAITING_ADVERTS: Final = 8192
_WIND_DOWN_TIMEOUT: Final = 30.0


class BleSource(Struct):
    adapter: str | None
    mute_after: float
    peers: dict[str, Peer]
    listener: Listener
    default_profile: str = DEFAULT_PROFILE
    cannot_wait: bool = True

    def nearby(self) -> list[Glimpse]:
        return self.listener.nearby.look(trio.current_time())

    async def run(self, inlet: Inlet, health: Health) -> NoReturn:
        adverts = bridge.Mailbox[Advert](MAX_WAITING_ADVERTS)
        on_state = bridge.on_trio(partial(self.listener.report, health))
        scanner = Scanner(self.adapter, self.mute_after, adverts.put, on_state)
        radio = Radio(scanner.restart)
        visits = {name: Visits(name, radio) for name, peer in self.peers.items() if peer.visit}
        await self.listener.recall(inlet)
        async with trio.open_nursery() as visitors:
            for name, peer in self.peers.items():
                if isinstance(peer.visit, Collar):
                    visitors.start_soon(CollarReader(peer, peer.visit, inlet).run, visits[name])
                elif isinstance(peer.visit, Gatt):
                    visitors.start_soon(GattReader(peer, peer.visit, inlet).run, visits[name])
            # What was received is stored before a failure cancels anything.
            async with trio.open_nursery() as listening:
                listening.start_soon(self.listener.run, adverts, visits, inlet, health)
                try:
                    await bridge.run(scanner.run)
                except LinkError as error:
                    failure = error
                adverts.close()
            with trio.move_on_after(_WIND_DOWN_TIMEOUT):
                await radio.wind_down()
            visitors.cancel_scope.cancel()
        raise failure


def build(table: Table, context: SourceContext) -> BleSource:
    adapter = settings.read_adapter(table)
    mute_after = (table.duration("mute_after", SECOND, HOUR) or 90 * SECOND) / SECOND
    neighbours = None if table.flag("ignore_neighbours") else Neighbours()
    rates = settings.read_rates(table, Rates())
    profile = read_profile(table, DEFAULT_PROFILE)
    assert profile is not None
    found = (settings.read_peer(device, profile, rates) for device in context.devices.values())
    peers = {peer.name: peer for peer in found if peer}
    context.devices.names &= peers.keys()
    return BleSource(adapter, mute_after, peers, Listener([*peers.values()], neighbours))
