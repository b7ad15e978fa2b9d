"""One run: a real gateway and a real receiver in one event loop, on virtual time."""

import hashlib
import random
import traceback
from collections import Counter
from dataclasses import dataclass

import trio
import trio.testing

from tests.simulation import audit, broker, machine
from tests.simulation.faults import RECEIVER_PORT, Faults
from tests.simulation.ledger import Ledger
from tests.simulation.machine import Machine
from tests.simulation.network import Network
from tests.simulation.sandbox import sandbox
from tests.simulation.senders import Devices, Radio
from tests.support.processes import TOKEN
from waystation.config import gateway, receiver
from waystation.config.files import ConfigFile
from waystation.receiver import server
from waystation.running import Runner
from waystation.store import database, schema

_PATIENCE = 3600  # seconds, for all to arrive once the faults have stopped
_GATEWAY = f"""
[gateway]
id = "ridge-1"
data_dir = "data"
[sources.sensors]
type = "mqtt"
url = "mqtt://127.0.0.1:{broker.PORT}"
protocol = "3.1.1"
[sources.radio]
type = "radio"
[devices.beacon]
heartbeat = "5s"
[upstreams.hq]
type = "waystation"
url = "ws://127.0.0.1:{RECEIVER_PORT}"
token_file = "hq.token"
[retention]
follow_lateness = false
"""
_RECEIVER = f"""
[receiver]
listen = "127.0.0.1:{RECEIVER_PORT}"
database = "received.db"
[gateways.ridge-1]
token_file = "hq.token"
"""


@dataclass
class Outcome:
    faults: list
    counts: Counter
    fingerprint: str  # of all that was logged and when, and of the receiver's records


def simulate(folder, seed, cuts, tell=None):
    """`tell` is given each line of both daemons' logs."""
    world = World(folder, seed, tell)
    with sandbox(world) as patch:
        return trio.run(world.run, Faults(world, patch), cuts, clock=world.clock)


class World:
    def __init__(self, folder, seed, tell):
        self.seed, self.chance = seed, (chance := random.Random(seed))
        self.clock = trio.testing.MockClock(autojump_threshold=0)
        self.network = Network(chance)
        self.gateway, self.receiver = Machine("gateway", self), Machine("receiver", self)
        self.ledger, self.radio_ledger = Ledger(), Ledger()
        self.devices, self.radio = Devices(self), Radio(self)
        # Large frames on a small disk, so that it is the store itself that fills it.
        self.bulk = chance.choice([0] * 7 + [12_000])
        self.gateway.disk.capacity = 7 * 2**20 if self.bulk else 2**30
        self.receiver.disk.capacity = 2**30
        raw = chance.choice(["5s", "1m", "90d", "90d"])
        self.keeps_all = raw == "90d" and not self.bulk
        self.unsaved_losses = 0  # that were only counted in memory when the gateway died
        self.folder, self._tell = folder, tell
        self._crashes, self._history = [], hashlib.sha256()
        self._runner = self._receiving = None
        self.gateway.before_end = self._note_unsaved_losses
        derive = chance.choice(["", "", '[derive]\nrollups = ["1m"]\n'])
        (folder / "hq.token").write_text(TOKEN)
        (folder / "gateway.toml").write_text(f'{_GATEWAY}raw = "{raw}"\n{derive}')
        (folder / "receiver.toml").write_text(_RECEIVER + derive)

    async def run(self, faults, cuts):
        machine.current.set(self.receiver)
        self.gateway_config = gateway.load(ConfigFile(self.folder / "gateway.toml"), links=True)
        self.receiver_config = receiver.load(ConfigFile(self.folder / "receiver.toml"), links=True)
        async with trio.open_nursery() as outside:
            outside.start_soon(self.devices.broker.serve, self.network.listen(None, broker.PORT))
            async with trio.open_nursery() as machines:
                machines.start_soon(self.gateway.run, self._run_gateway)
                machines.start_soon(self.receiver.run, self._run_receiver)
                async with trio.open_nursery() as sending:
                    sending.start_soon(self.devices.run)
                    await faults.run(cuts)
                    sending.cancel_scope.cancel()
                self.radio.is_on = False
                found = [] if await self._settle() else ["it is wedged"]
                self.gateway.stop(for_good=True)
                self.receiver.stop(for_good=True)
            outside.cancel_scope.cancel()
        counts = faults.counts + self._counts()
        found += self._crashes[:1] + audit.check(self, faults.curations, counts, self._history)
        return Outcome(found, counts, self._history.hexdigest())

    def store_of(self, box):
        if box is self.gateway:
            return (daemon := self._gateway) and daemon._store
        return self._receiving and self._receiving.receiver and self._receiving.receiver._store

    def note_crash(self, error):
        self._crashes.append(f"a crash: {''.join(traceback.format_exception(error, chain=False))}")

    def note_log(self, record):
        if not (box := machine.current.get()).is_running:
            return
        text = record.getMessage().replace(str(self.folder), "")
        line = f"{trio.current_time():9.3f} {box.boot.id}: {text}"
        self._history.update(line.encode())
        box.boot.was_trusted |= text.startswith("clock: trusted")
        if record.exc_info:
            box.note_failure(record.exc_info[1])
        if self._tell:
            self._tell(line)

    @property
    def _gateway(self):
        return getattr(self._runner, "_gateway", None)

    async def _run_gateway(self):
        self._runner = Runner(self.gateway_config, self.gateway.disk.name)
        with database.locked(self.gateway_config.store_path):
            await self._runner.serve(trio.TASK_STATUS_IGNORED)

    async def _run_receiver(self):
        config, self._receiving = self.receiver_config, None
        with database.writer(config.store_path, schema.RECEIVER, self.receiver.disk.name) as link:
            await server._serve(config, link, self)

    def started(self, daemon):
        self._receiving = daemon

    def _note_unsaved_losses(self):
        if self._gateway:
            self.unsaved_losses += self._gateway._intake.admission.unsaved_losses

    async def _settle(self):
        """Twice in a row, a heartbeat apart."""
        was_settled = False
        with trio.move_on_after(_PATIENCE):
            while not (was_settled and self._is_settled()):
                was_settled = self._is_settled()
                await trio.sleep(65 if was_settled else 5)
            return True
        return False

    def _is_settled(self):
        boxes, broker = (self.gateway, self.receiver), self.devices.broker
        if broker.waiting or broker.in_flight or not all(box.answer for box in boxes):
            return False
        forwarder = self._gateway._forwarders["hq"]
        return not (
            forwarder.account.outbox.count_pending(forwarder.account.progress)
            or any(self.store_of(box).corrections.remaining() for box in boxes)
        )

    def _counts(self):
        counts = Counter(acknowledged=self.ledger.acknowledged, resent=self.devices.broker.resent)
        for box in (self.gateway, self.receiver):
            counts[f"{box.name}_power_cuts"] = box.power_cuts
            counts[f"{box.name}_kills"] = box.kills
            counts["failed_syncs"] += box.disk.failed_syncs
        return counts
