"""Many gateways in one process. Each speaks the native protocol as docs/protocol.md has it."""

import itertools
import random
import resource

import msgspec
import trio
from trio_websocket import ConnectionClosed, HandshakeError, open_websocket

from tests.support.processes import TOKEN
from waystation.identity import default_uid
from waystation.model import Delivery, Device, Record, Twin
from waystation.upstreams.interface import Pulse
from waystation.wire import messages
from waystation.wire.batches import BatchEncoder

START = 1_783_000_000_000
PULSE = Pulse(START, "system", 0, None, 0, 0, interval=600_000)
_WINDOW = 4


def tag(number):
    """A device that every gateway knows by its hardware id."""
    hardware = (f"dev_eui:{number:016x}",)
    return Device(number, default_uid("", "", hardware), f"tag-{number}", hardware)


def reading(device, number, has_twin=False):
    """The same at whichever gateway hears it."""
    time = START + number * 1000
    values = {"n": number, "temperature": number % 300 / 10, "battery": 3.6}
    deliveries = [Delivery("lorawan", "lora", time + 500)]
    twins = (Twin(number, 1, time, 30_000),) if has_twin else ()
    return Record(
        device, "measurement", time, 0, time, "device", time, values, deliveries, twins=twins
    )


class SimulatedGateway:
    def __init__(self, name, pages):
        """Its changes are numbered by their page, from 1."""
        self.name, self.pages = name, pages
        self.acknowledged = self.connections = 0
        self.was_refilled = False
        self._encoded = None

    def encode_ahead(self):
        self._encoded = list(self._messages(0))

    async def deliver(self, ports):
        """To the first of these receivers that works, until it has everything."""
        for port in itertools.cycle(ports):
            try:
                async with self.connect(port) as socket:
                    return await self.converse(socket)
            except* (ConnectionClosed, HandshakeError):
                await trio.sleep(random.uniform(0.1, 0.5))
        return None

    def connect(self, port):
        headers = [(b"Authorization", f"Bearer {TOKEN}{self.name}".encode())]
        options = {"subprotocols": [messages.SUBPROTOCOL], "extra_headers": headers}
        return open_websocket("127.0.0.1", port, "/", use_ssl=False, **options)

    async def converse(self, socket):
        await self.send_all(socket, await self.greet(socket))

    async def greet(self, socket):
        """Where to resume."""
        await socket.send_message(messages.encode(messages.Hello(self.name, "north", "s", "hq")))
        welcome = messages.decode(await socket.get_message(), messages.Welcome)
        self.connections += 1
        self.was_refilled |= welcome.received < self.acknowledged
        self.acknowledged = min(self.acknowledged, welcome.received)
        return self.acknowledged

    async def send_all(self, socket, after):
        unsent = iter(self._encoded if self._encoded and not after else self._messages(after))
        for message in itertools.islice(unsent, _WINDOW + 1):
            await socket.send_message(message)
        assert "time" in msgspec.msgpack.decode(await socket.get_message())
        while self.acknowledged < len(self.pages):
            assert msgspec.msgpack.decode(await socket.get_message()) == self.acknowledged + 1
            self.acknowledged += 1
            if message := next(unsent, None):
                await socket.send_message(message)

    def _messages(self, after):
        encoder = BatchEncoder("north")
        yield encoder.encode_pulse(PULSE)
        for through, page in enumerate(self.pages[after:], after + 1):
            devices = {number: tag(number) for number in {record.device for record in page}}
            yield encoder.encode(page, devices, through, START)


def allow_many_connections():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
