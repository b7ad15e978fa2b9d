"""Real forwarders over a real store in the test's own event loop, on trio's clock."""

import math
import tomllib
from collections import deque
from contextlib import asynccontextmanager

import trio

from tests.support.inline import message
from waystation import clock, metering
from waystation.config.table import Table
from waystation.crew import UPSTREAM_RETRY
from waystation.errors import LinkError
from waystation.intake.batches import Batch
from waystation.supervisor import Health, supervise
from waystation.timekeeping.keeper import Keeper
from waystation.upstreams.forwarder import Forwarder
from waystation.upstreams.interface import Answer, Link, Pulse, Sender, Traits
from waystation.upstreams.rules import read_rules


class InlineWorker:
    """Virtual time would jump ahead while a real thread worked."""

    def __init__(self):
        self.jobs = 0

    async def run(self, job, *arguments):
        await trio.lowlevel.checkpoint()
        self.jobs += 1
        return job(*arguments)


class Rig:
    def __init__(self, gateway, monkeypatch, start, trusted=True):
        offset = start - round(trio.current_time() * 1000)

        def read_clocks():
            uptime = round(trio.current_time() * 1000)
            return offset + uptime, uptime

        monkeypatch.setattr(clock, "_read_clocks", read_clocks)
        monkeypatch.setattr(clock, "kernel_is_synchronised", lambda: False)
        self.gateway = gateway
        self.clock = clock.Clock(trusted)
        self.next_commit = trio.Event()
        self.health = {}

    @property
    def now(self):
        return self.clock.stamp().at

    def publish(self, *bodies, device="probe"):
        self.take(*(message(body, device) for body in bodies))

    def take(self, *arrivals):
        self.gateway.pipeline.commit([Batch("sensors", self.clock.stamp(), list(arrivals))])
        self.announce()

    def announce(self):
        self.next_commit.set()
        self.next_commit = trio.Event()

    def forwarder(self, upstream, rules="", name="hq"):
        if isinstance(rules, str):
            rules = read_rules(
                Table(tomllib.loads(rules)), upstream.traits, {"hq": Table({})}, ["north"]
            )
        store, keeper = self.gateway.store, Keeper(self.clock, trio.lowlevel.checkpoint)
        sender = Sender("ridge-1", "north", store.id, name, keeper, None)
        return Forwarder(upstream, rules, sender, store, InlineWorker(), self, self._pulse)

    @asynccontextmanager
    async def running(self, *forwarders):
        """Leaving it is a crash: nothing is saved."""
        async with trio.open_nursery() as nursery:
            for each in forwarders:
                self.health[each.name] = Health(each.name)
                nursery.start_soon(supervise, each.run, self.health[each.name], UPSTREAM_RETRY)
                nursery.start_soon(supervise, each.account.keep_saving, Health("saving"), 60)
            yield
            nursery.cancel_scope.cancel()
        assert all(health.status.state != "crashed" for health in self.health.values())

    async def _pulse(self, account):
        return Pulse(self.now, "system", *account.outbox.backlog(account.progress), 0, 0)


def pending(forwarder):
    return forwarder.account.outbox.count_pending(forwarder.progress)


class Wire:
    """An upstream that is only a queue, with a rate, a delay, and a server that may refuse."""

    address = "the wire"

    def __init__(self, records_per_second=1e6, round_trip=0.1, **traits):
        self.traits = Traits(**{"revises": True, "compresses": True} | traits)
        self.rate, self.round_trip = records_per_second, round_trip
        self.is_up, self.cut_every = True, math.inf
        self.judge = lambda page: Answer()
        self.attempts, self.pages, self.pulses = [], [], []
        self.arrived = []  # each a time and a record
        self.bytes = 0

    def values(self, name="n"):
        return [record.values[name] for _, record in self.arrived if name in record.values]

    def charge(self, count):
        self.bytes += count
        if meter := metering.current.get():
            meter._ended += count

    @asynccontextmanager
    async def connect(self, sender):
        self.attempts.append(trio.current_time())
        self.charge(1000 if self.is_up else 200)
        if not self.is_up:
            raise LinkError("it is down")
        await trio.sleep((3 if self.traits.window > 2 else 2) * self.round_trip)  # as HTTPS takes
        left = self.cut_every - trio.current_time() % self.cut_every
        with trio.move_on_after(left) as cut:
            yield _WireLink(self)
        if cut.cancelled_caught:
            raise LinkError("it was cut")


class _WireLink(Link):
    def __init__(self, wire):
        self._wire, self._free_at = wire, 0
        self._unanswered, self._sent = deque(), trio.Event()

    async def send(self, page):
        wire = self._wire
        wire.pages.append(page)
        wire.charge(300 + 35 * len(page.records))
        self._free_at = max(self._free_at, trio.current_time()) + len(page.records) / wire.rate
        self._unanswered.append((self._free_at + wire.round_trip, page))
        self._sent.set()

    async def answer(self):
        while not self._unanswered:
            self._sent = trio.Event()
            await self._sent.wait()
        await trio.sleep_until(self._unanswered[0][0])
        if not self._wire.is_up:
            await trio.sleep_forever()
        page = self._unanswered.popleft()[1]
        answer = self._wire.judge(page)
        lost = {*answer.refused, *answer.left}
        taken = [] if answer.rejection else [each for each in page.records if each.id not in lost]
        self._wire.arrived += [(trio.current_time(), record) for record in taken]
        return answer

    async def send_pulse(self, pulse):
        self._wire.charge(200)
        self._wire.pulses.append(pulse)
