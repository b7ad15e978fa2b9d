"""One channel's queue of notices, as its sender sees it. It runs on the store's thread."""

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from waystation.derive.alarms.channels import Letter
from waystation.derive.alarms.history import mark_unheard
from waystation.model import RETRACTED, Delivery, Record
from waystation.store.base import Store
from waystation.store.notices import Notice, Notices, Queued
from waystation.views.results import show_result


class Origin(Struct, frozen=True):
    """Both are None at a receiver."""

    gateway: str | None
    site: str | None


class Outgoing:
    def __init__(self, store: Store, channel: str, origin: Origin) -> None:
        self.name, self.is_shared = channel, store.is_shared
        self._store, self._origin = store, origin
        self._notices = Notices(store.connection)

    def is_due(self, now: int) -> bool:
        """Whether one can be sent, once those that have outlived their alarms are dropped."""
        while self._notices.outdated(self.name, now):
            with self._store.transaction():
                for each in self._notices.outdated(self.name, now):
                    self._drop(each, now)
        first = self._notices.first(self.name)
        return first is not None and first.not_before <= now

    def take(self, now: int, lease: int) -> tuple[Queued, Letter] | None:
        """The first, which no other receiver will send during the lease, nor any behind it."""
        notices = self._notices
        with self._store.transaction():
            while (first := notices.first(self.name)) and notices.outdated(self.name, now, first):
                self._drop(first, now)
            if first is None or first.not_before > now:
                return None
            notices.hold(first, now + lease if self.is_shared else 0, may_have_arrived=True)
            return first, self._letter(first.notice)

    def settle(self, queued: Queued) -> None:
        with self._store.transaction():
            self._notices.remove(queued)

    def put_back(self, queued: Queued, may_have_arrived: bool) -> None:
        with self._store.transaction():
            self._notices.hold(queued, 0, queued.may_have_arrived or may_have_arrived)

    def give_up(self, queued: Queued, now: int) -> None:
        with self._store.transaction():
            self._drop(queued, now)

    def _drop(self, queued: Queued, now: int) -> None:
        """If the channel may have had a raising after all, it must still hear of the end."""
        notices, told = self._notices, queued.notice.told
        notices.remove(queued)
        if queued.notice.state != "raised" or queued.may_have_arrived:
            return
        for other in notices.about(told.id):
            if other.channel == self.name:
                notices.remove(other)
                if other.notice.told.channels == [self.name]:
                    mark_unheard(self._store, other.notice.told.key, now)
            else:
                other.notice.told.channels.remove(self.name)
                notices.rewrite(other)

    def _letter(self, notice: Notice) -> Letter:
        told, device = notice.told, self._store.devices.get(notice.told.device)
        start, _, kind, rule = told.key
        made = [Delivery("derived", "derive", notice.at)]
        record = Record(device.id, kind, start, rule, start, "derived", None, {}, made)
        record.values, record.revision = asdict(told.alarm), notice.revision
        record.project, record.entity = told.project, told.entity
        record.flags = RETRACTED if notice.state == "retracted" else 0
        (view,) = show_result(device, record)
        view |= {"state": notice.state, "alarm_id": f"{told.id:012x}"}
        view |= {"gateway": self._origin.gateway, "site": device.site or self._origin.site}
        return Letter(f"msg_{told.id:012x}_{notice.state}", view, msgspec.json.encode(view))
