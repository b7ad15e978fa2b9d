"""Connections to devices, for trio. Each call is one job on the bridge's loop."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Final

import trio
from bleak import BleakClient
from bleak.backends.characteristic import BleakGATTCharacteristic

from waystation.errors import LinkError
from waystation.transports import asyncio_bridge as bridge
from waystation.transports.ble import commands, uuids
from waystation.transports.ble.adverts import Advert
from waystation.transports.ble.bluez import attempt

MAX_WAITING_NOTIFICATIONS: Final = 32_768
_NOTIFICATIONS_AT_ONCE: Final = 512
_CONNECT_TIMEOUT: Final = 20.0


class Connection:
    def __init__(self, advert: Advert) -> None:
        self.released = trio.Event()
        self.mailbox = bridge.Mailbox[tuple[str, bytes]](MAX_WAITING_NOTIFICATIONS)
        self._client = BleakClient(
            advert.handle, lambda _: self.mailbox.close(), timeout=_CONNECT_TIMEOUT
        )

    async def read(self, uuid: str) -> bytes:
        async def job() -> bytes:
            async with attempt(f"read {uuid}"):
                return bytes(await self._client.read_gatt_char(self._characteristic(uuid)))

        return await bridge.run(job)

    async def subscribe(self, uuid: str) -> int:
        """Returns how many bytes a notification can hold, or fewer if BlueZ does not tell."""

        def notified(_: object, data: bytearray) -> None:
            # What follows a gap could be spliced into a frame that was never sent.
            if not self.mailbox.put((uuid, bytes(data))):
                self.mailbox.close()

        async def job() -> int:
            async with attempt(f"subscribe to {uuid}"):
                characteristic = self._characteristic(uuid)
                await self._client.start_notify(characteristic, notified)
                return characteristic.max_write_without_response_size

        return await bridge.run(job)

    async def write(self, command: bytes) -> None:
        """The gateway's only way to write to a device."""
        commands.check(command)

        async def job() -> None:
            async with attempt("send a command"):
                characteristic = self._characteristic(uuids.UART_WRITE)
                await self._client.write_gatt_char(characteristic, command, response=True)

        await bridge.run(job)

    async def notifications(self) -> list[tuple[str, bytes]]:
        """The next few, with their UUIDs. Raises `LinkError` after the connection's last."""
        if taken := await self.mailbox.take(_NOTIFICATIONS_AT_ONCE):
            return taken
        if self.mailbox.take_dropped():
            raise LinkError("notifications came faster than they could be stored")
        raise LinkError("the connection ended")

    async def connect_job(self) -> None:
        async with attempt("connect"):
            await self._client.connect()

    async def disconnect_job(self) -> None:
        with suppress(LinkError):
            async with attempt("disconnect"):
                await self._client.disconnect()

    def _characteristic(self, uuid: str) -> BleakGATTCharacteristic:
        matches = [c for c in self._client.services.characteristics.values() if c.uuid == uuid]
        if not matches:
            raise LinkError(f"it has no characteristic {uuid}")
        return min(matches, key=lambda characteristic: characteristic.handle)


class Radio:
    def __init__(self, restart_scan: Callable[[], None]) -> None:
        self._restart_scan = restart_scan
        self._connecting = asyncio.Lock()  # an adapter makes one attempt at a time
        self._open: set[Connection] = set()

    @asynccontextmanager
    async def connect(self, advert: Advert) -> AsyncIterator[Connection]:
        connection = Connection(advert)
        try:
            await bridge.run(self._connect_job, connection)
            self._open.add(connection)
            yield connection
        finally:
            self._open.discard(connection)
            connection.released.set()
            await self._disconnect(connection)

    async def wind_down(self) -> None:
        """End every connection, and let its user store what it has received."""
        for connection in list(self._open):
            connection.mailbox.close()
            await connection.released.wait()

    async def _connect_job(self, connection: Connection) -> None:
        async with self._connecting:
            try:
                await connection.connect_job()
            finally:
                self._restart_scan()  # an attempt suspends the scan, which may not resume

    async def _disconnect(self, connection: Connection) -> None:
        # Even when cancelled, as BlueZ would keep the connection and drain the device.
        with trio.move_on_after(bridge.CLEANUP_TIME, shield=True):
            await bridge.run(self._disconnect_job, connection)

    async def _disconnect_job(self, connection: Connection) -> None:
        await asyncio.shield(connection.disconnect_job())
