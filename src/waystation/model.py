"""The canonical record and its parts, shared by the gateway and the receiver."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any, Final, Literal, TypeAlias, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

ReadingType: TypeAlias = Literal["measurement", "position", "state", "event"]
ResultKind: TypeAlias = Literal["alarm", "gap", "trip", "idle", "rollup"]
# Changes of liveness and derived results are kept like records, but listed and counted as none.
# So is a check, which is the test record of `waystation.proof`.
RecordType: TypeAlias = Literal[ReadingType, "liveness", ResultKind, "check"]
# From the least to the most trustworthy.
TimeSource: TypeAlias = Literal["gateway", "network", "device", "derived", "true", "curated"]
Path: TypeAlias = Literal["lorawan", "ble", "serial", "satellite", "file", "mqtt", "derived"]
Values: TypeAlias = dict[str, Any]
# Decimal places, for each value that was rounded on its way to us.
Precision: TypeAlias = Mapping[str, int]
# key_time, device, type, fingerprint
Key: TypeAlias = tuple[int, int, RecordType, int]

RECORD_TYPES: Final[tuple[RecordType, ...]] = get_args(RecordType)
DATA_TYPES: Final = RECORD_TYPES[:-1]
READING_TYPES: Final[tuple[RecordType, ...]] = get_args(ReadingType)
RESULT_KINDS: Final[tuple[RecordType, ...]] = get_args(ResultKind)
TIME_SOURCES: Final[tuple[TimeSource, ...]] = get_args(TimeSource)
PATHS: Final[tuple[Path, ...]] = get_args(Path)[:-1]  # by which frames come

# What each path calls the time at which it handled a message.
PATH_TIME_NAMES: Final[Mapping[Path, str]] = {
    "lorawan": "network_received_at",
    "satellite": "satellite_delivered_at",
    "ble": "ble_synced_at",
    "file": "file_uploaded_at",
}
# Paths on which a device repeats its whole log at every download.
LOG_PATHS: Final = frozenset({"file", "ble"})

# Flags are stored and sent as these bits. Plain integers, as enum arithmetic is ten times slower.
CLOCK_AHEAD: Final = 1
BAD_TS: Final = 2
TOO_OLD: Final = 4
CONFLICT: Final = 8
RETRACTED: Final = 16
UNSYNCED_CLOCK: Final = 32
QUEUED: Final = 64
FLAG_NAMES: Final = {
    CLOCK_AHEAD: "clock_ahead",
    BAD_TS: "bad_ts",
    TOO_OLD: "too_old",
    CONFLICT: "conflict",
    RETRACTED: "retracted",
    UNSYNCED_CLOCK: "unsynced_clock",
    QUEUED: "queued",
}
TIME_FLAGS: Final = CLOCK_AHEAD | BAD_TS | TOO_OLD | UNSYNCED_CLOCK | QUEUED
INVALID: Final = CLOCK_AHEAD | BAD_TS | TOO_OLD | CONFLICT | RETRACTED

_canonical = msgspec.msgpack.Encoder(order="sorted").encode


def digest(*parts: object) -> int:
    """A fingerprint or signature. Stores keep these, so the recipe must never change."""
    # 47 bits, the most that SQLite stores in six bytes.
    return int.from_bytes(blake2b(_canonical(parts), digest_size=6).digest()) >> 1


class Twin(Struct, frozen=True, gc=False):
    """A way to recognise copies of one reading that do not share a key.

    Copies with one signature are the same reading when they are of different forms and at most
    `within` apart, or of one form and at most `within_form` apart. A reading has each form once,
    so two copies of one form that are further apart are two readings.
    """

    signature: int
    form: int
    time: int
    within: int
    within_form: int = 0


class Delivery(Struct, gc=False):
    """One arrival of a record, or with `count` above one, a run of repeats on one path."""

    path: Path
    source: str
    ingested_at: int
    path_time: int | None = None
    event: int = 0  # the source event, at the gateway that holds it
    gateway: str | None = None  # set at a receiver
    count: int = 1
    last_seen_at: int | None = None


class Basis(Struct, array_like=True, frozen=True, gc=False):
    """What a record said before the corrections of the store that holds it."""

    time: int | None
    source: TimeSource
    flags: int
    reason: str | None
    project: str | None
    entity: str | None
    uncurated: int | None
    curated_at: int | None


class Record(Struct, gc=False):
    device: int
    type: RecordType
    # The device's time as first stated or, where that identifies nothing, the receive time.
    key_time: int
    fingerprint: int
    time: int | None
    time_source: TimeSource
    device_time: int | None
    values: Values
    deliveries: list[Delivery]
    flags: int = 0
    reason: str | None = None  # why the time is invalid
    precision: Precision | None = None
    twins: tuple[Twin, ...] = ()
    revision: int = 1
    project: str | None = None
    entity: str | None = None
    skew: int | None = None  # what the device's clock lacked, as measured against the gateway's
    uncurated: int | None = None  # its time before any curation
    curated_at: int | None = None
    basis: Basis | None = None
    id: int = 0  # its place in the change sequence of the store that holds it, when new
    changed: int | None = None  # its place since its latest change
    revised: int | None = None  # and since its latest revision, unless it was and stayed invalid

    @property
    def key(self) -> Key:
        return self.key_time, self.device, self.type, self.fingerprint

    @property
    def is_own_result(self) -> bool:
        """Whether the store that holds it has derived it, and so keeps it up to date."""
        return self.type in RESULT_KINDS and self.deliveries[0].gateway is None

    def duplicate(self) -> "Record":
        """One that can be merged into without changing this one."""
        return replace(self, deliveries=[replace(each) for each in self.deliveries])

    @property
    def ingested_at(self) -> int:
        return self.deliveries[0].ingested_at


class Device(Struct, frozen=True, gc=False):
    id: int
    uid: str  # what keys call it: fixed for good, whatever happens to its name
    name: str
    hardware: tuple[str, ...] = ()  # identities such as "dev_eui:0011223344556677"
    site: str | None = None  # set at a receiver
