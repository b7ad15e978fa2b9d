"""An ABP device, and the packet forwarder that hears it."""

import os
import pathlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Final

import msgspec
import trio
from msgspec import Struct

from waystation.config.network import Endpoint
from waystation.errors import LinkError, describe
from waystation.model import Path
from waystation.profile import Frame
from waystation.simulation import Send
from waystation.transports.lorawan import datagrams, phy
from waystation.transports.lorawan.semtech import resolve

RADIO_EUI: Final = bytes.fromhex("aa555a0000000000")
_PACKETS_AT_ONCE: Final = 64
_TIMEOUT: Final = 10.0
_RECEPTION: Final = {
    "tmst": 0,
    "freq": 868.1,
    "stat": 1,
    "modu": "LORA",
    "datr": "SF7BW125",
    "codr": "4/5",
    "rssi": -97,
    "lsnr": 7.5,
}


class SimulatedRadio(Struct):
    listener: Endpoint
    session: phy.Session
    # Like a real device it must never use a counter twice, and the gateway cannot be asked.
    counter_file: pathlib.Path
    path: Path = "lorawan"

    @asynccontextmanager
    async def play(self) -> AsyncIterator[Send]:
        try:
            family, address = await resolve(self.listener)
            with trio.socket.socket(family, trio.socket.SOCK_DGRAM) as udp:
                await udp.connect(address)
                yield partial(self._send, udp)
        except OSError as error:
            raise LinkError(f"cannot send to {self.listener}: {describe(error)}") from None
        except trio.TooSlowError:
            raise LinkError(f"{self.listener} does not answer") from None
        except phy.FrameError as error:
            raise LinkError(str(error)) from None

    async def _send(self, udp: trio.socket.SocketType, frames: list[Frame]) -> None:
        sealed = [
            self.session.seal(counter, frame.port or 1, frame.payload)
            for counter, frame in enumerate(frames, self._reserve_counters(len(frames)))
        ]
        packets = [_RECEPTION | {"size": len(each), "data": each} for each in sealed]
        for start in range(0, len(packets), _PACKETS_AT_ONCE):
            header = b"\x02" + os.urandom(2) + bytes([datagrams.PUSH_DATA]) + RADIO_EUI
            body = msgspec.json.encode({"rxpk": packets[start : start + _PACKETS_AT_ONCE]})
            await udp.send(header + body)
            with trio.fail_after(_TIMEOUT):
                while await udp.recv(4) != datagrams.answer(header):
                    pass

    def _reserve_counters(self, count: int) -> int:
        file = self.counter_file
        try:
            first = int(file.read_text()) if file.exists() else 0
            if not 0 <= first <= 2**32 - count:
                raise ValueError("it is out of range")
            file.write_text(f"{first + count}\n")
        except (OSError, ValueError) as error:
            raise LinkError(f"cannot keep the frame counter in {file}: {describe(error)}") from None
        return first
