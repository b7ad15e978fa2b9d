"""HTTP connections, bounded in number, in time and in what they may send."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Final, cast

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ASGIFramework, ConnectionState
from starlette.types import ASGIApp

from waystation.listening import Slots

MAX_IDLE: Final = 256
MAX_HEAD_BYTES: Final = 16 * 1024
IDLE_TIMEOUT: Final = 30.0
# The longest wait for changes, and then the largest page at 64 kbit/s.
ANSWER_TIMEOUT: Final = 300.0


class Connection:
    """It counts as idle unless a reader is being answered, so strangers displace no reader."""

    def __init__(self, idle: Slots, peer: str) -> None:
        self.scope = trio.CancelScope()
        self._idle, self._peer = idle, peer
        self._slot = ExitStack()

    def __enter__(self) -> None:
        self._rest()

    def __exit__(self, *_: object) -> None:
        self.scope.cancel()
        self._slot.close()

    @contextmanager
    def answering(self) -> Iterator[None]:
        self._slot.close()
        self.scope.deadline = trio.current_time() + ANSWER_TIMEOUT
        try:
            yield
        finally:
            self._rest()

    def _rest(self) -> None:
        self._slot.close()
        self._slot.enter_context(self._idle.hold(self.scope, self._peer))
        self.scope.deadline = trio.current_time() + IDLE_TIMEOUT


class Connections:
    """hypercorn's own listener would accept any number, and wait for ever on a stalled one."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = ASGIWrapper(cast(ASGIFramework, app))
        self._idle = Slots(MAX_IDLE)
        self._context = WorkerContext(max_requests=None)
        self._config = Config.from_mapping(
            errorlog=logging.getLogger(__name__),
            include_server_header=False,
            keep_alive_timeout=IDLE_TIMEOUT,
            keep_alive_max_requests=100,  # over HTTP/2, also those that were abandoned
            h11_max_incomplete_size=MAX_HEAD_BYTES,
            h2_max_header_list_size=MAX_HEAD_BYTES,
            h2_max_concurrent_streams=1,
        )

    async def handle(self, stream: trio.abc.Stream, peer: str) -> None:
        connection = Connection(self._idle, peer)
        state = ConnectionState({"connection": connection})
        either = cast("trio.SSLStream[trio.SocketStream]", stream)
        server = TCPServer(self._app, self._config, self._context, state, either)

        async def close_when_cancelled() -> None:
            """hypercorn shields its writes, which only closing the stream can end."""
            try:
                await trio.sleep_forever()
            finally:
                await trio.aclose_forcefully(stream)

        with connection, connection.scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(close_when_cancelled)
                await server.run()
                nursery.cancel_scope.cancel()
