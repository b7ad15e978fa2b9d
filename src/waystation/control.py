"""The socket through which commands reach a running daemon. It lies beside the store, as private.

Each message is msgpack behind a four-byte length, and each request gets one answer.
"""

import os
import socket
import struct
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, TypeAlias, TypeVar

import msgspec
import trio
from msgspec import Struct

from waystation import listening
from waystation.clock import Stamp
from waystation.crew import Changes
from waystation.errors import LinkError, UserError, describe
from waystation.intake.redecoding import Redecoding
from waystation.store.progress import Progress
from waystation.store.tokens import Grant
from waystation.supervisor import ActorStatus, Health
from waystation.timekeeping.correcting import Curation
from waystation.transport import Arrival
from waystation.wire.messages import Heading

T = TypeVar("T")

_MAX_MESSAGE: Final = 16 * 1024 * 1024
MAX_CLIENTS: Final = 64  # past which the one that has been silent longest is dropped
_MAX_UNDER_WAY: Final = 8
_TIMEOUT: Final = 60.0


class AskStatus(Struct, tag=True):
    pass


class LiveStatus(Struct):
    actors: dict[str, ActorStatus]
    progress: dict[str, Progress]
    stamp: Stamp
    signatures: dict[str, bytes]  # of the config that is in force
    unsaved_losses: int  # frames, while the store takes no writes


class AskLiveness(Struct, tag=True):
    pass


class AskNearby(Struct, tag=True):
    """Answered by source, with what `Surveying.nearby` gives."""


class Vouch(Struct, tag=True):
    at: int


class Curate(Struct, tag=True):
    """Answered with its number, while the records still follow."""

    curation: Curation


class Undo(Struct, tag=True):
    number: int
    at: int


class SendAgain(Struct, tag=True):
    """The records of these times or, without any, those set aside. Answered with their number."""

    upstream: str
    times: tuple[int, int] | None


class Rebuild(Struct, tag=True):
    """Never answered, as the gateway starts afresh."""

    cause: str


class SaveTokens(Struct, tag=True):
    tokens: dict[str, Grant]  # by digest


class LoadBundled(Struct, tag=True):
    """Answered with counts once the batch is on disk."""

    heading: Heading
    batch: bytes


class Reload(Struct, tag=True):
    """Answered with the changes once they are in force."""

    config: str

    def insist_on(self, running: Path) -> None:
        if Path(self.config).resolve() != running.resolve():
            raise UserError(
                f"The daemon that holds this store runs from {running}. Use that config."
            )


class Import(Struct, tag=True):
    """Answered with a tally once the arrivals are on disk."""

    arrivals: list[Arrival]


class Redecode(Struct, tag=True):
    """Answered with the run, one step on."""

    run: Redecoding


Request: TypeAlias = (
    AskStatus
    | AskLiveness
    | AskNearby
    | Reload
    | Import
    | Redecode
    | Vouch
    | Curate
    | Undo
    | SendAgain
    | Rebuild
    | SaveTokens
    | LoadBundled
)


class _Answer(Struct):
    error: str | None
    result: msgspec.Raw


@contextmanager
def _address(store: Path) -> Iterator[str]:
    """By way of a descriptor, as a socket's path may be only 107 bytes long."""
    folder = os.open(store.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{store.stem[-64:]}.sock"
    finally:
        os.close(folder)


def _frame(message: object) -> bytes:
    body = msgspec.msgpack.encode(message)
    return len(body).to_bytes(4) + body


class Client:
    def __init__(self, link: socket.socket) -> None:
        self._link = link

    @property
    def pid(self) -> int:
        """The daemon's."""
        peer = self._link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        return int(struct.unpack("3i", peer)[0])

    def ask(self, request: Request, kind: type[T]) -> T:
        try:
            self._link.sendall(_frame(request))
            with self._link.makefile("rb") as file:
                body = file.read(int.from_bytes(file.read(4)))
            answer = msgspec.msgpack.decode(body, type=_Answer)
        except (OSError, msgspec.DecodeError):
            raise UserError("The daemon stopped answering. See its log, and try again.") from None
        if answer.error is not None:
            raise UserError(answer.error)
        return msgspec.msgpack.decode(answer.result, type=kind)


@contextmanager
def connect(store: Path, timeout: float = _TIMEOUT) -> Iterator[Client | None]:
    """None if no daemon is running."""
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(timeout)
        try:
            with _address(store) as address:
                link.connect(address)
        except OSError:
            client = None
        else:
            client = Client(link)
        yield client


def live_status(store: Path) -> LiveStatus | None:
    with connect(store) as client:
        return client.ask(AskStatus(), LiveStatus) if client else None


def reload(client: Client, config: Path) -> Changes:
    return client.ask(Reload(str(config)), Changes)


async def serve(
    store: Path, answer: Callable[[Request], Awaitable[object]], health: Health
) -> None:
    """Only the holder of the store's lock may call this."""
    silent, under_way = listening.Slots(MAX_CLIENTS), trio.CapacityLimiter(_MAX_UNDER_WAY)

    async def converse(stream: trio.SocketStream) -> None:
        faults = trio.BrokenResourceError, ValueError, RecursionError, EOFError
        with trio.CancelScope() as scope:
            reply = b""
            while True:
                request = None
                with suppress(*faults), silent.hold(scope):
                    await stream.send_all(reply)
                    request = await _receive(stream)
                if request is None:
                    return
                async with under_way:
                    reply = _frame(await _answer(request, answer))

    with trio.socket.socket(socket.AF_UNIX) as listener:
        try:
            with _address(store) as address:
                with suppress(FileNotFoundError):
                    os.unlink(address)  # noqa: PTH108
                await listener.bind(address)
                os.chmod(address, 0o600)  # noqa: PTH101
            listener.listen()
        except OSError as error:
            raise LinkError(f"cannot listen beside {store}: {describe(error)}") from None
        health.up("ready for commands")
        try:
            await trio.serve_listeners(converse, [trio.SocketListener(listener)])
        finally:
            with suppress(OSError), _address(store) as address:
                os.unlink(address)  # noqa: PTH108


async def _answer(request: Request, answer: Callable[[Request], Awaitable[object]]) -> object:
    try:
        return {"error": None, "result": await answer(request)}
    except (UserError, LinkError) as error:
        return {"error": str(error), "result": None}


async def _receive(stream: trio.SocketStream) -> Request:
    data, size = bytearray(), 0
    while len(data) < 4 + size:
        chunk = await stream.receive_some()
        data += chunk
        size = int.from_bytes(data[:4])
        if not chunk or size > _MAX_MESSAGE:
            raise EOFError
    request: Request = msgspec.msgpack.decode(data[4:], type=Request)
    return request
