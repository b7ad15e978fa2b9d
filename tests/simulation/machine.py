"""A box with a disk and a clock, whose daemon is started again whenever it ends."""

from contextvars import ContextVar
from dataclasses import dataclass

import trio

from tests.support.power import FlakyDisk
from waystation.errors import LinkError, UserError, leaves

EPOCH = 1_790_000_000_000

current = ContextVar("machine")


def true_time():
    return EPOCH + round(trio.current_time() * 1000)


class InjectedError(Exception):
    pass


@dataclass(eq=False)
class Boot:
    id: str
    began: int
    clock_error: int = 0
    has_ntp: bool = False
    was_trusted: bool = False  # by the daemon's own word


class Machine:
    def __init__(self, name, world):
        self.name, self.disk = name, FlakyDisk(world.chance)
        self.boot = Boot(f"{name}-0", EPOCH - 10_000)
        self.is_running = False
        self.loses_power = True  # when its disk halts; otherwise the daemon is only killed
        self.power_cuts = self.kills = 0
        self.actors = []  # an event for each, which crashes it
        self.answer = None  # its control socket
        self.before_start = self.before_end = lambda: None
        self.ended = trio.Event()
        self._world, self._life = world, trio.CancelScope()
        self._is_retired = self._has_halted = False
        self.disk.on_halt = self._halt

    def now(self):
        return true_time() + self.boot.clock_error

    def stop(self, *, for_good=False):
        """As SIGTERM does."""
        self._is_retired = for_good
        self._life.cancel()

    async def run(self, daemon):
        current.set(self)
        chance = self._world.chance
        while not self._is_retired:
            self.is_running, self._life = True, trio.CancelScope()
            self.before_start()
            try:
                with self._life:
                    await daemon()
            except Exception as error:
                if not self._life.cancel_called:  # apsw raises what SQLite ignores as it closes
                    self.note_failure(error)
            self._end(is_noticed=True)
            await trio.sleep(chance.choice([0.1] * 8 + [2, 40]))
            self._recover()
            self.ended.set()
            self.ended = trio.Event()
        self.disk.unregister()

    def note_failure(self, error):
        for leaf in leaves(error) if self.is_running else ():
            if not isinstance(leaf, LinkError | UserError | InjectedError):
                self._world.note_crash(leaf)

    def _end(self, is_noticed):
        if self.is_running:
            self.is_running, self.answer = False, None
            self.before_end()
            self._world.network.lose(self, is_noticed=is_noticed)

    def _halt(self):
        """The daemon goes on to unwind, but reaches neither disk nor network."""
        self._has_halted = True
        self._end(is_noticed=not self.loses_power or self._world.chance.random() < 0.5)
        self._life.cancel()

    def _recover(self):
        has_halted, self._has_halted = self._has_halted, False
        if has_halted and self.loses_power:
            self.power_cuts += 1
            self.disk.restore_power()
            self.boot = Boot(f"{self.name}-{self.power_cuts}", true_time() - 10_000)
        elif has_halted:
            self.kills += 1
            self.disk.resume()
