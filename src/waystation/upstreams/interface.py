"""What an upstream implements. The forwarder decides what is sent and when; a link only sends it.

An upstream is published in the `waystation.upstreams` entry-point group as a function that takes
its config table and an `UpstreamContext`, reads its own keys from the table, and returns an
`Upstream`. It must connect through `waystation.dialling`, which counts bytes for the budget.
"""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Annotated, Protocol, runtime_checkable

from msgspec import Meta, Struct, field

from waystation.model import DATA_TYPES, Device, Record, RecordType
from waystation.packing import Label, Natural
from waystation.times import EARLIEST, LATEST

if TYPE_CHECKING:
    from waystation.timekeeping.keeper import Keeper
    from waystation.transport import Inlet, Source

Moment = Annotated[int, Meta(ge=EARLIEST, le=LATEST)]


class Pulse(Struct, omit_defaults=True):
    """The gateway's own heartbeat."""

    time: Moment
    clock: Label | None  # what vouches for it
    backlog: Natural  # changes that wait for this upstream
    backlog_since: Moment | None
    undecodable: Natural
    dropped: Natural  # from the inbox
    disk_free_mb: Natural = 0
    failing: Annotated[dict[str, Label], Meta(max_length=1000)] = field(default_factory=dict)
    interval: Natural = 0
    set_aside: Natural = 0
    urgent_since: Moment | None = None  # like `backlog_since`, of events and changes of liveness
    disk_full: bool = False
    salvaging: bool = False
    lost: Natural = 0  # frames and records that will never reach this upstream
    rebuilds: Natural = 0  # of its store, after damage
    lost_at: Moment | None = None  # when either last rose

    @property
    def backlog_age(self) -> int:
        return self.time - (self.backlog_since or self.time)

    @property
    def urgent_age(self) -> int:
        return self.time - (self.urgent_since or self.time)


class UpstreamContext(Struct, frozen=True):
    gateway_id: str
    name: str
    sources: "Mapping[str, Source]"
    # It adds the names of the sources that it keeps hold of, and is restarted with them.
    leans_on: set[str] = field(default_factory=set)


class Sender(Struct, frozen=True):
    gateway: str
    site: str
    store: str
    upstream: str  # its name
    keeper: "Keeper"  # of our clock, for which the far side may vouch
    inlet: "Inlet"  # for what the link must remember, or hears in passing


class Traits(Struct, frozen=True):
    # It is given invalid records and changes of deliveries too, as a copy of the store needs.
    mirrors: bool = False
    # It replaces a record by its key. So it need not wait for our clock to be vouched for, and a
    # record that has stopped being valid is given to it once more. Others get valid readings only.
    revises: bool = False
    types: tuple[RecordType, ...] = DATA_TYPES
    window: int = 4  # pages that may be unanswered at once
    # The far side recognises a page by its content, so one that failed is sent again unchanged.
    keeps_pages: bool = False
    # It carries outlines of records in dear messages, which are filled however slow the link is.
    sketches: bool = False
    smallest_page: int = 32  # roughly the stored bytes of records that travel in one packet
    compresses: bool = False
    heartbeat: int | None = None  # the default interval, or None if it has no place for ours
    answer_timeout: float = 60.0
    takes_tests: bool = False  # it has a place for `Page.test` that is apart from all data


class Page(Struct):
    """Records, the most valuable first. No record is in two unanswered pages."""

    records: list[Record]
    devices: dict[int, Device]
    through: int = 0  # with this page, the far side has every change up to this one
    replay: int = 0  # sets it apart from the same page before an operator had it sent again

    @property
    def test(self) -> str | None:
        """The id of a test record, which has a page to itself."""
        is_test = self.records and self.records[0].type == "check"
        return str(self.records[0].values["test"]) if is_test else None


class Answer(Struct, frozen=True):
    """What became of a page. Records that it does not mention are safe on the far side.

    Reasons are shown and logged, so they must not hold secrets or values.
    """

    # By record id, why each is refused for good. They are set aside.
    refused: Mapping[int, str] = {}
    # Why the page is refused for good, if the culprit is unknown. Its halves are tried instead.
    rejection: str | None = None
    left: frozenset[int] = frozenset()  # the ids of records for which there was no room
    clock_lag: int | None = None  # of ours behind the far side's, if it tells the time


class Holdings(Struct, frozen=True):
    """What the far side says that it has from us."""

    through: int
    pages: int


class Link:
    """One connection. Its failures are `LinkError`, and lose nothing.

    That is a `RefusedError` where the operator must act, and a `BusyError` to name a wait.
    """

    holdings: Holdings | None = None
    max_records: int = 2000  # in the next page
    max_values: int | None = None  # likewise, though a page has at least one record

    def wait(self, *, urgent: bool) -> float:
        """The seconds until it can take a page, which holds an event or is not urgent."""
        return 0.0

    async def send(self, page: Page) -> None:
        """It need not wait for the answer. The time-out runs from this call."""
        raise NotImplementedError

    async def answer(self) -> Answer:
        """For the oldest unanswered page. With none, it waits, and raises if the link fails."""
        raise NotImplementedError

    async def send_pulse(self, pulse: Pulse) -> None:
        """Only if its traits have a heartbeat. It may be called while `send` is under way."""
        raise NotImplementedError


class Upstream(Protocol):
    @property
    def address(self) -> str: ...

    @property
    def traits(self) -> Traits: ...

    def connect(self, sender: Sender) -> AbstractAsyncContextManager[Link]:
        """Entered once the far side is reached, and called again after a failure."""


@runtime_checkable
class Knocking(Protocol):
    """An upstream whose address and credentials `doctor` can try while the gateway does not."""

    async def knock(self, sender: Sender) -> None:
        """Raises as `connect` does. It leaves nothing behind, and disturbs no other connection."""
