"""A simulated Iridium modem, within a test's event loop or on a pseudo-terminal."""

import os
import select
import threading
from contextlib import asynccontextmanager

import trio

from tests.support.inline import NOW
from tests.support.serial_device import SerialDevice
from waystation.clock import ClockSpan, Stamp
from waystation.intake.batches import Batch
from waystation.transports.satellite.simulated_modem import SimulatedModem


class WiredModem:
    """Both the line to a simulated modem and the inlet of a gateway."""

    def __init__(self, gateway):
        self.gateway, self.modem = gateway, SimulatedModem()
        self.tamper = lambda command: self.modem.feed(command)
        self.disk_works = True
        self.clock_offset = 0
        self._say, self._heard = trio.open_memory_channel(100)

    def now(self):
        return NOW + self.clock_offset + int(trio.current_time() * 1000)

    @asynccontextmanager
    async def open_line(self, port):
        yield self

    async def send(self, data):
        self._say.send_nowait(self.tamper(data))
        await trio.lowlevel.checkpoint()

    async def receive(self, seconds):
        with trio.move_on_after(max(seconds, 0)):
            return await self._heard.receive()
        return b""

    async def submit(self, arrivals, *, hurry=True, remember=None):
        if arrivals and not self.disk_works:
            await trio.sleep_forever()
        stamp = Stamp(self.now(), ClockSpan("boot", 0, "ntp"))
        self.gateway.pipeline.commit([Batch("modem", stamp, arrivals, remember=remember or {})])
        return self

    async def committed(self):
        await trio.lowlevel.checkpoint()

    async def remember(self, key, value):
        await self.submit([], remember={key: value})

    def tell_time(self, at, voucher, within):
        self.told = at, voucher

    async def recall(self, key):
        return self.gateway.pipeline.recall("modem", key)


class PluggedModem(SerialDevice):
    """`deliver` gets what each session sent, before the modem reports on it."""

    def __init__(self, port, deliver):
        super().__init__(port)
        self.modem, self.sent, self._deliver = SimulatedModem(), [], deliver
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._serve)

    def _serve(self):
        while not self._stopping.is_set():
            if select.select([self.descriptor], [], [], 0.05)[0]:
                said = self.modem.feed(os.read(self.descriptor, 4096))
                while self.modem.delivered:
                    self.sent.append(self.modem.delivered.popleft())
                    self._deliver(self.sent[-1])
                self.write(said)

    def __enter__(self):
        self.plug_in()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        self.unplug()
