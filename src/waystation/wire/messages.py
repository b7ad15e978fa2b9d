"""The messages of the native protocol, and their compression."""

import sys
from typing import Annotated, Final, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from waystation.packing import Label, Natural, Shape
from waystation.times import LATEST
from waystation.wire.columns import Column

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

T = TypeVar("T")

SUBPROTOCOL: Final = "waystation.v1"
POLICY_VIOLATION: Final = 1008  # the close code for a refusal that trying again will not mend
MAX_MESSAGE_BYTES: Final = 4 * 1024 * 1024
MAX_RECORDS: Final = 10_000
_WINDOW_LOG: Final = 17

Time = Annotated[int, Meta(ge=0, le=LATEST)]


class ProtocolError(Exception):
    """The other side broke the protocol."""


class Hello(Struct):
    gateway: Label
    site: Label
    store: Label
    upstream: Label


class Heading(Struct):
    """What a bundle has in place of a `Hello`."""

    gateway: Label
    site: Label
    store: Label
    made_at: Time


class Welcome(Struct):
    received: Natural
    batches: Natural
    time: Time | None = None


class Reply(Struct, omit_defaults=True):
    """To a heartbeat, the time. To a batch that was not taken whole, all else."""

    time: Time | None = None
    through: Natural = 0
    refused: list[Label] = []  # the uids of devices
    reason: Label = ""


class DeviceEntry(Struct, array_like=True, omit_defaults=True):
    name: Label
    hardware: Annotated[list[Label], Meta(max_length=16)] = field(default_factory=list)
    uid: Annotated[str, Meta(pattern=r"^[0-9a-f]{10}\Z")] | None = None


class Group(Struct, array_like=True, omit_defaults=True):
    """Records of one shape, in columns."""

    shape: Natural
    count: Annotated[int, Meta(ge=1, le=MAX_RECORDS)]
    device: Column
    key_time: Column
    ingested_at: Column
    values: list[Column]
    flags: Column = 0
    fingerprint: Column = 0
    detail: Column = None
    revision: Column = 1
    time: Column = 0


class Batch(Struct, array_like=True, omit_defaults=True):
    through: Natural
    sent_at: Time
    groups: list[Group]
    devices: list[DeviceEntry] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    reset: bool = False


encode = msgspec.msgpack.Encoder().encode


def decode(data: bytes | str, kind: type[T]) -> T:
    if isinstance(data, str):
        raise ProtocolError("a message is text, not binary")
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise ProtocolError(f"a message is malformed: {error}") from None


class Compressor:
    """One stream for a whole connection, so that a small batch gains from those before it."""

    def __init__(self) -> None:
        parameter = zstd.CompressionParameter
        options = {parameter.window_log: _WINDOW_LOG, parameter.compression_level: 3}
        options |= {parameter.hash_log: 14, parameter.chain_log: 14}
        self._stream = zstd.ZstdCompressor(options={int(k): v for k, v in options.items()})

    def compress(self, data: bytes) -> bytes:
        return self._stream.compress(data, self._stream.FLUSH_BLOCK)


class Decompressor:
    def __init__(self) -> None:
        limit = {int(zstd.DecompressionParameter.window_log_max): _WINDOW_LOG}
        self._stream = zstd.ZstdDecompressor(options=limit)

    def decompress(self, data: bytes | str) -> bytes:
        if isinstance(data, str):
            raise ProtocolError("a message is text, not binary")
        try:
            plain = self._stream.decompress(data, MAX_MESSAGE_BYTES + 1)
        except (zstd.ZstdError, EOFError) as error:
            raise ProtocolError(f"a batch cannot be decompressed: {error}") from None
        if len(plain) > MAX_MESSAGE_BYTES:
            raise ProtocolError(f"a batch is over {MAX_MESSAGE_BYTES >> 20} MiB")
        return plain
