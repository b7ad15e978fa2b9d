"""As much of bluetoothd as bleak needs, for simulated devices on a private bus.

All of it runs on the bridge's loop.
"""

import asyncio
import os
from pathlib import Path
from typing import Any, Final
from urllib.parse import unquote

from dbus_fast import Message, MessageType, NameFlag, RequestNameReply, Variant
from dbus_fast.aio import MessageBus

from waystation.errors import LinkError, UserError
from waystation.profile import BLE_SERVICE_DATA
from waystation.transports.ble import uuids
from waystation.transports.ble.bluez import (
    ADAPTER,
    BLUEZ,
    DEVICE,
    OBJECTS,
    PROPERTIES,
    ask_bus,
    attempt,
    call,
    until_disconnected,
)

SYSTEM_SOCKETS: Final = (
    Path("/run/dbus/system_bus_socket"),
    Path("/var/run/dbus/system_bus_socket"),
)
ADAPTER_ADDRESS: Final = "C0:00:00:00:00:01"
_SERVICE: Final = "org.bluez.GattService1"
_CHARACTERISTIC: Final = "org.bluez.GattCharacteristic1"
_SIGNALS_IN_FLIGHT: Final = 64  # dbus-fast hangs up when the socket's buffer is full
_USE_A_PRIVATE_BUS: Final = (
    "Start a private bus with `dbus-daemon --session --print-address`, and set "
    "DBUS_SYSTEM_BUS_ADDRESS to its address for both the gateway and this command."
)


def private_address() -> str:
    address = os.environ.get("DBUS_SYSTEM_BUS_ADDRESS")
    if not address:
        fault = "The BLE simulator stands in for bluetoothd, and DBUS_SYSTEM_BUS_ADDRESS is not set"
        raise UserError(f"{fault}. {_USE_A_PRIVATE_BUS}")
    system = {socket.resolve() for socket in SYSTEM_SOCKETS}
    for option in address.replace(";", ",").split(","):
        if "path=" in option and Path(unquote(option.partition("=")[2])).resolve() in system:
            raise UserError(f"DBUS_SYSTEM_BUS_ADDRESS is the system's bus. {_USE_A_PRIVATE_BUS}")
    return address


class Peripheral:
    """A simulated device. `values` has its characteristics by UUID."""

    def __init__(self, address: str, name: str | None, values: dict[str, bytes] | None = None):
        self.address = address
        self.name = name
        self.values = values or {}
        self.mtu = 250
        self.subscribed: set[str] = set()
        self.written: asyncio.Queue[bytes | None] = asyncio.Queue()  # None for a disconnection


class FakeBluez:
    def __init__(self, address: str) -> None:
        self.scans = 0
        self.scanner: str | None = None  # the client that is scanning
        self.adapter_path = ""
        self._address = address
        self._objects: dict[str, tuple[str, dict[str, Variant]]] = {}
        self._peripherals: dict[str, Peripheral] = {}
        self._client: str | None = None
        self._in_flight = 0

    async def start(self, adapter: str | None = "hci0", address: str = ADAPTER_ADDRESS) -> None:
        async with attempt("reach the bus at DBUS_SYSTEM_BUS_ADDRESS"):
            self._bus = await MessageBus(self._address).connect()
            self._bus.add_message_handler(self._answer)
            is_real = BLUEZ in await ask_bus(self._bus, "ListActivatableNames")
            reply = None if is_real else await self._bus.request_name(BLUEZ, NameFlag.DO_NOT_QUEUE)
        if reply is not RequestNameReply.PRIMARY_OWNER:
            await self.stop()
            fault = f"{BLUEZ} is taken on this bus, by bluetoothd or another simulator"
            raise LinkError(f"{fault}. {_USE_A_PRIVATE_BUS.removesuffix('.')}")
        if adapter:
            await self.plug_in(adapter, address)

    async def stop(self) -> None:
        self._bus.disconnect()
        await until_disconnected(self._bus)

    async def plug_in(self, adapter: str, address: str = ADAPTER_ADDRESS) -> None:
        self.adapter_path = f"/org/bluez/{adapter}"
        roles, on = Variant("as", ["central"]), Variant("b", True)
        self._add(
            self.adapter_path, ADAPTER, Address=Variant("s", address), Powered=on, Roles=roles
        )

    async def unplug(self) -> None:
        self.scanner = None
        self._remove(self.adapter_path)

    async def advertise(self, device: Peripheral, data: dict[int, bytes], rssi: int = -60) -> None:
        """One packet, with its data by port. It is lost if nobody is scanning."""
        path = self._path_of(device)
        if self.scanner is None or self.is_connected(device):
            return
        makers = {port: Variant("ay", data[port]) for port in data if port < BLE_SERVICE_DATA}
        services = {
            uuids.full(port - BLE_SERVICE_DATA): Variant("ay", data[port])
            for port in data.keys() - makers.keys()
        }
        heard = {"RSSI": Variant("n", rssi)}
        if makers:
            heard["ManufacturerData"] = Variant("a{qv}", makers)
        if services:
            heard["ServiceData"] = Variant("a{sv}", services)
        if path in self._objects:
            self._change(path, **heard)
        else:
            self._peripherals[path] = device
            self._add(path, DEVICE, **self._describe(device), **heard)
        await self._pace()

    async def notify(self, device: Peripheral, uuid: str, data: bytes) -> None:
        """It is cut to the MTU, and lost unless someone has subscribed."""
        path, size = self._characteristic_path(device, uuid), device.mtu - 3
        for start in range(0, len(data), size):
            if uuid in device.subscribed:
                self._change(path, Value=Variant("ay", data[start : start + size]))
                await self._pace()

    async def hang_up(self, device: Peripheral) -> None:
        self._disconnect(device)
        await self.flush()

    def is_connected(self, device: Peripheral) -> bool:
        known = self._objects.get(self._path_of(device))
        return known is not None and bool(known[1]["Connected"].value)

    async def flush(self) -> None:
        """Return once the gateway's bleak has read every signal so far."""
        self._in_flight = 0
        if self._client:
            async with attempt("reach the gateway"):
                await call(
                    self._bus, Message(self._client, "/", "org.freedesktop.DBus.Peer", "Ping")
                )

    async def _pace(self) -> None:
        if self._in_flight >= _SIGNALS_IN_FLIGHT:
            await self.flush()

    def _answer(self, request: Message) -> Message | None:
        if request.message_type is not MessageType.METHOD_CALL:
            return None
        if request.member == "GetManagedObjects":
            objects = {path: {each[0]: each[1]} for path, each in self._objects.items()}
            return Message.new_method_return(request, "a{oa{sa{sv}}}", [objects])
        if request.path not in self._objects:
            return Message.new_error(request, "org.freedesktop.DBus.Error.UnknownObject", "gone")
        if request.path == self.adapter_path:
            self._serve_adapter(request)
        elif (value := self._serve_device(request)) is not None:
            return Message.new_method_return(request, "ay", [value])
        return Message.new_method_return(request)

    def _serve_adapter(self, request: Message) -> None:
        if request.member == "StartDiscovery":
            self.scanner = self._client = request.sender
            self.scans += 1
        elif request.member in ("StopDiscovery", "Set"):
            self.scanner = None
        if request.member == "Set":
            self._change(self.adapter_path, **{request.body[1]: request.body[2]})

    def _serve_device(self, request: Message) -> bytes | None:
        path = str(request.path)
        device = self._peripherals[path.partition("/service")[0]]
        uuid = self._objects[path][1].get("UUID", Variant("s", "")).value
        match request.member:
            case "Connect":
                self._connect(device)
            case "Disconnect":
                self._disconnect(device)
            case "StartNotify":
                device.subscribed.add(uuid)
            case "WriteValue":
                device.written.put_nowait(bytes(request.body[0]))
            case "ReadValue":
                return device.values[uuid]
        return None

    def _connect(self, device: Peripheral) -> None:
        path = self._path_of(device)
        service = f"{path}/service0001"
        self._change(path, Connected=Variant("b", True))
        self._add(
            service, _SERVICE, UUID=Variant("s", uuids.UART_SERVICE), Device=Variant("o", path)
        )
        for uuid in device.values:
            self._add(
                self._characteristic_path(device, uuid),
                _CHARACTERISTIC,
                UUID=Variant("s", uuid),
                Service=Variant("o", service),
                Flags=Variant("as", ["read", "write", "notify"]),
                MTU=Variant("q", device.mtu),
            )
        self._change(path, ServicesResolved=Variant("b", True))

    def _disconnect(self, device: Peripheral) -> None:
        if self.is_connected(device):
            path, no = self._path_of(device), Variant("b", False)
            device.subscribed.clear()
            device.written.put_nowait(None)
            self._change(path, ServicesResolved=no, Connected=no)
            self._remove(f"{path}/service0001")

    def _describe(self, device: Peripheral) -> dict[str, Variant]:
        name = {"Name": Variant("s", device.name)} if device.name else {}
        return name | {
            "Address": Variant("s", device.address),
            "Alias": Variant("s", device.name or device.address.replace(":", "-")),
            "Adapter": Variant("o", self.adapter_path),
            "Connected": Variant("b", False),
            "ServicesResolved": Variant("b", False),
        }

    def _path_of(self, device: Peripheral) -> str:
        return f"{self.adapter_path}/dev_{device.address.replace(':', '_')}"

    def _characteristic_path(self, device: Peripheral, uuid: str) -> str:
        return f"{self._path_of(device)}/service0001/char{[*device.values].index(uuid) + 2:04x}"

    def _add(self, path: str, interface: str, **properties: Variant) -> None:
        self._objects[path] = interface, properties
        self._signal("/", OBJECTS, "InterfacesAdded", "oa{sa{sv}}", path, {interface: properties})

    def _remove(self, root: str) -> None:
        for path in [path for path in reversed(self._objects) if path.startswith(root)]:
            self._signal(
                "/", OBJECTS, "InterfacesRemoved", "oas", path, [self._objects.pop(path)[0]]
            )

    def _change(self, path: str, **changed: Variant) -> None:
        interface, properties = self._objects[path]
        properties |= changed
        self._signal(path, PROPERTIES, "PropertiesChanged", "sa{sv}as", interface, changed, [])

    def _signal(self, path: str, interface: str, name: str, signature: str, *body: Any) -> None:
        self._in_flight += 1
        self._bus.send(Message.new_signal(path, interface, name, signature, [*body]))
