"""Which advertisements are worth the disk. Times are seconds on a clock that never steps."""

import logging
import math
from collections import OrderedDict
from functools import lru_cache
from typing import Final, TypeAlias

from msgspec import Struct

from waystation.firmware_profiles.opencollar.status import COMPANY_ID as OPENCOLLAR
from waystation.profile import BLE_SERVICE_DATA, Frame, decode_safely
from waystation.transport import Arrival
from waystation.transports.ble.adverts import Advert
from waystation.transports.ble.settings import Peer, sender_at
from waystation.transports.bucket import Bucket

log = logging.getLogger(__name__)

CHANGES_AT_ONCE: Final = 10
EVENT_FACTOR: Final = 10  # events get this many times the allowance of changes
# An event with no packet id is sent in a burst. After this long, the same bytes are a new one.
BURST_GAP: Final = 3.0
_MAX_SLOTS: Final = 8
_MAX_COMPLAINTS: Final = 4

NEIGHBOURS_AT_ONCE: Final = 50
NEIGHBOUR_SPACING: Final = 300.0
NEIGHBOUR_INTERVAL: Final = 3600.0
# By port, how the data of each format that a built-in profile reads begins.
_RECOGNISED: Final[dict[int, bytes | tuple[bytes, ...]]] = {
    0x004C: b"\x02\x15",  # iBeacon; all of Apple's devices share the company id
    0x0499: b"",  # Ruuvi
    OPENCOLLAR: b"",
    BLE_SERVICE_DATA + 0xFCD2: b"",  # BTHome
    BLE_SERVICE_DATA + 0xFEAA: (b"\x00", b"\x20\x00"),  # Eddystone UID and plain TLM
}

Packet: TypeAlias = tuple[int, bytes]  # port and payload


class _Meaning(Struct, frozen=True):
    names: frozenset[str]
    switches: frozenset[tuple[str, bool]]
    is_event: bool
    has_id: bool


class _Slot(Struct):
    """One kind of packet. A device may send several in turn, even on one port."""

    payload: bytes | None = None
    switches: frozenset[tuple[str, bool]] | None = None  # as last passed
    heard_at: float = -math.inf
    passed_at: float = -math.inf
    held: Arrival | None = None
    skipped: int = 0


class Sieve:
    """For one configured device."""

    def __init__(self, peer: Peer) -> None:
        self.is_thinning = False
        # The last event that has an id, which some devices go on repeating until the next.
        self.last_event: Packet | None = None
        self.peer = peer
        self._changes = Bucket(CHANGES_AT_ONCE, peer.rates.change_interval)
        self._events = Bucket(
            CHANGES_AT_ONCE * EVENT_FACTOR, peer.rates.change_interval / EVENT_FACTOR
        )
        self._slots: OrderedDict[tuple[int, frozenset[str]], _Slot] = OrderedDict()
        self._complaints: set[int] = set()
        self._meaning_of = lru_cache(_MAX_SLOTS)(self._decode)

    def hear(self, advert: Advert, now: float) -> list[Arrival]:
        passed = (self._sift(advert, port, payload, now) for port, payload in advert.data.items())
        return [arrival for arrival in passed if arrival]

    def deadline(self) -> float:
        """When `release` next has something."""
        is_holding = any(slot.held for slot in self._slots.values())
        return self._changes.ready_at() if is_holding else math.inf

    def release(self, now: float) -> list[Arrival]:
        """Changes that had to wait, so that a device's last word is never the one skipped."""
        slots = sorted(self._slots.values(), key=lambda slot: slot.passed_at)
        return [self._pass(s, s.held, now) for s in slots if s.held and self._changes.spend(now)]

    def _sift(self, advert: Advert, port: int, payload: bytes, now: float) -> Arrival | None:
        meaning = self._meaning_of(port, payload)
        if meaning is None or (port, payload) == self.last_event:
            return None
        slot = self._slot(port, meaning)
        is_news = payload != slot.payload
        is_news |= meaning.is_event and not meaning.has_id and now - slot.heard_at > BURST_GAP
        slot.payload, slot.heard_at = payload, now
        is_due = (
            now - slot.passed_at >= self.peer.rates.sample_interval and slot.switches is not None
        )
        if not (is_news or slot.held or (is_due and not meaning.is_event)):
            return None

        arrival = Arrival("ble", self.peer.sender, payload, port=port)
        arrival.link = self.peer.link_facts(advert)
        if is_news and slot.held:
            slot.skipped += 1
            self.is_thinning = True
        if meaning.is_event and meaning.has_id:
            self.last_event = port, payload
        is_urgent = meaning.is_event or slot.switches not in (None, meaning.switches)
        slot.switches = meaning.switches
        if is_due or (is_urgent and self._events.spend(now)) or self._spend_change(slot, now):
            return self._pass(slot, arrival, now)
        slot.held = arrival
        return None

    def _spend_change(self, slot: _Slot, now: float) -> bool:
        """Not ahead of another kind of packet that is waiting."""
        waiting = any(other.held for other in self._slots.values() if other is not slot)
        return not waiting and self._changes.spend(now)

    def _pass(self, slot: _Slot, arrival: Arrival, now: float) -> Arrival:
        extra = {"skipped": slot.skipped, "held_ms": round((now - slot.heard_at) * 1000)}
        arrival.link = (arrival.link or {}) | {name: n for name, n in extra.items() if n}
        slot.held, slot.skipped, slot.passed_at = None, 0, now
        return arrival

    def _slot(self, port: int, meaning: _Meaning) -> _Slot:
        key = port, meaning.names
        slot = self._slots[key] = self._slots.pop(key, _Slot())
        if len(self._slots) > _MAX_SLOTS:
            self._slots.popitem(last=False)
        return slot

    def _decode(self, port: int, payload: bytes) -> _Meaning | None:
        decoded = decode_safely(self.peer.profile, Frame(payload, "ble", port))
        if not (readings := decoded.readings):
            self._complain(port, [*decoded.problems, *decoded.notes, "it holds no reading"][0])
            return None
        values = [item for reading in readings for item in reading.values.items()]
        return _Meaning(
            frozenset(name for name, _ in values),
            frozenset((name, value) for name, value in values if isinstance(value, bool)),
            any(reading.type == "event" for reading in readings),
            any(reading.message_id is not None for reading in readings),
        )

    def _complain(self, port: int, reason: str) -> None:
        if port not in self._complaints and len(self._complaints) < _MAX_COMPLAINTS:
            self._complaints.add(port)
            log.warning("%s: ignoring an advertisement: %.200s", self.peer.name, reason)


class Neighbours:
    """Lets a few strangers' beacons into the inbox, where an installer can find their addresses."""

    def __init__(self) -> None:
        self._allowance = Bucket(NEIGHBOURS_AT_ONCE, NEIGHBOUR_SPACING)
        # Only those let in within the interval, so the allowance bounds it.
        self._let_in_at: dict[str, float] = {}

    def hear(self, advert: Advert, now: float) -> list[Arrival]:
        if now - self._let_in_at.get(advert.address, -math.inf) < NEIGHBOUR_INTERVAL:
            return []
        if not ((packet := recognised(advert)) and self._allowance.spend(now)):
            return []
        since = now - NEIGHBOUR_INTERVAL
        self._let_in_at = {who: at for who, at in self._let_in_at.items() if at > since}
        self._let_in_at[advert.address] = now
        link = {"rssi": advert.rssi} | ({"name": advert.name} if advert.name else {})
        sender, (port, payload) = sender_at(advert.address), packet
        return [Arrival("ble", sender, payload, port=port, link=link, unvouched=True)]


def recognised(advert: Advert) -> Packet | None:
    """The first that a built-in profile reads."""
    for port, payload in advert.data.items():
        if (start := _RECOGNISED.get(port)) is not None and payload.startswith(start):
            return port, payload
    return None
