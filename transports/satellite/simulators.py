"""Iridium's gateway, the two providers and a modem, each on its own protocol."""

import base64
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from itertools import count
from typing import Final
from urllib.parse import urlencode

import msgspec
import trio
from msgspec import Struct

from waystation import dialling, times
from waystation.errors import LinkError, UserError
from waystation.model import Path
from waystation.profile import Frame
from waystation.simulation import Send
from waystation.transport import DeviceInfo
from waystation.transports.satellite import elements
from waystation.transports.satellite.cloudloop import SESSION_OK, TIME_PARTS
from waystation.transports.satellite.dialogue import MAX_RECEIVED
from waystation.transports.satellite.directip import DirectIp
from waystation.transports.satellite.mailbox import Mailbox
from waystation.transports.satellite.message import Message
from waystation.transports.satellite.rock7 import interpret as interpret_unsigned
from waystation.transports.satellite.simulated_modem import SimulatedModem
from waystation.transports.serial.terminal import PATIENCE, plugged_in
from waystation.transports.webhook import Post, Webhook
from waystation.transports.webhook_client import ANSWER_TIMEOUT, post_all

_CONNECTIONS: Final = 64


class RemoteModem(Struct):
    """A device whose every frame is one session, passed on by `deliver`."""

    imei: str
    deliver: Callable[[list[Message]], Awaitable[None]]
    path: Path = "satellite"

    @asynccontextmanager
    async def play(self) -> AsyncIterator[Send]:
        sessions = count(random.randrange(2**16))

        async def send(frames: list[Frame]) -> None:
            now = times.now()
            await self.deliver(
                [Message(self.imei, frame.payload, now, next(sessions) % 2**16) for frame in frames]
            )

        yield send


def directip(source: DirectIp, device: DeviceInfo) -> RemoteModem:
    address = source.listen.from_here()

    async def deliver_each(waiting: list[Message]) -> None:
        while waiting:
            message, answer = waiting.pop(), None
            with trio.move_on_after(ANSWER_TIMEOUT):
                async with dialling.connect(address) as stream:
                    await stream.send_all(elements.compose(message))
                    answer = b"".join([data async for data in stream])
            if answer != (elements.ACCEPTED if source.confirm else b""):
                raise LinkError(f"{address} did not take a message")

    async def deliver(messages: list[Message]) -> None:
        waiting = messages[::-1]
        async with trio.open_nursery() as nursery:
            for _ in range(min(len(waiting), _CONNECTIONS)):
                nursery.start_soon(deliver_each, waiting)

    return RemoteModem(_imei(device), deliver)


def rock7(source: Webhook, device: DeviceInfo) -> RemoteModem:
    if source.interpret is not interpret_unsigned:
        raise UserError("Only Rock7 can sign posts. Remove public_key_file while you simulate.")
    return RemoteModem(_imei(device), lambda messages: post_all(source, map(_form, messages)))


def cloudloop(source: Webhook, device: DeviceInfo) -> RemoteModem:
    return RemoteModem(_imei(device), lambda messages: post_all(source, map(_lingo, messages)))


class AttachedModem(Struct):
    """A modem that rings when frames are sent to it."""

    source: Mailbox
    path: Path = "satellite"

    @asynccontextmanager
    async def play(self) -> AsyncIterator[Send]:
        modem = SimulatedModem()
        async with plugged_in(self.source.port.path) as terminal:

            async def send(frames: list[Frame]) -> None:
                if any(len(frame.payload) > MAX_RECEIVED for frame in frames):
                    raise LinkError(f"a modem takes no frame of over {MAX_RECEIVED} bytes")
                modem.queued.extend(frame.payload for frame in frames)
                await terminal.send(modem.ring())
                while modem.queued or modem.incoming:
                    awaited = "mailbox check; max_sessions_per_day may be used up"
                    await terminal.send(modem.feed(await terminal.receive(PATIENCE, awaited)))

            yield send


def iridium_modem(source: Mailbox, device: DeviceInfo) -> AttachedModem:
    if source.sender not in device.names:
        raise UserError(f"This modem's messages are not {device.name}'s. See its key `device`.")
    if not source.ring_alerts:
        raise UserError("The simulated modem rings. Remove ring_alerts while you simulate.")
    return AttachedModem(source)


def _imei(device: DeviceInfo) -> str:
    if "imei" not in device.hardware:
        raise UserError(f'Add an IMEI to [devices.{device.name}]: imei = "300000000000001"')
    return device.hardware["imei"].partition(":")[2]


def _utc(message: Message) -> time.struct_time:
    return time.gmtime((message.time or 0) // times.SECOND)


def _form(message: Message) -> Post:
    fields = {
        "imei": message.imei,
        "momsn": message.momsn,
        "transmit_time": time.strftime("%y-%m-%d %H:%M:%S", _utc(message)),
        "iridium_session_status": 0,
        "data": message.payload.hex(),
    }
    return Post(urlencode(fields).encode(), "application/x-www-form-urlencoded", {})


def _lingo(message: Message) -> Post:
    at = dict(zip(TIME_PARTS, _utc(message), strict=False))
    sbd = {"imei": message.imei, "momsn": message.momsn, "sessionAt": at, "status": SESSION_OK}
    fields = {
        "receivedAt": at,
        "identity": {"hardware": {"imei": message.imei}},
        "sbd": sbd,
        "message": base64.b64encode(message.payload).decode(),
    }
    return Post(msgspec.json.encode(fields), "application/json", {})
