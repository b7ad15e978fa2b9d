"""The simulator's bluetoothd, driven from a synchronous test."""

import asyncio

import trio

from tests.support.processes import wait_until
from waystation.profile import BLE_SERVICE_DATA
from waystation.transports import asyncio_bridge
from waystation.transports.ble.fake_bluez import FakeBluez

BTHOME = BLE_SERVICE_DATA + 0xFCD2


def bthome(packet=None, temperature=None, door=None, button=None):
    objects = [(0x00, packet, 1), (0x02, temperature, 2), (0x1A, door, 1), (0x3A, button, 1)]
    present = [bytes([id]) + n.to_bytes(size, "little") for id, n, size in objects if n is not None]
    return b"\x40" + b"".join(present)


def run(job, *arguments):
    return trio.run(asyncio_bridge.run, job, *arguments)


class Air:
    def __init__(self, address):
        self.address = address
        self.bluez = None
        self._tasks = []

    def start(self, *adapter, kind=FakeBluez):
        self.bluez = kind(self.address)
        run(self.bluez.start, *adapter)
        return self.bluez

    def stop(self):
        async def stop():
            for task in self._tasks:
                task.cancel()
            await self.bluez.stop()

        if self.bluez:
            run(stop)
        self.bluez = None

    def wait_for_scan(self, after=0):
        wait_until(lambda: self.bluez.scans > after and self.bluez.scanner)

    def advertise(self, device, *packets):
        async def advertise():
            for packet in packets:
                await self.bluez.advertise(device, packet)
            await self.bluez.flush()

        run(advertise)

    def advertise_until(self, device, probe, packet=None):
        return wait_until(lambda: run(self.bluez.advertise, device, packet or {}) or probe())

    def serve(self, collar):
        async def serve():
            self._tasks.append(asyncio.create_task(collar.serve(self.bluez)))

        run(serve)
