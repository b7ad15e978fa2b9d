"""The actor that delivers the store's changes to one upstream, whatever its kind."""

import logging
import math
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final, NoReturn

import trio
from msgspec.structs import replace

from waystation import metering
from waystation.errors import LinkError
from waystation.model import Record
from waystation.spans import Spans
from waystation.store import database
from waystation.store.gateway import GatewayStore
from waystation.store.outbox import Refusal, lane_of
from waystation.store.progress import ORDINARY, URGENT, Progress
from waystation.store.worker import Worker
from waystation.supervisor import Health
from waystation.upstreams.account import Account, Commits
from waystation.upstreams.budget import Rank
from waystation.upstreams.gate import PAGE_OVERHEAD, Gate, Verdict
from waystation.upstreams.holding import Hold
from waystation.upstreams.interface import Answer, Link, Page, Pulse, Sender, Upstream
from waystation.upstreams.pacing import LARGEST, Pace
from waystation.upstreams.packing import Parcel, Room, kept_pages
from waystation.upstreams.planning import Planner
from waystation.upstreams.pulsing import Pulser
from waystation.upstreams.rules import Rules

log = logging.getLogger(__name__)

MAX_RETURNED: Final = 64  # parcels that wait to be sent again, past which no new one is made
# A page that is kept whole is halved all the same if it times out this often, unless it is small.
_TIME_OUTS_TO_HALVE: Final = 3
_SMALL_PAGE: Final = 4096
_SLOW: Final = 10.0


class Forwarder:
    def __init__(
        self,
        upstream: Upstream,
        rules: Rules,
        sender: Sender,
        store: GatewayStore,
        worker: Worker,
        commits: Commits,
        pulse: Callable[[Account], Awaitable[Pulse]],
    ) -> None:
        clock = sender.keeper.clock
        self.name = sender.upstream
        self.account = Account(self.name, rules, store, worker, clock)
        self.gate = Gate(rules, self.account, clock)
        self.failing_since: float | None = None
        self._has_worked_lately = False  # since its schedule last closed it
        self._upstream, self._traits, self._sender = upstream, rules.traits, sender
        self._worker, self._commits, self._clock = worker, commits, clock
        self._planner = Planner(store, self.account.outbox, rules)
        self._hold = Hold(store, rules.clock_wait)
        self._pace = Pace(rules.traits.window, rules.traits.smallest_page)
        self._flying: deque[Parcel] = deque()
        self._returned = kept_pages(self.account.progress)
        self._silence = trio.CancelScope()
        self._nudged = trio.CancelScope()
        self._pulser = Pulser(self.gate, partial(pulse, self.account))

    @property
    def progress(self) -> Progress:
        if self.gate.primary is not None:
            self.account.follow(self.gate.primary.progress)
        self.account.read_meter()
        return replace(self.account.progress, spent=self.account.budget.spent)

    async def replay(self, times: tuple[int, int] | None) -> int:
        count = await self.account.replay(times)
        self._nudged.cancel()
        return count

    async def run(self, health: Health) -> None:
        """Returns when the link may not be used for a while."""
        if self._traits.takes_tests:
            health.until_wanted = partial(self.account.until_new_test, self._commits)
        await self._wait_for_gate(health)
        meter = self.account.meter
        metering.current.set(meter if self.account.budget.limits else None)
        await self.account.prepay(self.gate.handshake)
        began, before, cost = trio.current_time(), meter.total, None
        self.failing_since = began if self.failing_since is None else self.failing_since
        try:
            async with self._upstream.connect(self._sender) as link:
                cost = self.gate.handshake = meter.total - before
                health.up(f"connected to {self._upstream.address}")
                await self._compare_holdings(link)
                await self._converse(link, health)
        except Exception:
            silent_since = self._flying[0].sent_at if self._flying else trio.current_time()
            self.failing_since = silent_since if self.failing_since is None else self.failing_since
            self.gate.attempted(cost if cost and health.has_worked else meter.total - before, began)
            if self._traits.mirrors and self._flying:
                await self._worker.run(_insist_on_sound, self._flying[0].records)
            raise
        finally:
            self._take_back()
        self.failing_since = None

    async def _wait_for_gate(self, health: Health) -> None:
        account = self.account
        while True:
            commit, is_rationed = self._commits.next_commit, bool(account.budget.limits)
            look = partial(account.outbox.urgent_since, account.progress)
            is_urgent = is_rationed and await self._worker.run(look) is not None
            verdict = self.gate.before_connecting(is_urgent=is_urgent)
            if verdict.rank is not None:
                return
            if verdict.is_by_schedule:  # a fault near a window's end is not to last until the next
                self.failing_since = None if self._has_worked_lately else self.failing_since
                self._has_worked_lately = False
            health.resting(verdict.reason)
            with trio.move_on_after(verdict.holds_for):
                await (commit.wait() if is_rationed and not is_urgent else trio.sleep_forever())

    async def _compare_holdings(self, link: Link) -> None:
        progress, theirs = self.account.progress, link.holdings
        if theirs is not None and theirs.pages != progress.pages:
            if theirs.pages < progress.pages:
                log.warning(
                    "upstreams.%s: has lost some of what it had, and is refilled", self.name
                )
            self.account.advance(progress.in_step_with(theirs.pages, theirs.through))
            await self.account.try_saving()  # or after a crash its count could catch up unseen

    async def _converse(self, link: Link, health: Health) -> None:
        with trio.CancelScope() as self._silence:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._keep_listening, link, health)
                await nursery.start(self._pulser.run, link)
                await self._keep_sending(link)
                nursery.cancel_scope.cancel()
            return
        raise LinkError(f"{self._upstream.address} does not acknowledge")

    async def _keep_sending(self, link: Link) -> None:
        while True:
            self._nudged, commit = trio.CancelScope(), self._commits.next_commit
            promised = sum(each.cost + PAGE_OVERHEAD for each in self._flying)
            verdict = self.gate.verdict(promised)
            if verdict.rank is None and not self._flying:
                return
            await self.account.prepay(promised)
            has_room = verdict.rank is not None and len(self._flying) < self._traits.window
            waits = link.wait(urgent=True), link.wait(urgent=False)
            if has_room and not waits[0]:
                parcel = await self._next_parcel(link, verdict, needs_urgent=bool(waits[1]))
                await self._send(link, parcel, promised)
                if not parcel.is_last:
                    continue
                if not self._flying and not self._returned:
                    self.failing_since, self._has_worked_lately = None, True
                    if not self._hold.is_on:
                        self._pulser.note_drained(only_urgent=verdict.rank != Rank.BACKLOG)
            wait = min(verdict.holds_for, self._hold.ends_in, *filter(None, waits))
            with self._nudged, trio.move_on_after(wait):
                await (commit.wait() if has_room else trio.sleep_forever())

    async def _next_parcel(self, link: Link, verdict: Verdict, needs_urgent: bool) -> Parcel:
        """What was returned goes before new backlog, but after all else that is new."""
        # In this order, or a run that is forgotten would go out of turn again and again.
        self._planner.forget_settled(self.account.progress)
        self.account.advance(self.account.progress.bounded())
        taken = self._covered(*self._flying, *self._returned)
        rank = verdict.rank or Rank.URGENT
        due = [each for each in self._returned if each.rank <= (0 if needs_urgent else rank)]
        size = LARGEST if self._traits.sketches else self._pace.size
        # Half, as a page may have to be sent again.
        room = Room(size, link.max_records, verdict.available / 2, link.max_values)
        room.is_rationed = rank < Rank.BACKLOG or self._traits.sketches
        room.rank, room.needs_urgent = min(rank, Rank.LIVE) if due else rank, needs_urgent
        if self._traits.sketches and self.gate.primary is not None:
            room.known = self.gate.primary.progress
        stamp, now = self._clock.stamp(), trio.current_time()

        def plan() -> Parcel:
            room.now, room.last = stamp.at, self._hold.last_place(stamp, now)
            is_crowded = len(self._returned) >= MAX_RETURNED
            if test := self._planner.plan_test(taken):
                return test
            return Parcel(is_last=True) if is_crowded else self._planner.plan(taken, room)

        parcel = await self._worker.run(plan)
        if parcel.records or not parcel.is_last or not due:
            parcel.is_last &= not due
            return parcel
        self.account.advance(self.account.progress.covering(parcel.covers))
        again = await self._worker.run(self._planner.read_again, taken, due[-1])
        self._returned = [each for each in self._returned if each is not due[-1]]
        if again.cost > verdict.available and len(again.records) > 1:
            self._returned += again.halves(self.account.outbox.place)
            return Parcel()
        return again

    def _covered(self, *parcels: Parcel) -> Progress:
        return self.account.progress.covering([each for p in parcels for each in p.covers])

    async def _send(self, link: Link, parcel: Parcel, promised: float) -> None:
        if not parcel.records:
            self.account.advance(self.account.progress.covering(parcel.covers))
            return
        await self.account.prepay(promised + parcel.cost + PAGE_OVERHEAD)
        # Pages may overtake each other, and an older revision must never arrive last.
        ids = {record.id for record in parcel.records if record.changed}
        while ids and any(record.id in ids for each in self._flying for record in each.records):
            with trio.CancelScope() as self._nudged:
                await trio.sleep_forever()
            parcel.is_last = False  # a nudge was used up
        if self._traits.keeps_pages:
            pages = *self._returned, parcel, *self._flying
            await self.account.keep([(int(p.rank), p.covers) for p in pages if not p.is_test])
        parcel.sent_at = trio.current_time()
        if not self._flying:
            self._silence.deadline = parcel.sent_at + self._traits.answer_timeout
        self._flying.append(parcel)
        replay = max((lane for lane, _ in parcel.covers if lane > ORDINARY), default=0)
        through = self._covered(*self._flying).through
        await link.send(Page(parcel.records, parcel.devices, through, replay))

    async def _keep_listening(self, link: Link, health: Health) -> NoReturn:
        while True:
            answer = await link.answer()
            if not self._flying:
                raise LinkError(f"{self._upstream.address} acknowledged what was not sent")
            parcel, now = self._flying.popleft(), trio.current_time()
            timeout = self._traits.answer_timeout if self._flying else math.inf
            self._silence.deadline = now + timeout
            self.failing_since, self._has_worked_lately = None, True
            if parcel.is_test:
                self.account.settle_test(parcel, answer, self._clock.stamp().at)
                self._nudged.cancel()
                continue
            if answer.rejection is None:
                self._pace.answered(parcel.allowed, now - parcel.sent_at, was_full=parcel.is_full)
                health.worked()
            else:
                self._pace.rejected(parcel.weight)
            if answer.rejection is not None and len(parcel.records) > 1:
                self._returned += parcel.halves(self.account.outbox.place)
            else:
                self._settle(parcel, answer)
            if lane_of(parcel.records[-1]) != URGENT and not self._hold.is_on:
                self._pulser.note_drained(only_urgent=True)
            self._nudged.cancel()

    def _settle(self, parcel: Parcel, answer: Answer) -> None:
        place, now, records = self.account.outbox.place, self._clock.stamp().at, parcel.records
        refused = answer.refused if answer.rejection is None else {records[0].id: answer.rejection}
        left = Spans.of(place(each) for each in records if each.id in answer.left)
        verdicts: dict[int, Refusal | None] = {}
        if any(lane > ORDINARY for lane, _ in parcel.covers):
            verdicts = {each.id: None for each in records if each.id not in answer.left}
        if refused:
            verdicts |= {
                r.id: Refusal(place(r), refused[r.id], now) for r in records if r.id in refused
            }
            reason = next(iter(refused.values()))
            log.warning(
                "upstreams.%s: set aside %d, refused as: %s", self.name, len(refused), reason
            )
        progress = self.account.progress.covering([(n, spans - left) for n, spans in parcel.covers])
        delivered_at = now if len(refused) < len(records) else progress.delivered_at
        progress = replace(progress, pages=progress.pages + 1, delivered_at=delivered_at)
        self.account.advance(progress.hearing_of(records), len(records), verdicts)

    def _take_back(self) -> None:
        """Of pages that a failure left unanswered."""
        waited = trio.current_time() - self._flying[0].sent_at if self._flying else 0
        self._pace.unanswered(waited)
        for parcel in reversed(self._flying) if self._traits.keeps_pages else ():
            if parcel.is_test:
                continue
            whole = parcel.part(0, sys.maxsize)
            whole.time_outs = parcel.time_outs + (waited > _SLOW)
            is_large = parcel.weight > _SMALL_PAGE and len(parcel.records) > 1
            is_hopeless = is_large and whole.time_outs >= _TIME_OUTS_TO_HALVE
            self._returned += parcel.halves(self.account.outbox.place) if is_hopeless else [whole]
        self._flying.clear()


def _insist_on_sound(records: list[Record]) -> None:
    """A bit that has flipped on the card would have a receiver refuse its page for ever."""
    from waystation.wire.batches import would_be_taken  # which other upstreams do without

    for record in records:
        if not would_be_taken(record):
            raise database.unreadable(f"record {record.id}")
