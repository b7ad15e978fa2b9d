"""Hands each advertisement to its device's sieve, and what passes to the store."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Final

import trio

from waystation.supervisor import Health
from waystation.transport import Arrival, Inlet
from waystation.transports.asyncio_bridge import Mailbox
from waystation.transports.ble.adverts import Advert
from waystation.transports.ble.nearby import Nearby
from waystation.transports.ble.settings import Peer
from waystation.transports.ble.sieve import Neighbours, Sieve
from waystation.transports.ble.visits import Visits
from waystation.transports.heartbeat import formats

log = logging.getLogger(__name__)

_ADVERTS_AT_ONCE: Final = 512
_DEAF_AFTER: Final = 30.0
_NAMED_IN_STATUS: Final = 5


class Listener:
    """It outlives a scan, so a restarted bluetoothd makes no old packet new."""

    def __init__(self, peers: Sequence[Peer], neighbours: Neighbours | None) -> None:
        self.nearby = Nearby()
        self._neighbours = neighbours
        self._by_address = {peer.address: Sieve(peer) for peer in peers if peer.address}
        self._by_name = {peer.ble_name: Sieve(peer) for peer in peers if not peer.address}
        self._holding: set[Sieve] = set()
        self._thinned: dict[str, float] = {}
        self._scan_state = ""
        self._beats: dict[str, bytes] = {}

    def report(self, health: Health, scan_state: str) -> None:
        self._scan_state = scan_state
        rates = [f"{seconds:g} s of {name}" for name, seconds in self._thinned.items()]
        if rates[_NAMED_IN_STATUS:]:
            rates[_NAMED_IN_STATUS:] = ["and more"]
        thinning = f"; change_interval keeps one change in {', '.join(rates)}" if rates else ""
        health.up(scan_state + thinning)

    async def recall(self, inlet: Inlet) -> None:
        for sieve in (*self._by_address.values(), *self._by_name.values()):
            if sieve.last_event is None and (stored := await inlet.recall(_key(sieve))):
                sieve.last_event = tuple(stored)

    async def run(
        self, adverts: Mailbox[Advert], visits: Mapping[str, Visits], inlet: Inlet, health: Health
    ) -> None:
        """Until the mailbox is closed and empty."""
        while True:
            batch: list[Advert] = []
            with trio.move_on_at(min((s.deadline() for s in self._holding), default=math.inf)):
                if not (batch := await adverts.take(_ADVERTS_AT_ONCE)):
                    return
                health.worked()
                health.heard(deaf_after=_DEAF_AFTER)
            if dropped := adverts.take_dropped():
                log.warning("dropped %d advertisements, as the store could not keep up", dropped)
            thinned = len(self._thinned)
            arrivals, with_new_event = self._sift(batch, visits, inlet)
            if arrivals:
                await inlet.submit(arrivals)
            for sieve in with_new_event:
                await inlet.remember(_key(sieve), sieve.last_event)
            if len(self._thinned) > thinned:
                self.report(health, self._scan_state)

    def _beat(self, peer: Peer, advert: Advert, inlet: Inlet) -> None:
        """Any advertisement shows that a device is here. Only new bytes show its clock."""
        payload = advert.data.get(formats.BLE_COMPANY_ID, b"")
        heartbeat, time = formats.read_marked(payload), None
        if heartbeat is not None:
            del advert.data[formats.BLE_COMPANY_ID]
            time = heartbeat.time if self._beats.get(peer.name, payload) != payload else None
            self._beats[peer.name] = payload
        inlet.beat("ble", peer.sender, time)

    def _sift(
        self, batch: list[Advert], visits: Mapping[str, Visits], inlet: Inlet
    ) -> tuple[list[Arrival], set[Sieve]]:
        arrivals, with_new_event, now = [], set(), trio.current_time()
        for advert in batch:
            name = advert.name and advert.name.rstrip("\0 ")
            sieve = self._by_address.get(advert.address) or self._by_name.get(name)
            if sieve or self._neighbours:
                self.nearby.hear(advert, sieve.peer.sender if sieve else None, now)
            if sieve is None:
                arrivals += self._neighbours.hear(advert, now) if self._neighbours else []
                continue
            if sieve.peer.name in visits:
                visits[sieve.peer.name].note(advert, now)
            self._beat(sieve.peer, advert, inlet)
            last_event = sieve.last_event
            if passed := sieve.hear(advert, now):
                arrivals += passed
                if sieve.last_event != last_event:
                    with_new_event.add(sieve)
            self._holding.add(sieve)
            if sieve.is_thinning:
                self._thinned[sieve.peer.name] = sieve.peer.rates.change_interval
        arrivals += [each for s in self._holding if s.deadline() <= now for each in s.release(now)]
        self._holding = {sieve for sieve in self._holding if sieve.deadline() < math.inf}
        return arrivals, with_new_event


def _key(sieve: Sieve) -> str:
    return f"last event of {sieve.peer.sender}"
