"""Filling the summaries of blocks, in a daemon's background or at the end of a command."""

from collections.abc import Callable
from functools import partial
from typing import Final, NoReturn

import trio

from waystation.store import places
from waystation.store.base import Store
from waystation.store.blocks import Blocks
from waystation.store.gateway import GatewayStore
from waystation.store.problems import PROBLEMS
from waystation.store.summaries import CHANGES, READINGS
from waystation.store.worker import Worker
from waystation.supervisor import Health

_PAUSE: Final = 2.0  # seconds, in which a burst of changes may end


def steps_due(store: Store, *, only_pressing: bool = False) -> list[Callable[[], None]]:
    """Each is a short transaction, and harmless whatever has happened since."""
    if store.missing_through:  # a salvage adds old ids, which strikes off nothing
        return []
    fills: list[Callable[[], None]] = []
    recipes = [READINGS, CHANGES]
    if isinstance(store, GatewayStore):
        recipes.append(PROBLEMS)
        fills += [partial(places.fill, store, block) for block in places.due(store)]
    for recipe in recipes:
        blocks = Blocks(store.connection, recipe)
        due = blocks.due()
        if not only_pressing or blocks.is_pressing(due):
            fills += [partial(blocks.fill, block) for block in due]
    return [partial(_commit, store, each) for each in fills]


def fill_all(store: Store) -> None:
    for step in steps_due(store):
        step()


def _commit(store: Store, fill: Callable[[], None]) -> None:
    with store.transaction():
        fill()


class Filler:
    def __init__(self, store: Store, worker: Worker) -> None:
        self._store, self._worker = store, worker
        self._wanted = trio.Event()

    def look_for_work(self) -> None:
        """Call it after a commit."""
        self._wanted.set()

    async def run(self, health: Health) -> NoReturn:
        while True:
            self._wanted = trio.Event()
            for step in await self._worker.run(partial(steps_due, self._store, only_pressing=True)):
                await self._worker.run(step)
                health.worked()
            await trio.sleep(_PAUSE)
            await self._wanted.wait()
