"""The `serial` source: one device that writes a frame to a line."""

import contextlib
from pathlib import Path
from typing import Final

import trio
from msgspec import Struct

from waystation import identity
from waystation.config.table import Table
from waystation.errors import LinkError
from waystation.supervisor import Health
from waystation.transport import Arrival, Inlet, SourceContext
from waystation.transports.lines import LineSplitter, arrival_from
from waystation.transports.serial.port import open_port

_MODES: Final = [f"{bits}{parity}{stop}" for bits in "87" for parity in "NEO" for stop in "12"]


class SerialSource(Struct):
    port: Path
    baud: int
    mode: str
    sender: str
    binary: bool
    default_profile: str = "json"

    async def run(self, inlet: Inlet, health: Health) -> None:
        splitter = LineSplitter()
        async with open_port(self.port, self.baud, self.mode) as stream:
            health.up(f"reading {self.port}")
            with contextlib.suppress(trio.BrokenResourceError):
                async for data in stream:
                    if arrivals := self._arrivals(splitter.feed(bytes(data))):
                        await inlet.submit(arrivals)
                        health.worked()
        for arrival in self._arrivals([splitter.take_partial()]):
            arrival.problem = "the port went away in the middle of this line"
            await inlet.submit([arrival])
        raise LinkError(f"{self.port} went away")

    def _arrivals(self, lines: list[bytes]) -> list[Arrival]:
        arrivals = (arrival_from(line, "serial", self.sender, self.binary) for line in lines)
        return [arrival for arrival in arrivals if arrival]


def build(table: Table, context: SourceContext) -> SerialSource:
    port = table.path("port")
    if port is None:
        raise table.missing("port", '"/dev/serial/by-id/usb-example"')
    device = context.device(table, "device")
    if table.text("profile"):
        raise table.fault(
            "profile", "belongs to the device", f"Move it to [devices.{device.name}]."
        )
    table.choice("framing", ["line"])
    profile = device.profile
    return SerialSource(
        port,
        table.integer("baud", 50, 4_000_000) or 9600,
        table.choice("mode", _MODES) or "8N1",
        identity.named(device.name),
        binary=profile is not None and profile.binary,
    )
