"""Changing stored alarms for reasons that lie outside their devices' records."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from waystation.derive.alarms.announcing import alarm_of, tell
from waystation.derive.fold import Subject
from waystation.derive.forms import Alarm, form_of, result_of
from waystation.model import RETRACTED, Key
from waystation.store.base import Store
from waystation.store.notices import Announcements, Notices, Watches, latest_alarms
from waystation.store.results import Results
from waystation.store.timeline import Timeline

if TYPE_CHECKING:
    from waystation.derive.alarms import Alarms


def close_orphans(store: Store, alarms: "Alarms | None", now: int) -> None:
    """Within a transaction, after a change of config: end what no rule will look at again."""
    signatures = {rule.fingerprint: rule.signature for rule in (alarms.rules if alarms else ())}
    changed = Watches(store.connection).renew(signatures, store.records.head())
    announcements = Announcements(store.connection)

    def is_orphan(key: Key, alarm: Alarm) -> bool:
        start, device, _, fingerprint = key
        watching = alarms.folds(store.devices.get(device)) if alarms else ()
        if not any((rule.fingerprint, rule.type) == (fingerprint, alarm.type) for rule in watching):
            return True
        return fingerprint in changed and start <= Timeline(store, device).horizon

    def close(alarm: Alarm) -> None:
        alarm.end = alarm.end or max(now, alarm.raised_at)

    channels = alarms.channels if alarms else {}
    for told in announcements.all():
        if set(told.channels) - channels.keys():
            told.channels = [name for name in told.channels if name in channels]
            announcements.replace(told, told)
        if is_orphan(told.key, told.alarm):
            close(told.alarm)
            tell(_subject(store, told.device, now), told, "withdrawn")
            announcements.replace(told, None)
    for record in latest_alarms(store):
        alarm = form_of(record, Alarm)
        if alarm.end is None and record.is_own_result and is_orphan(record.key, alarm):
            _amend(store, record.key, now, close)
    Notices(store.connection).keep_only(channels)


def mark_unheard(store: Store, key: Key, now: int) -> None:
    """Its notices were dropped, so it is history like any other backfill."""

    def unannounce(alarm: Alarm) -> None:
        alarm.backfill, alarm.announced_at = True, None

    _amend(store, key, now, unannounce)


def _amend(store: Store, key: Key, now: int, change: Callable[[Alarm], None]) -> None:
    start, device, kind, fingerprint = key
    results = Results(_subject(store, device, now))
    for record in results.at(kind, fingerprint, [start]).values():
        if not record.flags & RETRACTED:
            result = result_of(record)
            change(alarm_of(result))
            results.replace(fingerprint, [record], [result])
    results.flush()


def _subject(store: Store, device: int, now: int) -> Subject:
    return Subject(store, store.devices.get(device), Timeline(store, device), now)
