"""Whether the daemon can keep what it is given. Links come and go, so they do not count."""

import math
from collections.abc import Mapping
from typing import Final

import trio
from starlette.exceptions import HTTPException

from waystation.store.base import Store
from waystation.supervisor import ActorStatus
from waystation.views.devices import Config
from waystation.views.retention import is_disk_full
from waystation.views.words import FAILURES
from waystation.web.reading import Reader

DISK_FULL: Final = "the disk is full"
_VITAL: Final = ("intake", "store", "listener")
_FRESH_FOR: Final = 1.0  # seconds


class Probe:
    """Anyone may ask, so all who do share one look at the store."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._looking = reader, trio.Lock()
        self._looked_at = -math.inf
        self._faults: dict[str, str] = {}

    async def faults(self) -> dict[str, str]:
        async with self._looking:
            if trio.current_time() - self._looked_at >= _FRESH_FOR:
                try:
                    self._faults = await self._reader.run(faults_in)
                except HTTPException as error:
                    self._faults = {"the store cannot be read": error.detail}
                self._looked_at = trio.current_time()
        return self._faults


def failing(actors: Mapping[str, ActorStatus]) -> dict[str, ActorStatus]:
    return {name: actor for name, actor in sorted(actors.items()) if actor.state in FAILURES}


def faults_of(actors: Mapping[str, ActorStatus]) -> dict[str, str]:
    """Each in a phrase that anyone may read, with its details."""
    vital = ((name, actor) for name, actor in failing(actors).items() if name in _VITAL)
    return {f"the {name} is failing": actor.detail for name, actor in vital}


def faults_in(config: Config, store: Store) -> dict[str, str]:
    store.records.head()
    if store.is_shared:
        return {}
    if not config.store_path.exists():
        return {"the store is gone": f"there is no {config.store_path}"}
    if is_disk_full(store):
        return {DISK_FULL: f"there is too little room for {config.store_path}"}
    return {}
