"""Everything that goes wrong, and an operator who curates and upgrades in the midst of it."""

import math
from collections import Counter, defaultdict
from contextlib import suppress

import trio

from tests.simulation import broker
from tests.simulation.machine import EPOCH, current
from tests.simulation.senders import COLLARS, LOG_START
from waystation import control
from waystation.errors import LinkError
from waystation.store import schema
from waystation.timekeeping.correcting import Curation
from waystation.times import DAY, HOUR, MINUTE

RECEIVER_PORT = 8750
_CLOCK_ERRORS = (-EPOCH + DAY, -400 * DAY, -HOUR, -MINUTE, 20_000, 2 * HOUR, 3000 * DAY)
_MOST_UPGRADES = 3


class Faults:
    def __init__(self, world, patch):
        self.counts = Counter()
        self.curations = defaultdict(set)  # by machine: the numbers that it answered with
        self._world, self._chance, self._patch = world, world.chance, patch
        self._machines = world.gateway, world.receiver
        self._boot = None
        self._is_over = False
        world.gateway.before_start = self._before_gateway_starts
        world.receiver.before_start = lambda: self._before_start(world.receiver)

    async def run(self, cuts):
        """Until the gateway has lost power so often. Each seed has its own mix."""
        world, chance = self._world, self._chance
        kinds = [
            self.reset_link,
            self.half_open_link,
            self.outage,
            self.lost_acknowledgements,
            self.actor_crash,
            self.clock_step,
            self.failing_syncs,
            self.full_disk,
            self.curation,
        ]
        weights = [chance.choice([0.2, 1, 3]) for _ in kinds]
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_ending, world.gateway, chance.choice([0.5, 2]))
            nursery.start_soon(self._keep_ending, world.receiver, chance.choice([5, 30]))
            while world.gateway.power_cuts < cuts:
                await trio.sleep(chance.expovariate(0.5))
                if world.gateway.is_running:
                    (fault,) = chance.choices(kinds, weights)
                    self.counts[fault.__name__] += 1
                    nursery.start_soon(fault)
            nursery.cancel_scope.cancel()
        self._is_over = True
        for machine in self._machines:
            if machine.is_running:
                machine.disk.steps_left = math.inf

    async def _keep_ending(self, machine, mean_life):
        chance = self._chance
        while True:
            ended = machine.ended
            with trio.move_on_after(
                chance.expovariate(1 / mean_life) * chance.choice([1] * 39 + [30])
            ):
                await ended.wait()
            if machine.is_running and not ended.is_set():
                if chance.random() < 0.1:
                    machine.stop()
                    if chance.random() < 0.5:
                        await ended.wait()
                        continue
                self._doom(machine, 60)
                with trio.move_on_after(chance.choice([0, 2, 2, 2])):
                    await ended.wait()
                if machine.is_running and not ended.is_set():
                    machine.disk.halt()
            await ended.wait()

    def _doom(self, machine, steps):
        machine.loses_power = self._chance.random() < 0.85
        machine.disk.steps_left = min(machine.disk.steps_left, self._chance.randrange(steps))

    def _before_gateway_starts(self):
        if (boot := self._world.gateway.boot) is not self._boot:
            self._boot, boot.has_ntp = boot, self._chance.random() < 0.4
            if not boot.has_ntp and self._chance.random() < 0.5:
                boot.clock_error = self._chance.choice(_CLOCK_ERRORS)
        self._before_start(self._world.gateway)

    def _before_start(self, machine):
        name, chance = machine.name.upper(), self._chance
        form, is_upgraded = getattr(schema, name), chance.random() < 0.05
        if self._is_over:
            machine.disk.steps_left = math.inf
            return
        if is_upgraded := is_upgraded and len(form.migrations) <= _MOST_UPGRADES:
            self.counts["migration"] += 1
            migrations = *form.migrations, _migration(len(form.migrations))
            self._patch.setattr(schema, name, form._replace(migrations=migrations))
        if chance.random() < (0.7 if is_upgraded or not machine.power_cuts else 0.1):
            self._doom(machine, chance.choice([20, 300]))

    async def _last(self):
        await trio.sleep(self._chance.choice([1, 5, 40]) * self._chance.random())

    async def reset_link(self):
        self._world.network.upset_a_link(is_noticed=True)

    async def half_open_link(self):
        self._world.network.upset_a_link(is_noticed=False)

    async def outage(self, port=RECEIVER_PORT):
        self._world.network.blocked.add(port)
        try:
            await self._last()
        finally:
            self._world.network.blocked.discard(port)

    async def lost_acknowledgements(self):
        """And it may be long before the broker can send those messages again."""
        if subscriber := self._world.devices.broker.subscriber:
            subscriber.peer.fall_silent(self._chance)
            await self.outage(broker.PORT)

    async def actor_crash(self):
        if actors := [each for machine in self._machines for each in machine.actors]:
            self._chance.choice(actors).set()

    async def clock_step(self):
        boot = self._world.gateway.boot
        boot.has_ntp = self._chance.random() < 0.4
        boot.clock_error = 0 if boot.has_ntp else self._chance.choice(_CLOCK_ERRORS)

    async def failing_syncs(self):
        disk = self._chance.choice(self._machines).disk
        disk.sync_failure_rate = self._chance.choice([0.1, 0.5, 1])
        try:
            await trio.sleep(self._chance.expovariate(0.5))
        finally:
            disk.sync_failure_rate = 0

    async def full_disk(self):
        disk = self._chance.choice([*self._machines, self._world.gateway]).disk
        disk.taken_by_others += max(disk.free - self._chance.choice([0, 0, 10**5, 3 * 10**6]), 0)
        try:
            await self._last()
        finally:
            disk.taken_by_others = 0

    async def curation(self):
        machine = self._chance.choice(self._machines)
        current.set(machine)
        if not (answer := machine.answer) or not (store := self._world.store_of(machine)):
            return
        sql = "SELECT id FROM devices WHERE name = ?"
        if device := store.connection.execute(sql, (COLLARS[machine.name],)).get:
            span, known = (LOG_START, LOG_START + 50 * DAY), self.curations[machine.name]
            request = control.Curate(Curation(device, *span, HOUR, "why", "me", machine.now()))
            if known and self._chance.random() < 0.3:
                request = control.Undo(max(known), machine.now())
            with suppress(LinkError), trio.move_on_after(0.05):
                number = await answer(request)
                if machine.is_running:
                    known.add(number)
                    if self._chance.random() < 0.5:
                        self._doom(machine, 100)


def _migration(number):
    """It fails if it is run twice, and spoils every time if it is left half done."""
    return f"""
        CREATE TABLE upgrade_{number} AS SELECT id, time_offset FROM records;
        UPDATE records SET time_offset = time_offset + {DAY};
        UPDATE records SET time_offset = time_offset - {DAY};
        DELETE FROM upgrade_{number};
    """
