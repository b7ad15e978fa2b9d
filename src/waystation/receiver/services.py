"""What a receiver runs beside its listener for gateways, such as the read API."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

if TYPE_CHECKING:
    from waystation.config.receiver import ReceiverConfig
    from waystation.store.receiver import ReceiverStore
    from waystation.store.worker import Worker
    from waystation.supervisor import Health


class Hub(Struct, frozen=True):
    config: "ReceiverConfig"
    store: "ReceiverStore"  # the writing one, for use on `worker` only
    worker: "Worker"
    after_load: Callable[[], None]  # call it once records are committed


class Service(Protocol):
    async def run(self, hub: Hub, health: "Health") -> None:
        """Until it fails, with `LinkError`. It is called again."""
