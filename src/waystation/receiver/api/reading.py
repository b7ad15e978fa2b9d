"""Reading the store for requests: on a few threads, each job in a snapshot of its own."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Final, TypeVar

import apsw
import trio

from waystation.config.receiver import ReceiverConfig
from waystation.errors import LinkError, UserError
from waystation.receiver import access
from waystation.receiver.api.answers import Reader
from waystation.receiver.api.problems import ApiError
from waystation.store import feed, opening
from waystation.store.receiver import ReceiverStore

log = logging.getLogger(__name__)

T = TypeVar("T")

THREADS: Final = 4
LOOK_EVERY: Final = 0.25


class Readers:
    def __init__(self, config: ReceiverConfig) -> None:
        self._config = config
        self._threads = trio.CapacityLimiter(THREADS)
        self._idle = SimpleQueue[tuple[ExitStack, ReceiverStore]]()
        self._looking = trio.Lock()
        self._looked_at = -math.inf
        self._head = 0

    async def ask(self, digest: str, job: Callable[[Reader], T]) -> T:
        """Do a job for the reader whose token has this digest, if it is still good."""

        def admitted(store: ReceiverStore) -> T:
            if (grant := access.admit(store, self._config, "reader", digest)) is None:
                fix = "Ask the operator for one from `waystation token`."
                raise ApiError(401, f"This token is no reader's, or is revoked. {fix}")
            return job(Reader(self._config, store, grant))

        return await self._run(admitted)

    async def head(self) -> int:
        """Only the database knows of other receivers' writes. All who wait share each look."""
        async with self._looking:
            if trio.current_time() - self._looked_at >= LOOK_EVERY:
                self._head = await self._run(lambda store: store.records.head())
                self._looked_at = trio.current_time()
        return self._head

    def close(self) -> None:
        with suppress(Empty):
            while True:
                self._idle.get_nowait()[0].close()

    async def _run(self, job: Callable[[ReceiverStore], T]) -> T:
        def work() -> T:
            with self._snapshot() as store:
                return job(store)

        try:
            # An abandoned job keeps its thread's turn and its connection until it ends.
            return await trio.to_thread.run_sync(
                work, limiter=self._threads, abandon_on_cancel=True
            )
        except (UserError, LinkError, apsw.Error) as error:
            log.warning("api: %s", error)
            raise ApiError(503, "The database cannot be read. Try again shortly.") from None

    @contextmanager
    def _snapshot(self) -> Iterator[ReceiverStore]:
        """A connection that has failed is closed, and the next job opens another."""
        stack, store = self._take()
        with stack:
            feed.begin_snapshot(store)
            # A store remembers names and corrections, which writers may have changed.
            if store.is_shared:
                store.refresh()
            else:
                store = ReceiverStore(store.connection)
            try:
                yield store
            except ApiError:
                self._give_back(stack, store)
                raise
            self._give_back(stack, store)

    def _take(self) -> tuple[ExitStack, ReceiverStore]:
        with suppress(Empty):
            return self._idle.get_nowait()
        with ExitStack() as stack:
            store = stack.enter_context(opening.for_reading(self._config))
            if self._config.database is not None and not store.is_shared:
                raise LinkError(f"{self._config.database} is empty, as during a restore")
            return stack.pop_all(), store

    def _give_back(self, stack: ExitStack, store: ReceiverStore) -> None:
        feed.end_snapshot(store)
        self._idle.put((stack.pop_all(), store))
