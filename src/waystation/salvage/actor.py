"""The actor that finishes a salvage, taking turns with everything else."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Final, NoReturn

import trio

from waystation.salvage.postponed import take_in
from waystation.salvage.rescuing import rescue
from waystation.store.gateway import GatewayStore
from waystation.store.worker import Worker
from waystation.supervisor import Health
from waystation.upstreams.rules import Rules

_LOOK_FOR_ROOM: Final = 1.0


async def finish_salvage(
    store: GatewayStore,
    worker: Worker,
    upstreams: Callable[[], Mapping[str, Rules]],
    announce: Callable[[], None],
    health: Health,
) -> NoReturn:
    """`announce` is called once all else may go on, and after each commit from then."""
    health.up("salvaging")
    with closing(rescue(store)) as steps:
        while (saved := await worker.run(lambda: next(steps, None))) is not None:
            health.progress(f"{saved:,} records are back")
            health.worked()
    announce()
    with closing(take_in(store, upstreams)) as later:
        while (had_room := await worker.run(lambda: next(later, None))) is not None:
            health.up("taking in the rest, as there is room")
            if had_room:
                health.worked()
                announce()
            else:
                await trio.sleep(_LOOK_FOR_ROOM)
    health.resting("finished")
    await trio.sleep_forever()
