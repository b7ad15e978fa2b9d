"""The actor that walks one upstream through the store's change sequence."""

import math
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Final, NoReturn, Protocol

import trio

from waystation import times
from waystation.errors import LinkError
from waystation.store.gateway import GatewayStore, Progress
from waystation.store.worker import Worker
from waystation.supervisor import Health
from waystation.upstreams.interface import Link, Page, Sender, Upstream

PAGE_RECORDS: Final = 2000
PAGE_BYTES: Final = 128 * 1024
PAGES_IN_FLIGHT: Final = 4
ANSWER_TIMEOUT: Final = 60.0
# Saving progress is a commit of its own, while losing it only costs sending some records again.
SAVE_INTERVAL: Final = 10.0
SAVE_EVERY_CHANGES: Final = 5000
_NOTABLE_BACKLOG: Final = 10 * times.SECOND


class Commits(Protocol):
    next_commit: trio.Event


class Forwarder:
    def __init__(
        self,
        name: str,
        upstream: Upstream,
        sender: Sender,
        store: GatewayStore,
        worker: Worker,
        commits: Commits,
        corrected: Callable[[], Awaitable[None]],
    ) -> None:
        self.name = name
        self.progress = self._saved = store.progress(name)
        self._upstream = upstream
        self._sender = sender
        self._store = store
        self._worker = worker
        self._commits = commits
        self._corrected = corrected
        self._page_bytes = PAGE_BYTES
        self._unanswered: deque[int] = deque()
        self._silence = trio.CancelScope()
        self._unsaved = trio.Event()
        self._has_reported_backlog = False
        self._last_page: int | None = None
        self._drained = trio.Event()

    async def run(self, health: Health) -> None:
        async with self._upstream.connect(self._sender) as link:
            health.up(f"connected to {self._upstream.address}")
            # Either side may have been restored from a backup, so the lower of the two counts.
            if link.received is not None and link.received < self.progress.delivered:
                self.progress = Progress(link.received, self.progress.delivered_at)
            self._unanswered.clear()
            await self._send_pulse(link)
            window = trio.Semaphore(PAGES_IN_FLIGHT)
            with trio.CancelScope() as self._silence:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._keep_pulsing, link)
                    nursery.start_soon(self._keep_sending, link, window)
                    nursery.start_soon(self._keep_listening, link, window, health)
            # The link may be too slow for pages of this size.
            self._page_bytes = max(self._page_bytes // 4, 1)
            raise LinkError(f"{self._upstream.address} does not acknowledge")

    async def keep_saving(self, health: Health) -> NoReturn:
        while True:
            await self._unsaved.wait()
            with trio.move_on_after(SAVE_INTERVAL):
                while self.progress.delivered - self._saved.delivered < SAVE_EVERY_CHANGES:
                    self._unsaved = trio.Event()
                    await self._unsaved.wait()
            await self.save()

    async def save(self) -> None:
        progress = self.progress
        if progress != self._saved:
            await self._worker.run(self._store.save_progress, self.name, progress)
            self._saved = progress

    async def _send_pulse(self, link: Link) -> None:
        if interval := self._upstream.heartbeat:
            pulse = await self._sender.pulse(self.progress.delivered)
            pulse.interval = interval
            self._has_reported_backlog = abs(pulse.backlog_age) > _NOTABLE_BACKLOG
            self._drained = trio.Event()
            await link.send_pulse(pulse)

    async def _keep_pulsing(self, link: Link) -> None:
        while interval := self._upstream.heartbeat:
            with trio.move_on_after(interval / times.SECOND):
                await self._drained.wait()
            await self._send_pulse(link)

    async def _keep_sending(self, link: Link, window: trio.Semaphore) -> NoReturn:
        # Connecting may have set off a repair, and a record is cheaper to send once than twice.
        with trio.move_on_after(ANSWER_TIMEOUT):
            await self._corrected()
        sent = self.progress.delivered
        while True:
            await window.acquire()
            while True:
                commit = self._commits.next_commit
                page, is_last = await self._worker.run(self._read, sent)
                if page.records:
                    break
                await commit.wait()
            if not self._unanswered:
                self._silence.deadline = trio.current_time() + ANSWER_TIMEOUT
            self._unanswered.append(page.through)
            self._last_page = page.through if is_last else self._last_page
            await link.send(page)
            sent = page.through
            if is_last:
                await commit.wait()

    async def _keep_listening(self, link: Link, window: trio.Semaphore, health: Health) -> NoReturn:
        while True:
            through = await link.acknowledgement()
            if not self._unanswered or through != self._unanswered.popleft():
                raise LinkError(f"{self._upstream.address} acknowledged what was not sent")
            waiting = ANSWER_TIMEOUT if self._unanswered else math.inf
            self._silence.deadline = trio.current_time() + waiting
            self._page_bytes = min(self._page_bytes + PAGE_BYTES // 64, PAGE_BYTES)
            self.progress = Progress(through, self._sender.keeper.clock.stamp().at)
            self._unsaved.set()
            if self._has_reported_backlog and through == self._last_page:
                self._drained.set()
            health.worked()
            window.release()

    def _read(self, after: int) -> tuple[Page, bool]:
        """The next page, and whether it is the last for now."""
        records = self._store.records.changes(after, PAGE_RECORDS, self._page_bytes)
        numbers = dict.fromkeys([record.device for record in records])
        devices = {number: self._store.devices.get(number) for number in numbers}
        through = (records[-1].changed or records[-1].id) if records else after
        return Page(records, devices, through), through >= self._store.records.head()
