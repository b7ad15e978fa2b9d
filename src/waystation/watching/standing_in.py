"""Running the gateway within a command, for as long as no other one does."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Final

import trio

from waystation import control
from waystation.config.gateway import GatewayConfig
from waystation.errors import UserError
from waystation.store import database

_POLL: Final = 0.1
_PATIENCE: Final = 60.0


@contextmanager
def gateway_running(
    config: GatewayConfig, grace: float, say: Callable[[str], None]
) -> Iterator[bool]:
    """Gives whether it is ours. One that is just starting has `grace` seconds to take the store."""
    began, attempt = time.monotonic(), None
    with ThreadPoolExecutor(1) as pool, _StandIn(config) as stand_in:
        while not _answers(config):
            waited = time.monotonic() - began
            if attempt and attempt.done():
                with suppress(*(database.StoreInUseError,) * (waited < grace + _PATIENCE)):
                    attempt.result()
                attempt = None
            if waited >= grace + _PATIENCE and attempt:
                raise UserError("The gateway does not start. See why with: waystation run")
            if waited >= grace and attempt is None:
                attempt = pool.submit(stand_in.run)
            say("Starting the gateway" if attempt else "Waiting for a gateway that is starting")
            time.sleep(_POLL)
        say("")
        yield stand_in.holds_store
    _raise_failure(attempt)


def _raise_failure(attempt: Future[None] | None) -> None:
    with suppress(database.StoreInUseError):
        if attempt:
            attempt.result()


def _answers(config: GatewayConfig) -> bool:
    with control.connect(config.store_path) as client:
        return client is not None


class _StandIn:
    """All of a gateway, so that whatever it acknowledges is stored and forwarded as ever."""

    def __init__(self, config: GatewayConfig) -> None:
        self.holds_store = False
        self._config = config
        self._stop = threading.Event()

    def __enter__(self) -> "_StandIn":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()

    def run(self) -> None:
        logging.getLogger().addHandler(logging.NullHandler())  # the command shows what is down
        with database.locked(self._config.store_path):
            self.holds_store = True
            trio.run(self._serve)

    async def _serve(self) -> None:
        from waystation.running import Runner  # large, and usually one is running

        async with trio.open_nursery() as nursery:
            await nursery.start(Runner(self._config).serve)
            await trio.to_thread.run_sync(self._stop.wait, abandon_on_cancel=True)
            nursery.cancel_scope.cancel()
