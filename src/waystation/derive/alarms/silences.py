"""Rules that time alone breaks: a dark device, and a stale field."""

from collections.abc import Sequence

from msgspec import field

from waystation.config.table import Table
from waystation.derive.alarms.announcing import alarm_of
from waystation.derive.alarms.freshness import is_dated_by_doubtful_clock, is_own_clock_doubtful
from waystation.derive.alarms.rule import Episode, Rule, State, Terms
from waystation.derive.fold import Ending, Subject
from waystation.derive.forms import Result
from waystation.model import UNSYNCED_CLOCK, Record
from waystation.store.timeline import PERIODIC
from waystation.times import LATEST, SECOND


class _Darkness(State, array_like=True):
    is_heard: dict[str, bool] = field(default_factory=dict)  # by each gateway that has a verdict
    due: int | None = None  # when it is raised, if the device stays dark


class Dark(Rule[_Darkness]):
    type, state_type, reads, is_about_silence = "dark", _Darkness, ("liveness",), True

    def __init__(self, terms: Terms, table: Table) -> None:
        super().__init__(terms, table.duration("for", 0) or 0)

    def concerns(self, record: Record) -> bool:
        return True

    def feed(self, state: _Darkness, items: Sequence[Record]) -> list[Result]:
        results = []
        for at, changes in self._moments(items):
            _raise_if_due(state, at - 1)
            state.seen = at
            for change in changes:
                gateway, verdict = change.deliveries[0].gateway or "", change.values["liveness"]
                state.is_heard[gateway] = verdict != "dark"
                if verdict == "unknown":
                    del state.is_heard[gateway]
            if any(state.is_heard.values()):
                results += self._alarms(state.episode, at)
                state.episode = state.due = None
            elif state.is_heard:
                state.episode = state.episode or Episode(at, None, None)
                state.due = state.due or min(max(state.episode.start + self.duration, at), LATEST)
            else:
                state.due = None
        return results

    def finish(self, state: _Darkness, now: int) -> Ending:
        # A gateway's clock may be a little ahead of a receiver's.
        _raise_if_due(state, max(now, state.seen or now))
        alarms = self._alarms(state.episode, None)
        return Ending(alarms, None if alarms else state.due)

    def review(
        self, subject: Subject, stored: list[Result], fresh: list[Result], *, is_latest: bool
    ) -> None:
        for result in fresh:  # a change of liveness is attributed to nobody
            for reading in subject.timeline.latest(PERIODIC, result.start, 1):
                result.project, result.entity = reading.project, reading.entity
        super().review(subject, stored, fresh, is_latest=is_latest)


def _raise_if_due(state: _Darkness, time: int) -> None:
    episode = state.episode
    if episode and episode.raised_at is None and state.due is not None and state.due <= time:
        episode.raised_at = state.due


class _Ageing(State, array_like=True):
    """Its episode starts at the field's latest update."""

    is_doubtful: bool = False  # that update's time
    since: int = 0  # the same moment by the clock that tells us `now`


class Stale(Rule[_Ageing]):
    type, state_type, reads, is_about_silence = "stale", _Ageing, PERIODIC, True

    def __init__(self, terms: Terms, table: Table) -> None:
        self._field = table.required_text("field", "battery")
        if (duration := table.duration("for", SECOND)) is None:
            raise table.missing("for", '"2h"')
        super().__init__(terms, duration, self._field)

    def concerns(self, record: Record) -> bool:
        return record.values.get(self._field) is not None

    def feed(self, state: _Ageing, items: Sequence[Record]) -> list[Result]:
        results = []
        for at, (*_, record) in self._moments(items):
            episode, is_doubtful = state.episode, is_dated_by_doubtful_clock(record)
            # From a right clock to a wrong one, or back, is no measure of anything.
            if episode and at - episode.start > self.duration and is_doubtful == state.is_doubtful:
                episode.raised_at = episode.start + self.duration
                results += self._alarms(episode, at)
            state.episode = Episode(at, record.project, record.entity)
            is_ours = record.flags & UNSYNCED_CLOCK and record.deliveries[0].gateway is None
            state.is_doubtful, state.since = is_doubtful, record.ingested_at if is_ours else at
        return results

    def finish(self, state: _Ageing, now: int) -> Ending:
        if state.episode is None:
            return Ending()
        if now < (due := state.since + self.duration):
            return Ending(changes_at=due)
        state.episode.raised_at = min(state.episode.start + self.duration, LATEST)
        return Ending(self._alarms(state.episode, None))

    def review(
        self, subject: Subject, stored: list[Result], fresh: list[Result], *, is_latest: bool
    ) -> None:
        super().review(subject, stored, fresh, is_latest=is_latest)
        if fresh and is_own_clock_doubtful() and self.terms.uptime() < self.duration:
            # Only that clock says that so much time has passed. The review has set a timer.
            known = {each.start for each in stored}
            fresh[:] = [
                each
                for each in fresh
                if each.form.end or each.start in known or alarm_of(each).announced_at
            ]
