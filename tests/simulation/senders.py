"""Devices behind a broker, and a radio that cannot wait."""

import itertools
import json
from collections import defaultdict

import trio

from tests.simulation.broker import Broker
from tests.simulation.ledger import as_message, four_kinds
from tests.simulation.machine import EPOCH, true_time
from waystation.times import DAY, SECOND
from waystation.transport import Arrival

# Each of these has its old log curated at that machine.
COLLARS = {"gateway": "collar-1", "receiver": "collar-2"}
LOG_START = EPOCH - 100 * DAY
_CLOCK_TOLERANCE = 3 * SECOND  # of a clock that a receiver has vouched for over a slow link
_LONGEST_QUEUE = 60


class Devices:
    def __init__(self, world):
        self.broker = Broker(world.chance, self._note_sending, self._note_acknowledgement)
        self.boots = defaultdict(set)  # by the id of an entry: those in which it may have come
        self.repeated = set()  # the ids of entries that their device sent twice
        self._world, self._chance = world, world.chance
        self._untimed = set()

    async def run(self):
        chance, later = self._chance, []
        for number in itertools.count():
            await trio.sleep(chance.expovariate(2))
            while len(self.broker.waiting) + len(self.broker.in_flight) > _LONGEST_QUEUE:
                await trio.sleep(2)
            for entry, body in self._readings(number):
                message = entry, *as_message(entry, body)
                message = *message[:2], message[2] + " " * chance.randint(0, self._world.bulk)
                if "ts" in body and chance.random() < 0.2:
                    later.append(message)  # it is overtaken
                    continue
                self.broker.publish(*message)
                if ("ts" in body or "id" in body) and chance.random() < 0.2:
                    later.append(message)  # it comes twice
                    self.repeated.add(id(entry))
            while later and chance.random() < 0.6:
                self.broker.publish(*later.pop(chance.randrange(len(later))))
            self.broker.beat("devices/beacon/heartbeat", json.dumps({"ts": true_time()}).encode())

    def _readings(self, number):
        ledger, now = self._world.ledger, true_time()
        readings = four_kinds(ledger, number, now, devices=3)
        for entry, body in readings:
            if "ts" not in body and id(entry) not in self._untimed:
                self._untimed.add(id(entry))
                entry.earliest = now - _CLOCK_TOLERANCE
        collar, time = self._chance.choice([*COLLARS.values()]), LOG_START + number * SECOND
        values = {"logged": number}
        return [*readings, (ledger.note(collar, values, time), {"ts": time, "values": values})]

    def _note_sending(self, entry):
        self.boots[id(entry)].add(self._world.gateway.boot)

    def _note_acknowledgement(self, entry):
        entry.acknowledged = min(entry.acknowledged + 1, entry.sent)
        if id(entry) in self._untimed:
            entry.latest = true_time() + _CLOCK_TOLERANCE


class Radio:
    """A source. What it hands over is owed once the intake has taken or dropped it."""

    cannot_wait = True
    default_profile = "json"

    def __init__(self, world):
        self.is_on = True
        self.dropped = 0
        self._world, self._numbers = world, itertools.count()

    async def run(self, inlet, health):
        world = self._world
        async with trio.open_nursery() as nursery:
            while self.is_on:
                await trio.sleep(world.chance.expovariate(2 if world.bulk else 0.5))
                values, now = {"heard": next(self._numbers)}, true_time()
                values |= {f"pad{n}": "x" * 1000 for n in range(world.bulk // 1000)}
                entry = world.radio_ledger.note("tag", values, now)
                payload = json.dumps({"ts": now, "values": values}).encode()
                receipt = await inlet.submit([Arrival("ble", "name:tag", payload)])
                nursery.start_soon(self._follow, receipt, entry)
        await trio.sleep_forever()

    async def _follow(self, receipt, entry):
        tally = await receipt.committed()
        if self._world.gateway.is_running:
            entry.acknowledged = tally.new + tally.known
            self.dropped += not entry.acknowledged
