"""The actor that sends one channel's notices, one at a time and in order."""

import logging
import math
from collections.abc import Callable
from typing import Final, NoReturn

import trio

from waystation.derive.alarms.channels import Channel, Letter, Refusal, Send
from waystation.derive.alarms.outgoing import Outgoing
from waystation.errors import LinkError
from waystation.store.notices import Queued
from waystation.store.worker import Worker
from waystation.supervisor import Health
from waystation.times import SECOND

log = logging.getLogger(__name__)

LEASE_SLACK: Final = 15 * SECOND  # beyond the time-out, for the store and for clocks that differ
# Seconds. Nothing announces a notice that another receiver has queued and not lived to send.
LOOK_AT_SHARED_STORE: Final = 2.0


class Notifier:
    def __init__(
        self,
        channel: Channel,
        outgoing: Outgoing,
        worker: Worker,
        now: Callable[[], int],
        worked: Callable[[], trio.Event],
        announce: Callable[[], None],
    ) -> None:
        self._channel, self._outgoing, self._worker = channel, outgoing, worker
        self._now, self._worked, self._announce = now, worked, announce

    async def run(self, health: Health) -> NoReturn:
        """It is connected only while notices wait. One that is cancelled is sent again."""
        while True:
            news = self._worked()
            if await self._worker.run(self._outgoing.is_due, self._now()):
                try:
                    await self._send_all(health)
                finally:
                    self._announce()
            if health.status.state != "up":
                health.resting("no notice waits")
            with trio.move_on_after(LOOK_AT_SHARED_STORE if self._outgoing.is_shared else math.inf):
                await news.wait()

    async def _send_all(self, health: Health) -> None:
        lease = self._channel.timeout + LEASE_SLACK
        async with self._channel.connect(self._now) as send:
            while taken := await self._worker.run(self._outgoing.take, self._now(), lease):
                await self._deliver(send, *taken)
                health.worked()
                health.up("delivering notices")

    async def _deliver(self, send: Send, queued: Queued, letter: Letter) -> None:
        outgoing, run = self._outgoing, self._worker.run
        try:
            refusal = await self._in_time(send, letter)
        except LinkError:
            await run(outgoing.put_back, queued, True)
            raise
        notice = queued.notice
        if refusal is None:
            await run(outgoing.settle, queued)
        elif refusal.is_of_content and self._now() - notice.at > notice.told.alarm.ttl:
            log.warning("notify.%s: gave up on a notice: %s", outgoing.name, refusal.error)
            await run(outgoing.give_up, queued, self._now())
        else:
            await run(outgoing.put_back, queued, False)
            raise refusal.error

    async def _in_time(self, send: Send, letter: Letter) -> Refusal | None:
        seconds = self._channel.timeout / SECOND
        with trio.move_on_after(seconds):
            return await send(letter)
        raise LinkError(f"a notice was not taken within {seconds:g} s")
