"""Whether the daemon can keep what it is given. Links come and go, so they do not count."""

import shutil
from collections.abc import Mapping
from typing import Final

from waystation.store.base import Store
from waystation.supervisor import ActorStatus
from waystation.views.devices import Config

FAILING: Final = ("down", "crashed")
_VITAL: Final = ("intake", "store", "listener")
_LEAST_ROOM: Final = 10**6  # bytes


def failing(actors: Mapping[str, ActorStatus]) -> dict[str, ActorStatus]:
    return {name: actor for name, actor in sorted(actors.items()) if actor.state in FAILING}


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
    if (free := shutil.disk_usage(config.store_path).free) < _LEAST_ROOM:
        return {"the disk is full": f"{free} bytes are free for {config.store_path}"}
    return {}
