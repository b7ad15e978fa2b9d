"""TCP in memory: streams with a delay, which can be reset or fall silent."""

import math
from collections import deque
from types import SimpleNamespace

import trio

_DELAYS = (0.001, 0.02, 0.2)


class End(trio.abc.Stream):
    socket = SimpleNamespace(getpeername=lambda: ("127.0.0.1", 0))

    def __init__(self, machine, delay):
        self.machine, self.peer = machine, None
        self.is_closed = self.is_mute = False
        self._delay = delay
        self._coming = deque()  # each a time and bytes, which are empty for the end
        self._changed = trio.lowlevel.ParkingLot()

    def write(self, data):
        if not self.is_mute:
            self.peer.expect(bytes(data))

    def expect(self, data):
        self._coming.append((trio.current_time() + self._delay, data))
        self._changed.unpark_all()

    def fall_silent(self, chance):
        """What is on its way may be cut short anywhere."""
        self.is_mute, coming = True, self.peer._coming
        for _ in range(chance.randint(0, len(coming))):
            due, data = coming.pop()
            if len(data) > 1 and chance.random() < 0.3:
                coming.append((due, data[: chance.randrange(1, len(data))]))

    async def send_all(self, data):
        await trio.lowlevel.checkpoint()
        if self.is_closed:
            raise trio.ClosedResourceError
        if data:
            self.write(data)

    async def receive_some(self, max_bytes=None):
        await trio.lowlevel.checkpoint_if_cancelled()
        while not self.is_closed:
            if not self._coming:
                await self._changed.park()
            elif self._coming[0][0] > trio.current_time():
                await trio.sleep_until(self._coming[0][0])
            else:
                return self._take(max_bytes or math.inf)
        raise trio.ClosedResourceError

    def _take(self, most):
        taken, coming = b"", self._coming
        while coming and coming[0][1] and coming[0][0] <= trio.current_time() and len(taken) < most:
            due, data = coming.popleft()
            if len(data) > (room := most - len(taken)):
                coming.appendleft((due, data[room:]))
                data = data[:room]
            taken += data
        return taken

    async def wait_send_all_might_not_block(self):
        await trio.lowlevel.checkpoint()

    async def aclose(self):
        if not self.is_closed:
            self.write(b"")
        self.is_closed = True
        self._changed.unpark_all()
        await trio.lowlevel.checkpoint()


class Listener(trio.abc.Listener):
    def __init__(self, machine):
        self.machine, self.is_open = machine, True
        self.offer, self._offered = trio.open_memory_channel(math.inf)

    async def accept(self):
        return await self._offered.receive()

    async def aclose(self):
        self.is_open = False
        await trio.lowlevel.checkpoint()


class Network:
    def __init__(self, chance):
        self.blocked = set()  # ports
        self._chance = chance
        self._listeners = {}
        self._ends = []

    def listen(self, machine, port):
        self._listeners[port] = listener = Listener(machine)
        return listener

    async def connect(self, machine, port):
        await trio.sleep(delay := self._chance.choice(_DELAYS))
        listener = self._listeners.get(port)
        if not (machine.is_running and listener and listener.is_open) or port in self.blocked:
            raise ConnectionRefusedError("nothing listens")
        near, far = End(machine, delay), End(listener.machine, delay)
        near.peer, far.peer = far, near
        self._ends = [*(end for end in self._ends if not end.is_closed), near, far]
        listener.offer.send_nowait(far)
        return near

    def upset_a_link(self, *, is_noticed):
        if ends := [end for end in self._ends if not (end.is_closed or end.peer.is_closed)]:
            end = self._chance.choice(ends)
            self._sever(end, is_noticed)
            if is_noticed or self._chance.random() < 0.5:
                self._sever(end.peer, is_noticed)

    def lose(self, machine, *, is_noticed):
        for listener in self._listeners.values():
            listener.is_open &= listener.machine is not machine
        for end in self._ends:
            if end.machine is machine and not end.is_closed:
                self._sever(end, is_noticed)

    def _sever(self, end, is_noticed):
        end.fall_silent(self._chance)
        if is_noticed:
            end.peer.expect(b"")
