"""What each endpoint takes. These types both read a query and describe it in the OpenAPI text."""

import re
from collections.abc import Iterable
from typing import Annotated, Final, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import Meta, Struct, field, inspect

from waystation import times
from waystation.config.table import suggest
from waystation.model import ResultKind
from waystation.receiver.api.problems import bad_parameter

MAX_LIMIT: Final = 1000
MAX_WAIT: Final = 60
_MAX_REPEATS: Final = 64

ShownType: TypeAlias = Literal["measurement", "position", "state", "event"]
Window: TypeAlias = Literal["1m", "1h", "1d"]
_Text: TypeAlias = Annotated[str, Meta(min_length=1, max_length=256)]
_TIME: Final = "A date, which begins at midnight UTC, or a date and time with its zone."

_Cursor: TypeAlias = Annotated[_Text, Meta(description="The `next` of the previous answer.")]
_Limit: TypeAlias = Annotated[
    int, Meta(ge=1, le=MAX_LIMIT, description="At most this many. A page may hold fewer.")
]
_Devices: TypeAlias = Annotated[
    list[_Text],
    Meta(
        max_length=_MAX_REPEATS,
        description="A name, a uid or a hardware id. In a name or id, * stands for any text.",
    ),
]
_Site: TypeAlias = Annotated[_Text, Meta(description="Only this site's devices.")]
_Types: TypeAlias = Annotated[
    list[ShownType], Meta(max_length=_MAX_REPEATS, description="Only records of these types.")
]


class Query(Struct, frozen=True):
    pass


class PageQuery(Query, frozen=True):
    cursor: _Cursor | None = None
    limit: _Limit = 100


class DevicesQuery(PageQuery, frozen=True):
    device: _Devices = field(default_factory=list)
    site: _Site | None = None


class _SpanQuery(DevicesQuery, frozen=True):
    start: (
        Annotated[_Text, Meta(description=f"The first time. {_TIME}", examples=["2026-07-01"])]
        | None
    ) = field(name="from", default=None)
    until: (
        Annotated[
            _Text,
            Meta(description=f"The first time left out. {_TIME}", examples=["2026-08-01T06:00Z"]),
        ]
        | None
    ) = None

    def span(self) -> tuple[int, int]:
        start = times.EARLIEST if self.start is None else _moment("from", self.start)
        end = times.LATEST + 1 if self.until is None else _moment("until", self.until)
        if end <= start:
            raise bad_parameter("until", "is not after from", "It is the first time left out.")
        return start, end


class RecordsQuery(_SpanQuery, frozen=True):
    type: _Types = field(default_factory=list)
    project: Annotated[_Text, Meta(description="As assigned at the record's time.")] | None = None
    entity: Annotated[_Text, Meta(description="As assigned at the record's time.")] | None = None
    all: Annotated[bool, Meta(description="Add invalid records and conflicts.")] = False
    order: Annotated[Literal["oldest", "newest"], Meta(description="Which come first.")] = "oldest"


class DerivedQuery(_SpanQuery, frozen=True, kw_only=True):
    kind: Annotated[ResultKind, Meta(description="Which results.")]
    window: Annotated[Window, Meta(description="Only rollups of this length.")] | None = None
    metric: Annotated[_Text, Meta(description="Only this metric of rollups.")] | None = None
    all: Annotated[bool, Meta(description="Add retracted results.")] = False

    def __post_init__(self) -> None:
        if self.kind != "rollup" and (self.window or self.metric):
            name = "window" if self.window else "metric"
            raise bad_parameter(name, "is only for rollups", "Leave it out, or give kind=rollup.")


class ChangesQuery(DevicesQuery, frozen=True):
    """It filters only by what a record keeps for good. Else one could leave the feed unseen."""

    type: _Types = field(default_factory=list)
    start: Annotated[
        Literal["beginning", "now"], Meta(description="Where to start if there is no cursor.")
    ] = "beginning"
    wait: Annotated[
        int, Meta(ge=0, le=MAX_WAIT, description="Seconds to wait if there is no change yet.")
    ] = 0


class RecordQuery(Query, frozen=True):
    key: Annotated[str, Meta(description="A record's key, from here or from its gateway.")]


class StateQuery(Query, frozen=True):
    device: Annotated[str, Meta(description="Its name or its uid.")]
    site: _Site | None = None


Q = TypeVar("Q", bound=Query)


def parse(kind: type[Q], path: dict[str, str], pairs: Iterable[tuple[str, str]]) -> Q:
    fields = {f.encode_name: f for f in msgspec.structs.fields(kind) if f.name not in path}
    given: dict[str, list[str]] = {}
    for name, text in pairs:
        if name not in fields:
            fix = suggest(name, fields) if fields else "Leave it out."
            raise bad_parameter(name[:40], "is not a parameter of this endpoint", fix)
        given.setdefault(name, []).append(text)
    values: dict[str, object] = dict(path)
    for name, texts in given.items():
        info = _bare(inspect.type_info(fields[name].type))
        repeats = isinstance(info, inspect.ListType)
        if len(texts) > 1 and not repeats:
            raise bad_parameter(name, "is given more than once", "Give it once.")
        try:
            value = msgspec.convert(texts if repeats else texts[0], fields[name].type, strict=False)
        except msgspec.ValidationError:
            raise bad_parameter(name, "has a bad value", f"Give {_expected(info)}.") from None
        values[fields[name].name] = value
    for name, each in fields.items():
        if each.required and name not in given:
            expected = _expected(_bare(inspect.type_info(each.type)))
            raise bad_parameter(name, "is missing", f"Give {expected}.")
    return kind(**values)


def _bare(info: inspect.Type) -> inspect.Type:
    if isinstance(info, inspect.UnionType):
        return _bare(info.types[0])
    return _bare(info.type) if isinstance(info, inspect.Metadata) else info


def _expected(info: inspect.Type) -> str:
    match info:
        case inspect.ListType():
            return f"{_expected(info.item_type)}; for several, repeat it up to {_MAX_REPEATS} times"
        case inspect.LiteralType():
            return f"one of: {', '.join(map(str, info.values))}"
        case inspect.IntType():
            return f"a whole number from {info.ge} to {info.le}"
        case inspect.StrType():
            return f"text of {info.min_length} to {info.max_length} characters"
    return "true or false"


def _moment(name: str, text: str) -> int:
    try:
        # In a query, the + of a zone means a space unless it is escaped.
        return times.parse_moment(re.sub(r" +(?=[\d:]+$)", "+", text.strip()))
    except ValueError as error:
        raise bad_parameter(name, "is not a time", f"Please {error}.") from None
