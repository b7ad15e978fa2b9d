"""What bleak leaves out: choosing and powering an adapter, and noticing that it has gone.

All of it runs on the bridge's loop.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Final, TypeAlias

from bleak.exc import BleakDBusError, BleakError
from dbus_fast import BusType, DBusFastError, Message, MessageType, Variant, unpack_variants
from dbus_fast.aio import MessageBus

from waystation.errors import LinkError, describe

BLUEZ: Final = "org.bluez"
ADAPTER: Final = "org.bluez.Adapter1"
DEVICE: Final = "org.bluez.Device1"
OBJECTS: Final = "org.freedesktop.DBus.ObjectManager"
PROPERTIES: Final = "org.freedesktop.DBus.Properties"
CALL_TIMEOUT: Final = 30.0
_DBUS: Final = "org.freedesktop.DBus"
_GONE: Final = "bluetoothd is not running"

Properties: TypeAlias = dict[str, Any]


@asynccontextmanager
async def attempt(what: str) -> AsyncIterator[None]:
    """Gives a block of D-Bus calls a deadline, and turns their failures into `LinkError`."""
    try:
        async with asyncio.timeout(CALL_TIMEOUT):
            yield
    except TimeoutError:
        raise LinkError(f"cannot {what}: no answer") from None
    except (BleakError, DBusFastError, OSError, EOFError) as error:
        raise LinkError(f"cannot {what}: {describe(error)}") from None


async def call(bus: MessageBus, message: Message) -> Any:
    reply = await bus.call(message)
    if reply.message_type is MessageType.ERROR:
        raise BleakDBusError(reply.error_name or "", reply.body)
    return reply.body[0] if reply.body else None


async def ask_bus(bus: MessageBus, method: str, *texts: str) -> Any:
    path, signature = "/org/freedesktop/DBus", "s" * len(texts)
    return await call(bus, Message(_DBUS, path, _DBUS, method, signature=signature, body=[*texts]))


async def until_disconnected(bus: MessageBus) -> None:
    with suppress(DBusFastError, OSError, EOFError):
        await bus.wait_for_disconnect()  # type: ignore[no-untyped-call]


class Adapter:
    def __init__(self, bus: MessageBus) -> None:
        self.name = ""
        self.lost: asyncio.Future[str] = asyncio.Future()  # with the reason
        self._bus = bus
        self._path = ""
        self._is_resetting = False

    async def devices(self) -> dict[str, Properties]:
        """Those that BlueZ knows on this adapter, by path."""
        async with attempt("list Bluetooth devices"):
            found = await self._objects(DEVICE)
        return {path: each for path, each in found.items() if each["Adapter"] == self._path}

    async def reset(self) -> None:
        """Switch it off and on, unless that would cut anyone's connection."""
        if any(device.get("Connected") for device in (await self.devices()).values()):
            return
        self._is_resetting = True
        try:
            await self._power(False)
        finally:
            await self._power(True)
            self._is_resetting = False

    async def find(self, wanted: str | None) -> None:
        """`wanted` is a name such as hci0, or an address."""
        self._bus.add_message_handler(self._notice)
        async with attempt("ask bluetoothd for its adapters"):
            await self._watch(f"member=NameOwnerChanged,arg0={BLUEZ}")
            if not await ask_bus(self._bus, "NameHasOwner", BLUEZ):
                raise LinkError(_GONE)
            adapters = await self._objects(ADAPTER)
            matches = [
                path
                for path, each in adapters.items()
                if wanted in (None, path.rpartition("/")[2], each["Address"])
            ]
            if not matches:
                raise LinkError(f"there is no Bluetooth adapter {wanted or ''}".strip())
            self._path = min(matches, key=lambda path: (not adapters[path]["Powered"], path))
            self.name = self._path.rpartition("/")[2]
            await self._watch(f"member=InterfacesRemoved,arg0path={self._path}")
            await self._watch(f"member=PropertiesChanged,path={self._path}")
        if not adapters[self._path]["Powered"]:
            await self._power(True)

    def lose(self, reason: str) -> None:
        if not self.lost.done():
            self.lost.set_result(reason)

    async def _watch(self, rule: str) -> None:
        await ask_bus(self._bus, "AddMatch", f"type=signal,{rule}")

    async def _objects(self, interface: str) -> dict[str, Properties]:
        objects = await call(self._bus, Message(BLUEZ, "/", OBJECTS, "GetManagedObjects"))
        having = {path: each for path, each in objects.items() if interface in each}
        return {path: unpack_variants(each[interface]) for path, each in having.items()}

    async def _power(self, on: bool) -> None:
        body = [ADAPTER, "Powered", Variant("b", on)]
        message = Message(BLUEZ, self._path, PROPERTIES, "Set", signature="ssv", body=body)
        async with attempt(f"switch {self.name} {'on (see rfkill)' if on else 'off'}"):
            await call(self._bus, message)

    def _notice(self, message: Message) -> None:
        if message.member == "NameOwnerChanged" and message.body[1]:
            self.lose(_GONE)
        elif message.member == "InterfacesRemoved" and ADAPTER in message.body[1]:
            self.lose(f"the adapter {self.name} has gone")
        elif message.member == "PropertiesChanged" and not self._is_resetting:
            powered = message.body[1].get("Powered")
            if powered is not None and not powered.value:
                self.lose(f"the adapter {self.name} was switched off")


@asynccontextmanager
async def open_adapter(wanted: str | None) -> AsyncIterator[Adapter]:
    async with attempt("reach the system's D-Bus"):
        bus = await MessageBus(bus_type=BusType.SYSTEM).connect()
    adapter = Adapter(bus)

    async def watch_bus() -> None:
        await until_disconnected(bus)
        adapter.lose("the system's D-Bus has gone")

    watcher = asyncio.create_task(watch_bus())
    try:
        await adapter.find(wanted)
        yield adapter
    finally:
        bus.disconnect()
        await watcher
