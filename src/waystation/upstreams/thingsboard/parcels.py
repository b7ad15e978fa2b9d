"""A page as messages of the gateway API, as far as the limits allow just now."""

from collections.abc import Iterator
from typing import Final, TypeAlias

from msgspec import Raw, Struct, field, json

from waystation.model import RESULT_KINDS, Record, Values
from waystation.upstreams.interface import Page
from waystation.upstreams.publishing.client import Message
from waystation.upstreams.publishing.recent import MAX_DEVICES, NewestLiveness, Recent
from waystation.upstreams.thingsboard.limits import Limits
from waystation.upstreams.thingsboard.points import Timeline, points, result_points

_TELEMETRY: Final = "v1/gateway/telemetry"
_ATTRIBUTES: Final = "v1/gateway/attributes"
_CONNECT: Final = "v1/gateway/connect"
_USUAL_PAYLOAD: Final = 8000
_ENVELOPE: Final = 48  # the topic and the brackets count towards the server's limit
_MAX_UNFINISHED: Final = 1000

# A record's id and revision, and its ts.
Version: TypeAlias = tuple[int, int, int]


class Parcel(Struct):
    """One message. It is for one device, as a refusal does not say whom it means."""

    device: str
    message: Message
    announcement: Message
    records: list[int] = field(default_factory=list)
    entries: list[Raw] = field(default_factory=list)
    size: int = 0
    points: int = 0


class Shipment(Struct):
    messages: list[Message] = field(default_factory=list)
    parcels: list[Parcel] = field(default_factory=list)
    refused: dict[int, str] = field(default_factory=dict)
    left: frozenset[int] = frozenset()
    # A record that the rates cut short, and how many of its points have then been sent.
    unfinished: tuple[Version, int] | None = None


class Packer:
    def __init__(self, limits: Limits, prefix: str, profile: str) -> None:
        self.limits = limits
        self.wanted_points = 1  # of what last had to stay behind
        self.announced = Recent[str, Message](MAX_DEVICES)
        self.unfinished = Recent[Version, int](_MAX_UNFINISHED)
        self._prefix = prefix
        self._profile = profile
        self._timeline = Timeline()
        self._newest = NewestLiveness()

    def forget_unconfirmed(self) -> None:
        """A device that exists needs no new connect, which would only cost bytes."""
        for device in [name for name, each in self.announced.items() if each.code != 0]:
            del self.announced[device]

    def pack(self, page: Page, now: float, sent_at: int) -> Shipment:
        """`now` is on trio's clock, and `sent_at` on the gateway's."""
        shipment, filling = Shipment(), dict[str, Parcel]()
        self.wanted_points = 1
        paced_at = now if self.limits.is_paced else None
        for number, record in enumerate(page.records):
            device = self._prefix + page.devices[record.device].name
            if record.type == "liveness":
                has_room = self._add_liveness(shipment, device, record, now)
            else:
                entry = self._entry(record, sent_at)
                has_room = self._add_telemetry(shipment, filling, device, record, entry, paced_at)
            if not has_room:
                shipment.left = frozenset(record.id for record in page.records[number:])
                break
        for parcel in shipment.parcels:
            if parcel.entries:
                parcel.message.payload = json.encode({parcel.device: parcel.entries})
                parcel.entries = []
        return shipment

    def _add_liveness(self, shipment: Shipment, device: str, change: Record, now: float) -> bool:
        if not self._newest.admits(change):
            return True
        facts = {
            "liveness": change.values["liveness"],
            "liveness_since": change.time,
            "liveness_ingested_at": change.ingested_at,
        }
        if not self.limits.devices.spend(now, len(facts), 1, device not in self.announced):
            self.wanted_points = len(facts)
            return False
        message = Message(_ATTRIBUTES, json.encode({device: facts}))
        self._start(shipment, device, message).records.append(change.id)
        return True

    def _entry(self, record: Record, sent_at: int) -> tuple[int, Values]:
        if record.type in RESULT_KINDS:
            return record.key_time, result_points(record, sent_at)
        ts = self._timeline.place(record)
        return ts, points(record, ts)

    def _add_telemetry(
        self,
        shipment: Shipment,
        filling: dict[str, Parcel],
        device: str,
        record: Record,
        whole: tuple[int, Values],
        paced_at: float | None,
    ) -> bool:
        (ts, values), allowance = whole, self.limits.devices
        version = record.id, record.revision, ts
        if sent := self.unfinished.pop(version, 0):
            values = dict(list(values.items())[sent:])
        room = self.limits.max_payload - _ENVELOPE - len(json.encode(device))
        usual, most = min(room, _USUAL_PAYLOAD), allowance.most_points
        pieces = list(_cut(ts, values, usual, most))
        if any(len(entry) > room for entry, _ in pieces):
            shipment.refused[record.id] = "one of its values is larger than ThingsBoard allows"
            return True
        for entry, count in pieces:
            parcel = filling.get(device)
            if parcel and (parcel.size + len(entry) > usual or parcel.points + count > most):
                parcel = None
            is_new = device not in self.announced
            if paced_at is not None and not allowance.spend(paced_at, count, not parcel, is_new):
                self.wanted_points = count
                shipment.unfinished = (version, sent) if sent else None
                return False
            if parcel is None:
                parcel = filling[device] = self._start(shipment, device, Message(_TELEMETRY, b""))
            parcel.records.append(record.id)
            parcel.entries.append(Raw(entry))
            parcel.size += len(entry) + 1
            parcel.points += count
            sent += count
        return True

    def _start(self, shipment: Shipment, device: str, message: Message) -> Parcel:
        if (announcement := self.announced.get(device)) is None:
            # The server creates devices in the order of mention, so there is no need to wait.
            payload = json.encode({"device": device, "type": self._profile})
            announcement = Message(_CONNECT, payload, may_go_unanswered=True)
            self.announced.put(device, announcement)
            shipment.messages.append(announcement)
        shipment.messages.append(message)
        shipment.parcels.append(Parcel(device, message, announcement))
        return shipment.parcels[-1]


def _cut(ts: int, values: Values, size: int, most: int) -> Iterator[tuple[bytes, int]]:
    """Entries of one time, which the server joins again, each with its number of points."""
    entry = json.encode({"ts": ts, "values": values})
    if len(values) == 1 or (len(values) <= most and len(entry) <= size):
        yield entry, len(values)
    else:
        items, half = list(values.items()), len(values) // 2
        yield from _cut(ts, dict(items[:half]), size, most)
        yield from _cut(ts, dict(items[half:]), size, most)
