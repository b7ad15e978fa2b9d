"""The Bluetooth adapter, which is only asked about."""

from contextlib import suppress
from pathlib import Path
from typing import Final

from dbus_fast import BusType, Message, unpack_variants
from dbus_fast.aio import MessageBus

from waystation.doctor.findings import Finding
from waystation.errors import LinkError
from waystation.transports import asyncio_bridge as bridge
from waystation.transports.ble import bluez

SWITCHES: Final = Path("/sys/class/rfkill")


async def check_adapter(subject: str, wanted: str | None) -> list[Finding]:
    """`wanted` is a name such as hci0, or an address."""
    try:
        adapters = await bridge.run(_adapters)
    except LinkError as error:
        fix = "Install bluez, and run: sudo systemctl enable --now bluetooth"
        return [Finding("fail", "radio", subject, str(error), fix)]
    return [judge_adapters(subject, wanted, adapters)]


def judge_adapters(
    subject: str,
    wanted: str | None,
    adapters: dict[str, bluez.Properties],
    switches: Path = SWITCHES,
) -> Finding:
    ours = [name for name, each in adapters.items() if wanted in (None, name, each["Address"])]
    if not ours:
        message = f"there is no Bluetooth adapter {wanted or ''}".strip()
        fix = f"Plug one in, or correct adapter. Present: {', '.join(adapters) or 'none'}."
        return Finding("fail", "radio", subject, message, fix)
    name = min(ours, key=lambda each: (not adapters[each]["Powered"], each))
    if adapters[name]["Powered"]:
        return Finding("ok", "radio", subject, f"the Bluetooth adapter {name} is on")
    if _is_blocked(name, switches):
        fix = "Run: sudo rfkill unblock bluetooth, and look for a switch on the box."
        return Finding("fail", "radio", subject, f"the Bluetooth adapter {name} is blocked", fix)
    fix = "The gateway switches it on as it starts. By hand: bluetoothctl power on"
    return Finding("fail", "radio", subject, f"the Bluetooth adapter {name} is off", fix)


def _is_blocked(adapter: str, switches: Path) -> bool:
    for switch in switches.glob("*"):
        with suppress(OSError):
            name, *blocks = (
                (switch / each).read_text().strip() for each in ("name", "soft", "hard")
            )
            if name == adapter and "1" in blocks:
                return True
    return False


async def _adapters() -> dict[str, bluez.Properties]:
    async with bluez.attempt("reach the system's D-Bus"):
        bus = await MessageBus(bus_type=BusType.SYSTEM).connect()
    try:
        async with bluez.attempt("ask bluetoothd for its adapters"):
            if not await bluez.ask_bus(bus, "NameHasOwner", bluez.BLUEZ):
                raise LinkError("bluetoothd is not running")
            question = Message(bluez.BLUEZ, "/", bluez.OBJECTS, "GetManagedObjects")
            objects = await bluez.call(bus, question)
    finally:
        bus.disconnect()
    return {
        path.rpartition("/")[2]: unpack_variants(each[bluez.ADAPTER])
        for path, each in objects.items()
        if bluez.ADAPTER in each
    }
