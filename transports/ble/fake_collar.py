"""A simulated OpenCollar, as far as its log download goes. It runs on the bridge's loop."""

import asyncio
from typing import Final, NoReturn

from waystation.transports.ble import uuids
from waystation.transports.ble.fake_bluez import FakeBluez, Peripheral

_STREAM_BYTES: Final = 246


class FakeCollar(Peripheral):
    def __init__(self, address: str, name: str | None, pin: str | None = None) -> None:
        super().__init__(address, name, {uuids.UART_WRITE: b"", uuids.UART_NOTIFY: b""})
        self.pin = pin
        self.log: list[bytes] = []  # stored records
        self.synced = asyncio.Event()  # set when a connection that counted the log has ended

    async def serve(self, bluez: FakeBluez) -> NoReturn:
        while True:
            is_locked, was_read, was_counted = self.pin is not None, False, False
            while (command := await self.written.get()) is not None:
                if command[:2] == b"\x20\xc2":
                    is_locked = self.pin not in (None, "".join(map(str, command[3:7])))
                    if is_locked:
                        await bluez.hang_up(self)
                    else:
                        await self.say(bluez, b"\x1f\xf3\x02\xc2\x01")
                elif command == b"\x20\xbb\x01\x00" and not is_locked:
                    await self.send_log(bluez)
                    was_read = True
                elif command == b"\x20\xb3\x00" and not is_locked:
                    await self.say(bluez, b"\x0e\x94\x05\x01" + len(self.log).to_bytes(4, "little"))
                    was_counted = was_read
            if was_counted:
                self.synced.set()

    async def send_log(self, bluez: FakeBluez) -> None:
        for frame in self.log_frames():
            await self.say(bluez, frame)
        await self.say(bluez, b"\x1f\xf3\x02\xbb\x01")

    def log_frames(self) -> list[bytes]:
        streams: list[bytes] = []
        for record in self.log:
            if streams and len(streams[-1]) + len(record) <= _STREAM_BYTES:
                streams[-1] += record
            else:
                streams.append(record)
        return [b"\x1d" + stream for stream in streams]

    async def say(self, bluez: FakeBluez, frame: bytes) -> None:
        await bluez.notify(self, uuids.UART_NOTIFY, frame)
