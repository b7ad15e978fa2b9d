"""Every beacon in range with its signal as it is now, kept in memory while someone looks."""

import math
from typing import Final

from msgspec import Struct

from waystation.times import SECOND
from waystation.transport import Arrival, Glimpse
from waystation.transports.ble.adverts import Advert
from waystation.transports.ble.settings import sender_at
from waystation.transports.ble.sieve import recognised

MAX_NEARBY: Final = 1000
_WANTED_FOR: Final = 10.0  # seconds after the last look
_LONGEST_PAYLOAD: Final = 255


class _Beacon(Struct, gc=False):
    latest: Arrival
    count: int = 0
    heard_at: float = 0.0


class Nearby:
    def __init__(self) -> None:
        self._beacons: dict[str, _Beacon] = {}  # the longest unheard first
        self._wanted_until = -math.inf

    def look(self, now: float) -> list[Glimpse]:
        if now > self._wanted_until:
            self._beacons.clear()
        self._wanted_until = now + _WANTED_FOR
        return [
            Glimpse(each.latest, each.count, round((now - each.heard_at) * SECOND))
            for each in self._beacons.values()
        ]

    def hear(self, advert: Advert, ours: str | None, now: float) -> None:
        """`ours` is its sender if it is configured. A nameless phone is of no interest."""
        if now > self._wanted_until:
            return
        sender = ours or sender_at(advert.address)
        packet = recognised(advert) or next(iter(advert.data.items() if ours else ()), None)
        beacon = self._beacons.pop(sender, None)
        if beacon is None and not (ours or packet or advert.name):
            return
        if packet:
            port, payload = packet
            latest = Arrival("ble", sender, payload[:_LONGEST_PAYLOAD], port=port)
        else:
            note = "it advertises nothing that a profile reads"
            latest = beacon.latest if beacon else Arrival("ble", sender, b"", note=note)
        latest.link = {"rssi": advert.rssi, "name": advert.name}
        self._beacons[sender] = _Beacon(latest, beacon.count + 1 if beacon else 1, now)
        if len(self._beacons) > MAX_NEARBY:
            del self._beacons[next(iter(self._beacons))]
