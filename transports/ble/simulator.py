"""Plays a collar, a UART device or an advertising sensor to a gateway on a private bus."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Final

import trio

from waystation.errors import LinkError, UserError
from waystation.model import Path
from waystation.profile import Frame
from waystation.simulation import Send
from waystation.times import SECOND
from waystation.transport import DeviceInfo
from waystation.transports import asyncio_bridge as bridge
from waystation.transports.ble import uuids
from waystation.transports.ble.fake_bluez import (
    ADAPTER_ADDRESS,
    FakeBluez,
    Peripheral,
    private_address,
)
from waystation.transports.ble.fake_collar import FakeCollar
from waystation.transports.ble.reassembly import split_records
from waystation.transports.ble.settings import Collar, Gatt, Peer
from waystation.transports.ble.sieve import CHANGES_AT_ONCE
from waystation.transports.ble.source import BleSource

log = logging.getLogger(__name__)

_ADDRESS: Final = "C0:00:00:00:00:02"  # for a device that is known by its name
_ADVERTISING_INTERVAL: Final = 0.05
_PATIENCE: Final = 30.0
_SHORT_PAUSE: Final = 10 * SECOND
_OLD_RECORDS_KEPT: Final = 100  # as if its ring were small, or a long run would never end


class _Sensor:
    """Advertises each frame. Its coroutines, other than `play`, run on the bridge's loop."""

    path: Path = "ble"

    def __init__(self, peer: Peer, adapter: str | None, device: Peripheral) -> None:
        self._peer = peer
        self._adapter = adapter or "hci0"
        self._device = device
        self._bluez = FakeBluez(private_address())
        self._sent = 0

    @asynccontextmanager
    async def play(self) -> AsyncIterator[Send]:
        is_name = self._adapter.startswith("hci")
        adapter = (self._adapter, ADAPTER_ADDRESS) if is_name else ("hci0", self._adapter)
        await bridge.run(self._bluez.start, *adapter)
        try:
            await bridge.run(self._wait_for_scan)
            yield lambda frames: bridge.run(self._send, frames)
            await bridge.run(self._finish)
        finally:
            with trio.CancelScope(shield=True):
                await bridge.run(self._bluez.stop)

    async def _send(self, frames: list[Frame]) -> None:
        if self._peer.rates.change_interval and 0 <= CHANGES_AT_ONCE - self._sent < len(frames):
            text = 'The gateway thins out frequent changes, unless change_interval = "0s".'
            log.warning(text)
        self._sent += len(frames)
        for frame in frames:
            if frame.port is None:
                raise UserError("This device's frames are no advertisements. Set ble_uart = true.")
            if self._bluez.scanner is None:
                await self._wait_for_scan()
            await self._bluez.advertise(self._device, {frame.port: frame.payload})
        await self._bluez.flush()

    async def _finish(self) -> None:
        await self._bluez.hang_up(self._device)

    async def _wait_for_scan(self) -> None:
        fault = "no gateway scans on this bus; start it with the same DBUS_SYSTEM_BUS_ADDRESS"
        await self._advertise_until(lambda: self._bluez.scanner is not None, fault)

    async def _advertise_until(self, is_done: Callable[[], bool], fault: str) -> None:
        waited = 0.0
        while not is_done():
            if waited > _PATIENCE:
                raise LinkError(fault)
            await self._bluez.advertise(self._device, {})
            await asyncio.sleep(_ADVERTISING_INTERVAL)
            waited += _ADVERTISING_INTERVAL


class _UartDevice(_Sensor):
    def __init__(self, peer: Peer, adapter: str | None, device: Peripheral, gatt: Gatt) -> None:
        super().__init__(peer, adapter, device)
        device.values = dict.fromkeys((*gatt.read, *gatt.notify), b"")
        self._framer = gatt.framing() if gatt.framing else None

    async def _send(self, frames: list[Frame]) -> None:
        device, data = self._device, [frame.payload for frame in frames]
        fault = "the gateway does not subscribe to this device"
        await self._advertise_until(lambda: uuids.UART_NOTIFY in device.subscribed, fault)
        try:
            data = [b"".join(map(self._framer.encode, data))] if self._framer else data
        except ValueError as error:
            raise LinkError(str(error)) from None
        for each in data:
            await self._bluez.notify(device, uuids.UART_NOTIFY, each)
        await self._bluez.flush()


class _Collar(_Sensor):
    """If the gateway pauses for long, the collar stays out of range until its log is whole."""

    def __init__(self, peer: Peer, adapter: str | None, device: FakeCollar, pause: int) -> None:
        super().__init__(peer, adapter, device)
        self._collar = device
        self._syncs_once = pause > _SHORT_PAUSE

    async def _send(self, frames: list[Frame]) -> None:
        if not self._syncs_once:
            del self._collar.log[:-_OLD_RECORDS_KEPT]
        self._collar.log += [each for frame in frames for each in split_records(frame.payload)[0]]
        if not self._syncs_once:
            await self._sync()

    async def _finish(self) -> None:
        if self._syncs_once:
            await self._sync()
        await super()._finish()

    async def _sync(self) -> None:
        collar, bluez = self._collar, self._bluez
        fault = (
            'the gateway does not download the log; to end its pause, set download_interval = "0s"'
        )
        collar.synced.clear()
        serving = asyncio.create_task(collar.serve(bluez))
        try:
            while not collar.synced.is_set():
                await self._advertise_until(
                    lambda: collar.synced.is_set() or bluez.is_connected(collar), fault
                )
                await self._wait_for_hang_up()
        finally:
            serving.cancel()

    async def _wait_for_hang_up(self) -> None:
        while self._bluez.is_connected(self._collar) and not self._collar.synced.is_set():
            await asyncio.sleep(_ADVERTISING_INTERVAL)
            await self._bluez.flush()  # fails if the gateway has gone


def build(source: BleSource, device: DeviceInfo) -> _Sensor:
    peer = source.peers.get(device.name)
    if peer is None:
        raise UserError(f"Give [devices.{device.name}] a ble_address or a ble_name.")
    address, visit = peer.address or _ADDRESS, peer.visit
    if isinstance(visit, Collar):
        collar = FakeCollar(address, peer.ble_name, visit.pin)
        return _Collar(peer, source.adapter, collar, visit.interval)
    if visit is None:
        return _Sensor(peer, source.adapter, Peripheral(address, peer.ble_name))
    if uuids.UART_NOTIFY not in visit.notify:
        raise UserError("A device with ble_read or ble_notify cannot be simulated.")
    return _UartDevice(peer, source.adapter, Peripheral(address, peer.ble_name), visit)
