"""What a transport implements and hands over.

A source is published in the `waystation.sources` entry-point group as a function that takes its
config table and a `SourceContext`, reads its own keys from the table, and returns a `Source`.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Final, Protocol, runtime_checkable

from msgspec import Struct, field

from waystation.clock import Voucher
from waystation.config.policies import Policy
from waystation.config.table import Table, suggest
from waystation.liveness.clocks import DeviceClock
from waystation.model import Path
from waystation.profile import Profile

if TYPE_CHECKING:
    from waystation.intake.batches import Tally
    from waystation.supervisor import Health

MAX_PAYLOAD: Final = 1024 * 1024


class Arrival(Struct, gc=False):
    path: Path
    sender: str | None  # see `waystation.identity`
    payload: bytes
    # Why the transport could make no frame of these bytes. They are kept, and not decoded.
    problem: str | None = None
    # A broker's number for the message, and whether it says that it has sent it before.
    packet_id: int | None = None
    resent: bool = False
    # It was held for late subscribers, so its arrival says nothing about when it was read.
    retained: bool = False
    port: int | None = None
    path_time: int | None = None
    link: dict[str, Any] | None = None  # facts such as signal strength, kept for `trace`
    # The path's own id for the message, and how long before it may stand for another.
    message_id: str | None = None
    id_window: int = 0
    # Why a sound message holds nothing to decode, such as a mailbox check. It is kept all the same.
    note: str | None = None
    # What the network decoded, in the json profile's form, for a device with no profile.
    as_json: bytes | None = None
    # Anyone can send on this path, so a sender that the config does not name only enters the inbox.
    unvouched: bool = False
    secret: bool = False  # the payload may hold keys, so no command prints it
    # It sat in a broker's queue, so its arrival says nothing of the device's clock or liveness.
    waited: bool = False
    clock: DeviceClock | None = None  # set by the intake: what heartbeats have shown
    # It is small, rare and the last copy, and holding it would keep alarms from going out.
    must_pass: bool = False


class Glimpse(Struct):
    latest: Arrival
    count: int
    age: int  # of the latest


class Receipt(Protocol):
    @property
    def is_committed(self) -> bool: ...

    async def committed(self) -> "Tally":
        """Return once the arrivals are on disk. Acknowledge nothing before that."""


class Inlet(Protocol):
    """A source's way into the store."""

    async def submit(self, arrivals: list[Arrival], *, hurry: bool = False) -> Receipt:
        """Stamp and queue arrivals, waiting while the queue or the disk is full.

        `hurry` says that the sender can send no more until these are acknowledged.
        """

    def beat(self, path: Path, sender: str, device_time: int | None) -> None:
        """Hand over a heartbeat that was sent a moment ago. It never waits."""

    def tell_time(self, at: int, voucher: Voucher, within: int) -> None:
        """Say that it is now this time, give or take `within`."""

    async def forget_packet_ids(self) -> None:
        """Note on disk that the broker has begun numbering its messages afresh."""

    async def remember(self, key: str, value: Any) -> None:
        """Put a small msgpack value on disk, after all that was submitted. None forgets the key."""

    async def recall(self, key: str) -> Any: ...


class Memory(Protocol):
    """The same values, for `Unwrapping`."""

    def get(self, key: str) -> Any: ...

    def set(self, key: str, value: Any) -> None: ...


class DeviceInfo(Struct):
    name: str
    profile: Profile | None  # if it names one
    hardware: dict[str, str]  # its senders by kind, such as {"imei": "imei:300000000000001"}
    names: tuple[str, ...]  # its senders by name: its own, and what MQTT topics call it
    ble_name: str | None
    table: Table  # a source reads its own keys from it, such as a PIN
    # Its port and BLE name, by which a device that is renamed keeps its history.
    places: tuple[str, ...] = ()
    heartbeat: int | None = None  # its interval
    heartbeat_port: int = 0
    policy: Policy = field(default_factory=Policy)

    @property
    def senders(self) -> tuple[str, ...]:
        return *self.names, *self.hardware.values()


class Consulted(Mapping[str, DeviceInfo]):
    """Notes the devices that a source looks at. A reload restarts it if one of them changes."""

    def __init__(self, devices: Mapping[str, DeviceInfo]) -> None:
        self.names: set[str] = set()
        self._devices = devices

    def __getitem__(self, name: str) -> DeviceInfo:
        device = self._devices[name]
        self.names.add(name)
        return device

    def __iter__(self) -> Iterator[str]:
        self.names.update(self._devices)
        return iter(self._devices)

    def __len__(self) -> int:
        return len(self._devices)


class SourceContext(Struct):
    gateway_id: str
    name: str
    devices: Consulted

    def device(self, table: Table, key: str) -> DeviceInfo:
        """The configured device that a key names."""
        name = table.required_text(key, "weather")
        if name not in self.devices:
            fix = f"Add a [devices.{name}] table. {suggest(name, self.devices)}"
            raise table.fault(key, f"there is no device {name!r}", fix)
        return self.devices[name]


class Source(Protocol):
    """One that has an attribute `heartbeats` gets that source run beside it.

    One whose senders are never acknowledged, and so cannot be held back, sets `cannot_wait`. On a
    full disk it gets the last of the room, and what it has stored may be given up for more.
    """

    @property
    def default_profile(self) -> str | None:
        """For devices that name none, unless the source's config does."""

    async def run(self, inlet: Inlet, health: "Health") -> None:
        """Collect until the link fails, then raise `LinkError`. It is called again."""


@runtime_checkable
class Following(Protocol):
    """A source that keeps its link when only devices have changed."""

    def follow(self, fresh: Any) -> None:
        """Take over what one of its kind, built from the new config, knows of them."""


@runtime_checkable
class Surveying(Protocol):
    """A source that hears more than it submits, such as strangers and repeats."""

    def nearby(self) -> list[Glimpse]:
        """Whom it has heard, for as long as someone has kept asking."""


@runtime_checkable
class Unwrapping(Protocol):
    """A source whose frames are opened with state that must be committed together with them."""

    def unwrap(self, arrival: Arrival, memory: Memory) -> Arrival:
        """Runs on the store's thread, and again if the commit fails, so change only `memory`.

        An arrival that it returns still `unvouched` and unnamed enters the inbox as it was
        submitted, and is offered again whenever the devices are read anew.
        """
