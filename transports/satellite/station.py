"""Sessions for a source and an upstream alike: counted beforehand, and losing no mail."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Final, Protocol

from msgspec import Struct

from waystation import times
from waystation.config.table import Table
from waystation.times import HOUR, SECOND
from waystation.transport import Arrival, Inlet
from waystation.transports.satellite import dialogue
from waystation.transports.satellite.dialogue import Buffers, ModemError
from waystation.transports.satellite.modem import Modem
from waystation.transports.satellite.outcomes import NO_NETWORK, Session
from waystation.transports.serial.port import PortSettings, open_line

LEFT_OVER: Final = "left_in_modem"
_TIME_WITHIN: Final = 5 * SECOND  # its ticks ignore leap seconds


class Bill(Struct):
    """Puts a session's cost on disk, and takes it back if the modem reached no satellite."""

    pay: Callable[[], Awaitable[None]]
    refund: Callable[[], Awaitable[None]]


class Transmitter(Protocol):
    @property
    def port(self) -> PortSettings: ...

    async def transmit(self, payload: bytes, bill: Bill, inlet: Inlet) -> Session:
        """`inlet` takes what the session brings down, unless a source does."""


class Station(Struct):
    modem: Modem
    imei: str
    inlet: Inlet
    sender: str | None  # whose its incoming messages are

    async def look(self) -> Buffers:
        """It costs nothing, and stores a message that was left in the modem."""
        if await self.modem.run(dialogue.has_restarted()):
            raise ModemError("the modem restarted or fell silent; check its power supply")
        if (now := await self.modem.run(dialogue.network_time())) is not None:
            self.inlet.tell_time(now, "iridium", _TIME_WITHIN)
        held = await self.modem.run(dialogue.buffers())
        if held.mt_flag:
            await self._collect({"mtmsn": held.mtmsn, LEFT_OVER: True}, None)
        return held

    async def exchange(self, payload: bytes | None, bill: Bill, answering: bool = False) -> Session:
        """One session, after a `look`. With no payload it only checks the mailbox."""
        at = await self.modem.run(dialogue.network_time())
        if at is None:
            return Session(NO_NETWORK)
        await self.modem.run(dialogue.load(payload))
        await bill.pay()  # first, as a crash must not make a session free
        session = await self.modem.run(dialogue.attempt(payload is not None, answering))
        if session.mt_status == 1:
            # After Iridium next moves its epoch, network time will be years behind.
            believed = at if at > times.now() - HOUR else None
            await self._collect({"mtmsn": session.mtmsn, "momsn": session.momsn}, believed)
        elif payload is not None and session.mo_status is not None:
            await self.modem.run(dialogue.clear(received=False))
        if session.mo_status == NO_NETWORK:
            await bill.refund()
        return session

    async def _collect(self, link: dict[str, Any], at: int | None) -> None:
        """Iridium has dropped its copy, so the modem's is cleared only once ours is on disk."""
        mail = await self.modem.run(dialogue.read())
        arrival = Arrival("satellite", self.sender, mail.payload, path_time=at)
        arrival.waited, arrival.must_pass = LEFT_OVER in link, True
        arrival.link = {"modem": self.imei, **link}
        if not mail.is_sound:
            arrival.problem = "its checksum was wrong at every reading; check the modem's wiring"
        elif not mail.payload:
            arrival.problem = "the modem lost this message before it was read; check its power"
        elif self.sender is None:
            arrival.problem = "it was sent to our modem, which no iridium-modem source reads"
        await (await self.inlet.submit([arrival], hurry=True)).committed()
        await self.modem.run(dialogue.clear())


@asynccontextmanager
async def open_station(
    port: PortSettings, inlet: Inlet, sender: str | None = None, ring_alerts: bool = False
) -> AsyncIterator[Station]:
    async with open_line(port) as line:
        modem = Modem(line)
        yield Station(modem, await modem.run(dialogue.start(ring_alerts)), inlet, sender)


class OwnPort(Struct):
    """A modem that no source reads. It is set up afresh each time, as hours may lie between."""

    port: PortSettings

    async def look(self, inlet: Inlet) -> None:
        async with open_station(self.port, inlet) as station:
            await station.look()

    async def transmit(self, payload: bytes, bill: Bill, inlet: Inlet) -> Session:
        async with open_station(self.port, inlet) as station:
            await station.look()
            return await station.exchange(payload, bill)


def read_modem_port(table: Table) -> PortSettings:
    path = table.path("port")
    if path is None:
        raise table.missing("port", '"/dev/serial/by-id/usb-example"')
    return PortSettings(path, table.integer("baud", 600, 115_200) or 19_200, "8N1")
