"""A gateway's [retention] table."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple

from msgspec import Struct

from waystation.config.table import Table
from waystation.times import DAY, HOUR, SECOND

SHORTEST_AGE: Final = SECOND
_SMALLEST_SIZE: Final = 500_000
_SHARE_OF_DISK: Final = 0.5
_SHORTENING: Final = 0.9
_PASSES_PER_AGE: Final = 64


class Ages(NamedTuple):
    raw: int = 90 * DAY  # records and source events
    keys: int = 730 * DAY  # with minute rollups and bad frames
    results: int = 3650 * DAY  # with liveness


class RetentionRules(Struct, frozen=True):
    ages: Ages = Ages()
    max_size: int | None = None
    follows_lateness: bool = True

    @property
    def interval(self) -> int:
        return min(max(self.ages.raw // _PASSES_PER_AGE, SECOND), HOUR)

    def size_limit(self, folder: Path) -> int:
        return self.max_size or round(shutil.disk_usage(folder).total * _SHARE_OF_DISK)

    def raw_age(self, lateness: int) -> int:
        return max(self.ages.raw, lateness if self.follows_lateness else 0)

    def ever_shorter(self, lateness: int) -> Iterator[Ages]:
        """What lateness adds to every age is given up first. Then all shrink by one factor."""
        wanted, raw = self.ages.raw, self.raw_age(lateness)
        while raw > wanted:
            yield Ages(*(age + raw - wanted for age in self.ages))
            raw = int(raw * _SHORTENING)
        raw = wanted
        while raw >= SHORTEST_AGE:
            yield Ages(*(age * raw // wanted for age in self.ages))
            raw = int(raw * _SHORTENING)


def read_retention(table: Table) -> RetentionRules:
    raw, keys, results = (table.duration(name, SHORTEST_AGE) for name in Ages._fields)
    # An age that is not set gives way to those that are.
    usual = Ages()
    raw = raw or min(usual.raw, keys or usual.raw, results or usual.raw)
    keys = keys or max(min(usual.keys, results or usual.keys), raw)
    ages = Ages(raw, keys, results or max(usual.results, keys))
    for name, shorter in (("keys", "raw"), ("results", "raw"), ("results", "keys")):
        if getattr(ages, name) < getattr(ages, shorter):
            raise table.fault(name, f"is shorter than {shorter}", "Make it at least as long.")
    size = table.size("max_size", _SMALLEST_SIZE)
    rules = RetentionRules(ages, size, table.flag("follow_lateness", default=True))
    table.finish()
    return rules
