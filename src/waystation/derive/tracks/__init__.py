"""Trips and idle periods: positions are sifted, then smoothed, then cut into segments."""

from collections.abc import Sequence

from msgspec import Struct, field

from waystation.config.table import Table
from waystation.derive.fold import Ending, Fold
from waystation.derive.forms import Result
from waystation.derive.tracks.segments import Progress, Segmenter
from waystation.derive.tracks.sifting import Sieve, Window
from waystation.derive.tracks.smoothing import Smoother
from waystation.model import Record, digest
from waystation.times import DAY, MINUTE, SECOND


class TrackRules(Struct, frozen=True):
    idle_radius: float = 50.0
    idle_after: int = 5 * MINUTE
    wild_speed: float = 4.0

    def sieve(self, fix_interval: int | None) -> Sieve:
        return Sieve(fix_interval, self.idle_radius, self.wild_speed)

    def fold(self, fix_interval: int | None) -> "Tracks":
        return Tracks(self, fix_interval)


def read_rules(table: Table) -> TrackRules:
    usual = TrackRules()
    return TrackRules(
        _read_number(table, "idle_radius", "metres", 100_000) or usual.idle_radius,
        table.duration("idle_after", 30 * SECOND, 30 * DAY) or usual.idle_after,
        _read_number(table, "wild_speed", "metres a second", 300) or usual.wild_speed,
    )


def _read_number(table: Table, key: str, unit: str, high: int) -> float | None:
    value = table.number(key)
    if value is not None and not 1 <= value <= high:
        raise table.fault(key, f"{value} is out of range", f"Use 1 to {high}, in {unit}.")
    return None if value is None else float(value)


class _State(Struct, array_like=True):
    window: Window = field(default_factory=Window)
    smoother: Smoother = field(default_factory=Smoother)
    progress: Progress = field(default_factory=Progress)


class Tracks(Fold[_State]):
    state_type, reads, kinds = _State, ("position",), ("trip", "idle")

    def __init__(self, rules: TrackRules, fix_interval: int | None) -> None:
        self.signature = digest("tracks", rules, fix_interval)
        self._radius = rules.idle_radius
        self._sieve = rules.sieve(fix_interval)
        self._segmenter = Segmenter(rules.idle_radius, rules.idle_after)

    def feed(self, state: _State, items: Sequence[Record]) -> list[Result]:
        fixes = state.smoother.feed(self._sieve.feed(state.window, items), self._radius)
        return self._segmenter.feed(state.progress, fixes)

    def settled(self, state: _State) -> int | None:
        return state.progress.start

    def finish(self, state: _State, now: int) -> Ending:
        fixes = state.smoother.feed(self._sieve.finish(state.window), self._radius)
        results = self._segmenter.feed(state.progress, fixes + state.smoother.flush(self._radius))
        return Ending(results + self._segmenter.finish(state.progress, ongoing=True))
