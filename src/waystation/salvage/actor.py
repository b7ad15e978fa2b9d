"""The actor that finishes a salvage, taking turns with everything else."""

from collections.abc import Callable
from contextlib import closing
from typing import NoReturn

import trio

from waystation.store.gateway import GatewayStore
from waystation.store.worker import Worker
from waystation.supervisor import Health


async def finish_salvage(
    store: GatewayStore, worker: Worker, when_whole: Callable[[], None], health: Health
) -> NoReturn:
    from waystation.salvage.rescuing import rescue  # seldom needed

    health.up("salvaging")
    with closing(rescue(store)) as steps:
        while (saved := await worker.run(lambda: next(steps, None))) is not None:
            health.progress(f"{saved:,} records are back")
            health.worked()
    health.resting("finished")
    when_whole()
    await trio.sleep_forever()
