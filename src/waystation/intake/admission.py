"""Who may still write as the disk fills: senders that can wait do, and radios have the rest."""

import logging
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from typing import Final

import apsw
import trio
from msgspec.structs import replace

from waystation.errors import LinkError, UserError
from waystation.intake.batches import Batch
from waystation.store import losses
from waystation.store.gateway import GatewayStore
from waystation.store.space import NEARLY_FULL, Pressure, Space, measure
from waystation.store.worker import Worker
from waystation.transport import Arrival

log = logging.getLogger(__name__)

_AMPLE: Final = 2 * NEARLY_FULL
_LOOK_AGAIN: Final = 1.0  # nothing announces that another program has made room
# What an arrival takes at most, with its records and their indexes.
_BYTES_PER_BYTE: Final = 3
_BYTES_PER_ARRIVAL: Final = 200


class Admission:
    def __init__(self, store: GatewayStore, worker: Worker, radios: Container[str]) -> None:
        """`radios` are the sources that cannot wait."""
        self.radios = radios
        self.space = measure(store.connection)
        self.unsaved_losses = 0  # frames
        self.on_pressure: Callable[[Pressure], None] = lambda _: None
        self._store, self._worker = store, worker
        self.queued: Callable[[], Iterable[Batch]] = lambda: ()
        self._saved_losses = 0
        self._is_full = False
        self._looking = trio.Lock()

    async def wait_for_room(self, arrivals: Sequence[Arrival]) -> None:
        """It does not so much as yield if there is room."""
        while not self._has_room_for(arrivals):
            async with self._looking:
                await self.look()
                if not self._has_room_for(arrivals):
                    await trio.sleep(_LOOK_AGAIN / 20 if any(self.queued()) else _LOOK_AGAIN)

    async def insist_on_room(self, arrivals: Sequence[Arrival]) -> None:
        """For a command, whose user would rather know than wait."""
        await self.look()
        if not self._has_room_for(arrivals):
            raise UserError("The gateway's disk is full. Free some space, and try again.")

    def _has_room_for(self, arrivals: Sequence[Arrival]) -> bool:
        space = self.space
        if space.room > _AMPLE or all(each.must_pass for each in arrivals):
            return True
        spare = min(space.room - space.margin(Pressure.SHEDDING), space.most_at_once)
        need = _need(arrivals) + sum(_need(each.arrivals) for each in self.queued())
        return space.pressure < Pressure.FULL and need <= spare

    async def look(self) -> None:
        with suppress(LinkError):
            self.note(await self._worker.run(measure, self._store.connection))

    def note(self, space: Space) -> None:
        was_full, self._is_full = self._is_full, space.pressure >= Pressure.FULL
        if self._is_full and not was_full:
            log.warning("intake: the disk is full, so senders that can wait are held back")
        elif was_full and not self._is_full:
            log.info("intake: there is room again")
        self.space = space
        self.on_pressure(space.pressure)

    def without_unstorable(self, batch: Batch) -> Batch:
        """The last of the room is kept for recording deliveries, and for removing them."""
        if self.space.pressure < Pressure.NO_ROOM or batch.source not in self.radios:
            return batch
        self.drop(batch)
        return replace(batch, arrivals=[])

    def drop(self, batch: Batch) -> None:
        if batch.arrivals and not self.unsaved_losses + self._saved_losses:
            log.error("%s: frames are being lost, as they cannot be stored", batch.source)
        self.unsaved_losses += len(batch.arrivals)

    async def save_losses(self, now: int) -> None:
        def save(count: int) -> int:
            try:
                with losses.counting(self._store, now) as lost:
                    lost.frames += count
            except (apsw.FullError, apsw.IOError):
                return 0
            return count

        saved = await self._worker.run(save, self.unsaved_losses)
        self.unsaved_losses -= saved
        self._saved_losses += saved


def _need(arrivals: Sequence[Arrival]) -> int:
    return sum(_BYTES_PER_ARRIVAL + _BYTES_PER_BYTE * len(each.payload) for each in arrivals)
