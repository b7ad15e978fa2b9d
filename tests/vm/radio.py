"""A Bluetooth controller for the machine's kernel to drive, and a collar in range of it."""

import asyncio
import threading

from bumble import hci
from bumble.controller import Controller
from bumble.device import Device
from bumble.gatt import Characteristic, CharacteristicValue, Service
from bumble.host import Host
from bumble.link import LocalLink
from bumble.transport.common import AsyncPipeSink, StreamPacketSink, StreamPacketSource

from waystation.transports.ble import uuids
from waystation.transports.ble.fake_collar import FakeCollar

_FLAGS = b"\x02\x01\x06"  # discoverable, and low energy only


class _Link(LocalLink):
    def send_acl_data(self, sender, destination, transport, data):
        """Bumble names the sender by its random address, but Linux connects from its public one."""
        if connection := sender.le_connections.get(destination):
            deliver = self.find_le_controller(destination).on_link_acl_data
            asyncio.get_running_loop().call_soon(deliver, connection.self_address, transport, data)


class _Controller(Controller):
    # With either of these, Linux waits for an enhanced event that Bumble does not send.
    le_features = Controller.le_features & ~(
        hci.LeFeatureMask.LE_EXTENDED_ADVERTISING | hci.LeFeatureMask.LL_PRIVACY
    )


class Radio:
    """To `FakeCollar`, it stands where the simulated BlueZ does."""

    def __init__(self, address, pin):
        self.collar = FakeCollar(address, None, pin)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def plug_in(self, path):
        asyncio.run_coroutine_threadsafe(self._plug_in(path), self._loop).result(30)

    def unplug(self):
        asyncio.run_coroutine_threadsafe(self._unplug(), self._loop).result(30)

    async def notify(self, collar, uuid, frame):
        await self._device.notify_subscribers(self._out, frame)

    async def hang_up(self, collar):
        for connection in list(self._device.connections.values()):
            await connection.disconnect()

    async def _plug_in(self, path):
        link, source = _Link(), StreamPacketSource()
        self._transport, _ = await self._loop.create_unix_connection(lambda: source, path)
        _Controller("box", source, StreamPacketSink(self._transport), link, "00:1B:DC:00:00:01")
        await self._start_collar(_Controller("collar", link=link))

    async def _unplug(self):
        await self._device.stop_advertising()
        self._serving.cancel()
        self._transport.close()

    async def _start_collar(self, controller):
        written, may = self.collar.written, Characteristic.Properties
        value = CharacteristicValue(write=lambda _, command: written.put_nowait(command))
        into = Characteristic(uuids.UART_WRITE, may.WRITE, Characteristic.WRITEABLE, value)
        self._out = Characteristic(uuids.UART_NOTIFY, may.NOTIFY, Characteristic.READABLE, b"")
        host = Host(controller, AsyncPipeSink(controller))
        self._device = device = Device(address=hci.Address(self.collar.address), host=host)
        device.add_service(Service(uuids.UART_SERVICE, [into, self._out]))
        device.on(
            "connection", lambda each: each.on("disconnection", lambda _: written.put_nowait(None))
        )
        await device.power_on()
        await device.start_advertising(advertising_data=_FLAGS, auto_restart=True)
        self._serving = asyncio.create_task(self.collar.serve(self))
