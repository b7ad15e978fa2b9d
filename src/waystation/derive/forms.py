"""Derived results. Each is kept as a record of its kind, whose values are its form's fields."""

from typing import Annotated, Final, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import Meta, Struct

from waystation.model import Record, RecordType
from waystation.packing import Label, Natural
from waystation.times import EARLIEST, LATEST

Moment: TypeAlias = Annotated[int, Meta(ge=EARLIEST, le=LATEST)]
Number: TypeAlias = int | float
# count, min, max, sum, last, and the last one's time from the window's start
Statistics: TypeAlias = tuple[Annotated[int, Meta(ge=1)], Number, Number, Number, Number, Natural]
Explanation: TypeAlias = Literal["quiet", "dark", "unknown"]


class Rollup(Struct, gc=False):
    end: Moment
    observed: float  # the share of the window that lies in no gap
    open: bool  # it has not ended, and so is not sent upstream yet
    metrics: dict[str, Statistics]


class Gap(Struct, gc=False):
    """From one reading to the next. Durations are milliseconds."""

    end: Moment
    expected: Natural
    explanation: Explanation = "unknown"
    quiet: Natural = 0
    dark: Natural = 0
    unknown: Natural = 0


class Segment(Struct, gc=False):
    """A trip or an idle period. Distances are metres, and what is inferred lies in gaps."""

    end: Moment
    ongoing: bool  # it ends at the latest fix
    inferred: Natural  # milliseconds
    lat: float  # where it began
    lon: float
    end_lat: float
    end_lon: float
    distance: float = 0.0
    inferred_distance: float = 0.0


class Alarm(Struct, gc=False):
    """It starts when its condition began, and is raised once that has lasted long enough."""

    end: Moment | None
    rule: Label
    type: Literal["threshold", "geofence", "dark", "stale"]
    raised_at: Moment
    value: Number | None = None  # that raised it
    # These alone depend on when the data came.
    backfill: bool = True
    announced_at: Moment | None = None
    ttl: Natural = 0


Form: TypeAlias = Rollup | Gap | Segment | Alarm
F = TypeVar("F", bound=Form)

FORMS: Final[dict[RecordType, type[Form]]] = {
    "alarm": Alarm,
    "gap": Gap,
    "trip": Segment,
    "idle": Segment,
    "rollup": Rollup,
}


class Result(Struct, gc=False):
    kind: RecordType
    start: int
    form: Form
    project: str | None = None
    entity: str | None = None


def form_of(record: Record, kind: type[F]) -> F:
    """Raises `msgspec.ValidationError` if its values are not of that form."""
    return msgspec.convert(record.values, kind)


def result_of(record: Record) -> Result:
    form = form_of(record, FORMS[record.type])
    return Result(record.type, record.key_time, form, record.project, record.entity)
