"""Each arrival as it is stored, and what came of it."""

from collections.abc import Collection
from typing import Final

from waystation import identity, proof
from waystation.config.gateway import IMPORT_SOURCE, GatewayConfig
from waystation.intake.decoding import Decoder
from waystation.intake.directory import Known
from waystation.merging import agree
from waystation.model import INVALID, Record
from waystation.store.events import Event
from waystation.store.gateway import GatewayStore
from waystation.times import format_time
from waystation.views.records import View
from waystation.watching.place import MAX_EARLIER_FRAMES, Place
from waystation.watching.reading import WITHHELD, Reader

MAX_AT_ONCE: Final = 2000


class Arrivals:
    def __init__(
        self, config: GatewayConfig, devices: Collection[str], sources: Collection[str]
    ) -> None:
        self._place, self._devices, self._sources = Place(config), devices, sources
        self._is_first = True

    def take(self, limit: int) -> tuple[list[View], int]:
        """The latest few since the last call, and the number of those that came before them."""
        with self._place.look() as store:
            reader, last = self._place.reader, store.events.last_id()
            after = last - MAX_EARLIER_FRAMES if self._is_first else self._place.event
            self._place.event, self._is_first = last, False
            counts = {
                number: count
                for number, count, *_ in store.events.census(after, last, 0)
                if self._wants((o := store.events.origins.get(number)).source, o.sender)
            }
            letters = self._place.take_letters(store)
            letters = [e for e in letters if self._wants(e.source, e.arrival.sender)]
            events = store.events.latest(after, last, [*counts], limit)
            if letters:
                events = sorted([*events, *letters], key=lambda event: event.stamp.at)
            judge = _Judge(store, reader)
            views = [judge.show(event) for event in events[max(len(events) - limit, 0) :]]
        return views, sum(counts.values()) + len(letters) - len(views)

    def _wants(self, source: str, sender: str | None) -> bool:
        reader = self._place.reader
        if source not in (self._sources or (*reader.config.sources, IMPORT_SOURCE)):
            return False
        if sender == proof.SENDER:
            return False
        if not self._devices or sender is None:
            return not self._devices
        kind, _, value = sender.partition(":")
        device = reader.device(sender)
        return any(
            each in (sender, value, device and device.name)
            or (kind in identity.HARDWARE and identity.hardware_id(kind, each) == sender)
            for each in self._devices
        )


class _Judge:
    """The store keeps no verdicts, so it decodes a frame again and looks for its records."""

    def __init__(self, store: GatewayStore, reader: Reader) -> None:
        self._store, self._reader = store, reader
        self._decoder = Decoder(reader.config, store.id)

    def show(self, event: Event) -> View:
        arrival, device = event.arrival, self._reader.device(event.arrival.sender)
        link = arrival.link or {}
        is_secret = arrival.secret or event.remark.secret
        copies = self._copies(event) if event.id else []
        verdict, why = self._verdict(event, copies)
        readings = [
            {"type": each.type, "time": format_time(each.time), "values": each.values}
            for each in copies
        ]
        return {
            "ingested_at": format_time(event.stamp.at),
            "source": event.source,
            "path": arrival.path,
            "sender": arrival.sender,
            "device": device and device.name,
            "rssi": link.get("rssi"),
            "snr": link.get("snr"),
            "verdict": verdict,
            "why": WITHHELD if is_secret else why,
            "readings": [] if is_secret else readings,
        }

    def _copies(self, event: Event) -> list[Record]:
        device = self._store.devices.find([event.arrival.sender or ""])
        known = Known(0, device.id if device else 0, self._reader.profile(event))
        return self._decoder.decode(
            event.id, event.source, event.stamp, event.arrival, known
        ).copies

    def _verdict(self, event: Event, copies: list[Record]) -> tuple[str, str | None]:
        remark, sender = event.remark, event.arrival.sender
        is_stranger = sender is not None and self._reader.device(sender) is None
        is_unread = not (event.id and (copies or remark.note or self._reader.profile(event)))
        if is_stranger and is_unread and not event.arrival.problem:
            return "stranger", "kept until it is named: see waystation scan"
        if remark.problem:
            return "bad", remark.problem
        if not copies:
            return "empty", remark.note or "it holds no reading"
        found = {each.key: each for each in self._store.records.by_keys([c.key for c in copies])}
        filed = [(copy, found[copy.key]) for copy in copies if copy.key in found]
        for copy, record in filed:
            if record.flags & INVALID:
                return "bad", record.reason or "its record is invalid"
            if not agree(record, copy):
                return "bad", "it disagrees with an earlier copy"
        if any(self._adds_to(record, copy, event.id) for copy, record in filed):
            return "new", None
        if not filed:  # it was matched by its id, or as a near twin
            return "repeat", None
        first = filed[0][1].deliveries[0]
        return "repeat", f"first by {first.path} at {format_time(first.ingested_at)}"

    def _adds_to(self, record: Record, copy: Record, number: int) -> bool:
        """Some devices send each value of one moment in a frame of its own."""
        news = set(copy.values)
        for delivery in record.deliveries:
            if delivery.event == number:
                return True
            if (earlier := self._store.events.find(delivery.event)) is None:
                return False
            for other in self._copies(earlier):
                news -= other.values.keys() if other.key == copy.key else set()
            if not news:
                return False
        return False
