"""The forms of the answers, for the OpenAPI document. Tests hold real answers against them."""

from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired, TypeAlias, TypedDict

from msgspec import Meta

from waystation.derive.forms import Explanation
from waystation.liveness.states import Liveness
from waystation.model import FLAG_NAMES, Path, ResultKind, TimeSource
from waystation.receiver.api.parameters import ShownType, Window
from waystation.receiver.api.problems import PROBLEMS

Time: TypeAlias = Annotated[datetime, Meta(tz=True)]
_Flag: TypeAlias = Annotated[str, Meta(extra_json_schema={"enum": [*FLAG_NAMES.values()]})]
_Code: TypeAlias = Annotated[
    str, Meta(extra_json_schema={"enum": [code for code, _ in PROBLEMS.values()]})
]


class Delivery(TypedDict):
    """One arrival of a record at a gateway, or a run of repeats on one path."""

    path: Path
    first: bool
    source: str
    gateway: NotRequired[str]
    ingested_at: Time
    count: int
    last_seen_at: NotRequired[Time]
    network_received_at: NotRequired[Time]
    satellite_delivered_at: NotRequired[Time]
    ble_synced_at: NotRequired[Time]
    file_uploaded_at: NotRequired[Time]
    path_time: NotRequired[Time]


class _AsAtGateway(TypedDict):
    key: str
    revision: int
    device: str
    type: ShownType
    time: Annotated[Time | None, Meta(description="When it was read. Null if that is unreadable.")]
    time_source: TimeSource
    device_time: Time | None
    ingested_at: Annotated[Time, Meta(description="When a gateway first had it.")]
    values: dict[str, Any]
    valid: bool
    flags: list[_Flag]
    reason: NotRequired[str]
    precision: NotRequired[Annotated[dict[str, int], Meta(description="Decimal places.")]]
    project: str | None
    entity: str | None
    deliveries: list[Delivery]


class Record(_AsAtGateway):
    """One reading, by however many paths and gateways it came."""

    site: str
    collected_at: Time | None
    loaded_at: Time | None


class Claim(_AsAtGateway):
    """A record as one gateway last sent it."""

    gateway: str
    agrees: bool
    sent_at: Time
    collected_at: Time
    loaded_at: Time


class Trace(Record):
    """A record with all that is behind it."""

    decisions: list[str]
    conflicts: list[Record]
    claims: list[Claim]


class Device(TypedDict):
    """The time, project and entity are those of its newest valid record."""

    device: str
    uid: Annotated[str, Meta(description="The first part of its keys. Renaming leaves it alone.")]
    site: str
    hardware: list[str]
    liveness: Liveness
    as_of: Time
    since: Time | None
    last_time: Time | None
    project: str | None
    entity: str | None


class Field(TypedDict):
    """The latest valid value of one field."""

    value: Any
    time: Time
    ingested_at: Time
    stale: bool


class Gateway(TypedDict):
    """All after `as_of` comes from its latest heartbeat, if it has sent one."""

    gateway: str
    collected_at: Time | None
    liveness: Literal["live", "dark"]
    as_of: Time | None
    clock_vouched_by: NotRequired[str | None]
    clock_ahead_ms: NotRequired[int]
    backlog: NotRequired[int]
    backlog_since: NotRequired[Time | None]
    set_aside: NotRequired[int]
    disk_free_mb: NotRequired[int]
    undecodable: NotRequired[int]
    inbox_dropped: NotRequired[int]
    failing: NotRequired[dict[str, str]]
    disk_full: NotRequired[bool]
    salvaging: NotRequired[bool]
    lost: NotRequired[int]
    rebuilds: NotRequired[int]
    lost_at: NotRequired[Time | None]


class Derived(TypedDict):
    """A conclusion from readings. Names in _s are of seconds, and those in _m of metres."""

    kind: ResultKind
    device: str
    site: str
    gateway: Annotated[str | None, Meta(description="That derived it. Null for the receiver.")]
    key: Annotated[str, Meta(description="The metrics of one rollup share it.")]
    revision: int
    retracted: bool
    start: Time
    end: Annotated[Time | None, Meta(description="Null while an alarm lasts.")]
    duration_s: float | None
    computed_at: Time
    project: str | None
    entity: str | None
    ongoing: NotRequired[Annotated[bool, Meta(description="Of all but gaps.")]]
    # Of a rollup.
    window: NotRequired[Window]
    observed: NotRequired[Annotated[float, Meta(description="The window's share in no gap.")]]
    metric: NotRequired[str]
    count: NotRequired[int]
    min: NotRequired[float]
    max: NotRequired[float]
    mean: NotRequired[float]
    last: NotRequired[float]
    # Of a gap.
    explanation: NotRequired[Explanation]
    expected_s: NotRequired[float]
    quiet_s: NotRequired[float]
    dark_s: NotRequired[float]
    unknown_s: NotRequired[float]
    # Of a trip or an idle period.
    observed_s: NotRequired[float]
    inferred_s: NotRequired[float]
    distance_m: NotRequired[float]
    observed_m: NotRequired[float]
    inferred_m: NotRequired[float]
    start_lat: NotRequired[float]
    start_lon: NotRequired[float]
    end_lat: NotRequired[float]
    end_lon: NotRequired[float]
    # Of an alarm.
    rule: NotRequired[str]
    rule_type: NotRequired[str]
    value: NotRequired[float | None]
    raised_at: NotRequired[Time]
    announced_at: NotRequired[Time | None]
    backfill: NotRequired[Annotated[bool, Meta(description="It came too late to be news.")]]


class _Page(TypedDict):
    next: Annotated[str | None, Meta(description="The cursor to go on from. Null at the end.")]
    more: Annotated[bool, Meta(description="Whether to ask again, even after an empty page.")]


class RecordPage(_Page):
    items: list[Record]


class DerivedPage(_Page):
    items: list[Derived]


class DevicePage(_Page):
    items: list[Device]


class GatewayPage(_Page):
    items: list[Gateway]


class ChangePage(TypedDict):
    items: Annotated[list[Record], Meta(description="Each replaces what you hold under its key.")]
    next: Annotated[str, Meta(description="The cursor to go on from, now or at any later time.")]
    more: Annotated[bool, Meta(description="False once you have caught up.")]


class Problem(TypedDict):
    error: _Code
    message: Annotated[str, Meta(description="The fault and its fix.")]
    parameter: str | None
