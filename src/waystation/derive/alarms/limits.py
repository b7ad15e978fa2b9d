"""Rules that readings break: a threshold on a metric, and a geofence."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Final

from waystation.config.table import Table
from waystation.derive.alarms.fences import Fence, read_fence
from waystation.derive.alarms.rule import Episode, Rule, State, Terms
from waystation.derive.fold import Ending
from waystation.derive.forms import Number, Result
from waystation.model import READING_TYPES, Record, Values

DEFAULT_MARGIN: Final = 30.0  # metres, which covers most of a collar's jitter
_MAX_MARGIN: Final = 10_000


class Limit(Rule[State]):
    """Only a reading raises its alarm, so one stray value followed by silence does not."""

    state_type = State

    @abstractmethod
    def is_broken(self, values: Values) -> bool: ...

    @abstractmethod
    def is_clear(self, values: Values) -> bool:
        """It is stricter than not being broken, so that an alarm does not flap."""

    @abstractmethod
    def value(self, values: Values) -> Number | None: ...

    def feed(self, state: State, items: Sequence[Record]) -> list[Result]:
        results = []
        for at, (*_, record) in self._moments(items):
            state.seen, episode, values = at, state.episode, record.values
            if episode is not None and episode.raised_at is not None:
                if self.is_clear(values):
                    results += self._alarms(episode, at)
                    state.episode = None
            elif self.is_broken(values):
                state.episode = episode = episode or Episode(at, record.project, record.entity)
                if at - episode.start >= self.duration:
                    episode.raised_at, episode.value = at, self.value(values)
            else:
                state.episode = None
        return results

    def finish(self, state: State, now: int) -> Ending:
        return Ending(self._alarms(state.episode, None))


class Threshold(Limit):
    type, reads = "threshold", READING_TYPES

    def __init__(self, terms: Terms, table: Table) -> None:
        self._metric = metric = table.required_text("metric", "temperature")
        above, below = table.number("above"), table.number("below")
        if above is None and below is None:
            raise table.missing("above", "40 (or below = 5, or both)")
        self._high = math.inf if above is None else above
        self._low = -math.inf if below is None else below
        self._slack = slack = table.number("hysteresis") or 0
        if self._low > self._high:
            raise table.fault("below", "is over above, so every value would alarm", "Swap them.")
        if slack < 0 or self._low + slack > self._high - slack:
            fix = "Use 0 or more, and at most half the way from below to above."
            raise table.fault("hysteresis", "is out of range", fix)
        limits = map(float, (self._low, self._high, slack))
        super().__init__(terms, table.duration("for", 0) or 0, metric, *limits)

    def concerns(self, record: Record) -> bool:
        return isinstance(record.values.get(self._metric), int | float)

    def is_broken(self, values: Values) -> bool:
        return not self._low <= values[self._metric] <= self._high

    def is_clear(self, values: Values) -> bool:
        return bool(self._low + self._slack <= values[self._metric] <= self._high - self._slack)

    def value(self, values: Values) -> Number:
        number: Number = values[self._metric]
        return int(number) if isinstance(number, bool) else number


class Geofence(Limit):
    """The margin lies around the area, so it serves however narrow the area is."""

    type, reads = "geofence", ("position",)

    def __init__(self, terms: Terms, table: Table) -> None:
        when = table.choice("when", ("inside", "outside"))
        if when is None:
            raise table.missing("when", '"outside" (or "inside")')
        margin = table.number("margin")
        self._margin = DEFAULT_MARGIN if margin is None else float(margin)
        if not 0 <= self._margin <= _MAX_MARGIN:
            raise table.fault("margin", "is out of range", f"Use 0 to {_MAX_MARGIN} metres.")
        self._keeps_in = when == "outside"
        self._fence: Fence = read_fence(table, "file")
        duration = table.duration("for", 0) or 0
        super().__init__(terms, duration, when, self._margin, self._fence.signature)

    def concerns(self, record: Record) -> bool:
        return all(isinstance(record.values.get(name), int | float) for name in ("lat", "lon"))

    def is_broken(self, values: Values) -> bool:
        return self._is_away(values) if self._keeps_in else self._is_inside(values)

    def is_clear(self, values: Values) -> bool:
        return self._is_inside(values) if self._keeps_in else self._is_away(values)

    def value(self, values: Values) -> None:
        return None

    def _is_inside(self, values: Values) -> bool:
        return self._fence.contains(values["lat"], values["lon"])

    def _is_away(self, values: Values) -> bool:
        place = values["lat"], values["lon"]
        return not (self._fence.contains(*place) or self._fence.is_near(*place, self._margin))
