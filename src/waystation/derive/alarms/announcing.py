"""Deciding which alarms are news, and queueing their notices in the same transaction."""

from bisect import bisect_right
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from waystation.derive.alarms.freshness import Freshness
from waystation.derive.fold import Subject
from waystation.derive.forms import Alarm, Result, result_of
from waystation.derive.plan import Lane
from waystation.model import RETRACTED, digest
from waystation.store.dirty import Dirt, DirtyWindows, mask_of
from waystation.store.notices import Announcement, Announcements, Notice, Notices, NoticeState
from waystation.times import LATEST

if TYPE_CHECKING:
    from waystation.derive.alarms.rule import Rule


def alarm_of(result: Result) -> Alarm:
    assert isinstance(result.form, Alarm)
    return result.form


class Review:
    """Channels know of at most one open alarm for each device and rule.

    Its announcement is kept apart from the results, as late data may move, split or merge the
    alarm, and over several transactions.
    """

    def __init__(self, rule: "Rule[Any]", subject: Subject) -> None:
        self._rule, self._subject = rule, subject
        self._freshness = Freshness(rule, subject)
        self._announcements = Announcements(subject.store.connection)

    def run(self, stored: list[Result], fresh: list[Result], *, is_latest: bool) -> None:
        told = saved = self._announcements.get(self._subject.device.id, self._rule.fingerprint)
        known, has_heir = _inherit(stored, fresh), False
        for result in fresh:
            end = result.form.end
            if told is None:
                told = self._announce(result, is_new=result.start not in known)
                has_heir = False
            if told is None or (end is not None and end <= told.start):
                continue
            # An end that backfill brings is no news if the alarm has since begun again.
            ends_live = end is not None and self._freshness.ends_live(result.start, end)
            is_first = not has_heir and told.alarm.end is None
            if end is None or ends_live or is_first:
                told, has_heir = _hand_on(told, result), True
            if ends_live:
                tell(self._subject, told, "cleared")
                told = None
        if told is not None and is_latest and not (fresh and fresh[-1].form.end is None):
            tell(self._subject, told, "retracted" if told.alarm.end is None else "cleared")
            told = None
        if told != saved:
            self._announcements.replace(saved, told)

    def _announce(self, result: Result, *, is_new: bool) -> Announcement | None:
        subject, rule, alarm = self._subject, self._rule, alarm_of(result)
        if alarm.end is None and rule.is_about_silence:
            if wait := self._freshness.wait_before_believing(result.start):
                self._look_again(subject.now + wait)
                return None
            is_live = is_new and subject.now - alarm.raised_at <= alarm.ttl
        else:
            is_live = is_new and self._freshness.is_live_at(alarm.raised_at)
            is_live = is_live and self._freshness.began_in_order(result.start)
            if not (is_live or (alarm.end is None and self._freshness.has_resumed())):
                return None
        notices = Notices(subject.store.connection)
        channels = [name for name in rule.terms.channels if notices.has_room(name)]
        if rule.terms.channels and not channels:
            self._look_again(subject.now + alarm.ttl)
            return None
        alarm.backfill, alarm.announced_at = not is_live, subject.now
        device = subject.device
        number = digest(subject.store.id, device.uid, rule.fingerprint, result.start, subject.now)
        told = Announcement(number, device.id, rule.fingerprint, channels, result.start, alarm)
        told = _hand_on(told, result)
        tell(subject, told, "raised")
        return told

    def _look_again(self, due: int) -> None:
        timer = Dirt(self._subject.device.id, LATEST, LATEST, mask_of(self._rule.reads), due=due)
        DirtyWindows(self._subject.store.connection, Lane.ALARMS).mark([timer])


def tell(subject: Subject, told: Announcement, state: NoticeState) -> None:
    """Call it before the alarm's record is brought up to date."""
    revision = 1
    for record in subject.store.records.by_keys([told.key]):
        is_stored = not record.flags & RETRACTED and result_of(record).form == told.alarm
        is_changing = is_stored == (state == "retracted")
        revision = record.revision + is_changing
    Notices(subject.store.connection).add(Notice(state, told, revision, subject.now))


def _hand_on(told: Announcement, heir: Result) -> Announcement:
    alarm = alarm_of(heir)
    alarm.backfill, alarm.announced_at = told.alarm.backfill, told.alarm.announced_at
    return replace(told, start=heir.start, alarm=alarm, project=heir.project, entity=heir.entity)


def _inherit(stored: list[Result], fresh: list[Result]) -> set[int]:
    """Each stored alarm passes its marks to the first that overlaps it.

    Returns the starts of all that overlap one. An open one counts only as far as it is certain.
    """
    ends = [each.form.end or alarm_of(each).raised_at + 1 for each in stored]
    known, taken = set(), set()
    for result in fresh:
        alarm = alarm_of(result)
        for index in range(bisect_right(ends, result.start), len(stored)):
            if stored[index].start >= (alarm.end or LATEST):
                break
            known.add(result.start)
            if index not in taken and alarm.announced_at is None:
                taken.add(index)
                old = alarm_of(stored[index])
                alarm.backfill, alarm.announced_at = old.backfill, old.announced_at
    return known
