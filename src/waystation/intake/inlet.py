"""A source's way into the intake. `waystation.transport.Inlet` describes it."""

from typing import TYPE_CHECKING, Any

from waystation.clock import Stamp, Voucher
from waystation.intake.batches import Batch
from waystation.intake.timing import is_live, with_true_path_time
from waystation.model import Path
from waystation.transport import Arrival

if TYPE_CHECKING:
    from waystation.intake.actor import Intake, Submission


class SourceInlet:
    def __init__(self, intake: "Intake", source: str) -> None:
        self._intake = intake
        self._source = source

    async def submit(self, arrivals: list[Arrival], *, hurry: bool = False) -> "Submission":
        stamp = self._intake.clock.stamp()
        if self._intake.monitor.watched:
            arrivals = [each for each in arrivals if not self._divert(each, stamp)]
        if self._source not in (admission := self._intake.admission).radios:
            await admission.wait_for_room(arrivals)
        return await self._intake.enqueue(Batch(self._source, stamp, arrivals), hurry)

    def beat(self, path: Path, sender: str, device_time: int | None) -> None:
        self._intake.monitor.beat(self._source, path, sender, device_time)

    def tell_time(self, at: int, voucher: Voucher, within: int) -> None:
        self._intake.keeper.hear(at, voucher, within)

    def _divert(self, arrival: Arrival, stamp: Stamp) -> bool:
        """Whether it is a heartbeat and nothing more."""
        heartbeat = self._intake.sorter.heartbeat_in(self._source, arrival)
        if heartbeat and arrival.sender and is_live(with_true_path_time(arrival, stamp), stamp):
            self.beat(arrival.path, arrival.sender, heartbeat.time)
        return bool(heartbeat and not heartbeat.is_data_too)

    async def forget_packet_ids(self) -> None:
        batch = Batch(self._source, self._intake.clock.stamp(), [], forget_packet_ids=True)
        await (await self._intake.enqueue(batch, hurry=True)).committed()

    async def remember(self, key: str, value: Any) -> None:
        batch = Batch(self._source, self._intake.clock.stamp(), [], remember={key: value})
        await (await self._intake.enqueue(batch, hurry=True)).committed()

    async def recall(self, key: str) -> Any:
        return await self._intake.recall(self._source, key)
