"""The gateway's own heartbeat to one upstream."""

import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Final

import trio

from waystation.clock import Stamp
from waystation.store import losses, problems
from waystation.store.gateway import GatewayStore
from waystation.store.space import Pressure, measure
from waystation.times import SECOND
from waystation.upstreams.account import Account
from waystation.upstreams.gate import Gate
from waystation.upstreams.interface import Link, Pulse

_NOTABLE_BACKLOG: Final = 10 * SECOND


def take_pulse(
    store: GatewayStore,
    account: Account,
    stamp: Stamp,
    failing: dict[str, str],
    unsaved_losses: int,
) -> Pulse:
    """It runs on the store's thread."""
    outbox, progress, lost = account.outbox, account.progress, losses.read(store)
    return Pulse(
        stamp.at,
        stamp.span.voucher,
        *outbox.backlog(progress),
        problems.count(store),
        store.inbox.count_dropped(),
        disk_free_mb=shutil.disk_usage(Path(store.connection.filename).parent).free // 10**6,
        failing=failing,
        set_aside=outbox.count_set_aside(),
        urgent_since=outbox.urgent_since(progress),
        disk_full=measure(store.connection).pressure >= Pressure.FULL,
        salvaging=bool(store.missing_through),
        lost=lost.for_upstream(account.name) + unsaved_losses,
        rebuilds=lost.rebuilds,
        lost_at=stamp.at if unsaved_losses else lost.last_at,
    )


class Pulser:
    """It beats out of turn when a backlog that it has reported is gone."""

    def __init__(self, gate: Gate, measure: Callable[[], Awaitable[Pulse]]) -> None:
        self._gate = gate
        self._measure = measure
        self._has_reported_backlog = self._has_reported_urgent = False
        self._is_due = trio.Event()

    async def run(self, link: Link, task_status: trio.TaskStatus[None]) -> None:
        """It has started once the first is on its way."""
        await self._beat(link, is_first=True)
        task_status.started()
        while interval := self._gate.heartbeat:
            with trio.move_on_after(interval / SECOND):
                await self._is_due.wait()
            await self._beat(link)

    def note_drained(self, *, only_urgent: bool) -> None:
        if self._has_reported_urgent or (self._has_reported_backlog and not only_urgent):
            self._is_due.set()

    async def _beat(self, link: Link, *, is_first: bool = False) -> None:
        if interval := self._gate.heartbeat:
            pulse = await self._measure()
            pulse.interval = interval
            is_old = abs(pulse.backlog_age) > _NOTABLE_BACKLOG
            self._has_reported_backlog = is_old or (is_first and pulse.backlog > 0)
            self._has_reported_urgent = abs(pulse.urgent_age) > _NOTABLE_BACKLOG
            self._is_due = trio.Event()
            await link.send_pulse(pulse)
