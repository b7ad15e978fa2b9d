"""One page, one message, one session."""

from collections import deque
from functools import partial
from typing import Final

import trio

from waystation.errors import BusyError
from waystation.model import INVALID
from waystation.transports.satellite.dialogue import MAX_SENT
from waystation.transports.satellite.outcomes import Retries
from waystation.transports.satellite.station import Bill, Transmitter
from waystation.upstreams.budget import Calendar
from waystation.upstreams.interface import Answer, Link, Page, Sender
from waystation.upstreams.iridium.filling import Filler
from waystation.upstreams.iridium.spending import Spending, Tariff
from waystation.wire.sealing import Seal
from waystation.wire.sketches import MAX_OF_A_TYPE

MAX_REMEMBERED: Final = 2000  # ids of sent records
_SPENDING: Final = "spending"
_SENT: Final = "sent"


class IridiumLink(Link):
    """It outlives connections, as its count of failures must."""

    max_records = MAX_OF_A_TYPE

    def __init__(
        self, sender: Sender, modem: Transmitter, seal: Seal, spending: Spending, sent: list[int]
    ) -> None:
        self._inlet = sender.inlet
        self._modem, self._seal, self._spending = modem, seal, spending
        self._sent = deque(sent, MAX_REMEMBERED)
        self._retries = Retries()
        self._now = Calendar(sender.keeper.clock, spending.paid_at).now
        self.reset()

    @classmethod
    async def restore(
        cls, sender: Sender, modem: Transmitter, seal: Seal, tariff: Tariff
    ) -> "IridiumLink":
        spending = Spending(tariff, await sender.inlet.recall(_SPENDING))
        return cls(sender, modem, seal, spending, await sender.inlet.recall(_SENT) or [])

    def reset(self) -> None:
        self._put, self._pages = trio.open_memory_channel[Page](1)

    def wait(self, *, urgent: bool) -> float:
        retries = self._retries
        for_budget = self._spending.wait(self._now(), urgent=urgent, is_retry=retries.are_early)
        return max(for_budget, retries.not_before - trio.current_time())

    async def send(self, page: Page) -> None:
        await self._put.send(page)

    async def answer(self) -> Answer:
        page = await self._pages.receive()
        filler = Filler(page.devices, MAX_SENT - self._seal.overhead)
        # Retractions and revisions of what was sent can wait for the full copy.
        sent = set(() if page.replay else self._sent)
        news = [each for each in page.records if not each.flags & INVALID and each.id not in sent]
        refused = {each.id: reason for each in news if (reason := filler.objection(each))}
        waiting = [each for each in news if each.id not in refused]
        left = {each.id for each in waiting}
        if waiting and not self.wait(urgent=any(each.type == "event" for each in waiting)):
            filling = filler.fill(waiting)
            await self._transmit(self._seal.close(filling.body))
            self._sent.extend(each.id for each in filling.records)
            await self._inlet.remember(_SENT, list(self._sent))
            left -= {each.id for each in filling.records}
        return Answer(refused, left=frozenset(left))

    async def _transmit(self, message: bytes) -> None:
        bill = Bill(partial(self._pay, len(message)), partial(self._refund, len(message)))
        with self._retries.counting_errors():
            session = await self._modem.transmit(message, bill, self._inlet)
        if session.mt_status == 1:
            self._spending.pay_for_mail(self._now(), session.mt_length)
            await self._save()
        if session.outcome != "sent":
            raise BusyError(session.reason, self._retries.failed(session))
        self._retries = Retries()

    async def _pay(self, size: int) -> None:
        self._spending.pay(self._now(), size)
        await self._save()

    async def _refund(self, size: int) -> None:
        self._spending.refund(size)
        await self._save()

    async def _save(self) -> None:
        await self._inlet.remember(_SPENDING, self._spending.to_save())
