"""Reads a device's characteristics at an interval, and takes its notifications."""

import math
from typing import NoReturn

import trio

from waystation.errors import LinkError
from waystation.profile import BLE_CHARACTERISTIC
from waystation.transport import Inlet
from waystation.transports.ble import uuids
from waystation.transports.ble.adverts import Advert
from waystation.transports.ble.radio import Connection
from waystation.transports.ble.settings import Gatt, Peer
from waystation.transports.ble.visits import Visits
from waystation.transports.framing import Framer, Piece


class GattReader:
    """It stays connected only for notifications, as a connection costs the device's battery."""

    def __init__(self, peer: Peer, gatt: Gatt, inlet: Inlet) -> None:
        self._peer = peer
        self._gatt = gatt
        self._inlet = inlet
        self._unread: list[str] = []
        self._read_at = -math.inf if gatt.read else math.inf

    async def run(self, visits: Visits) -> NoReturn:
        while True:
            await visits.make(self._listen if self._gatt.notify else self._read)
            await trio.sleep_until(self._read_at)

    async def _read(self, connection: Connection, advert: Advert) -> None:
        """Trying again after a failure repeats no value within the interval, and starves none."""
        if trio.current_time() >= self._read_at:
            self._unread = list(self._gatt.read)
            self._read_at = trio.current_time() + self._gatt.read_interval
        failure = None
        for uuid in self._unread.copy():
            try:
                value = await connection.read(uuid)
            except LinkError as error:
                failure = error
            else:
                self._unread.remove(uuid)
                await self._submit([(uuid, Piece(value))], advert)
        if failure:
            raise failure

    async def _listen(self, connection: Connection, advert: Advert) -> NoReturn:
        framer = self._gatt.framing() if self._gatt.framing else None
        try:
            for uuid in self._gatt.notify:
                await connection.subscribe(uuid)
            while True:
                if trio.current_time() >= self._read_at:
                    await self._read(connection, advert)
                await self._submit(await self._receive(connection, framer), advert)
        except LinkError:
            if framer:
                cut = framer.flush("the connection ended in the middle of this frame")
                await self._submit(_from_uart(cut), advert)
            raise

    async def _receive(
        self, connection: Connection, framer: Framer | None
    ) -> list[tuple[str, Piece]]:
        idle_at = trio.current_time() + ((framer and framer.patience) or math.inf)
        with trio.move_on_at(min(idle_at, self._read_at)):
            pieces = []
            for uuid, data in await connection.notifications():
                if framer and uuid == uuids.UART_NOTIFY:
                    pieces += _from_uart(framer.feed(data))
                elif data:
                    pieces.append((uuid, Piece(data)))
            return pieces
        return _from_uart(framer.idle()) if framer and idle_at <= self._read_at else []

    async def _submit(self, pieces: list[tuple[str, Piece]], advert: Advert) -> None:
        sender, link, arrivals = self._peer.sender, self._peer.link_facts(advert), []
        for uuid, piece in pieces:
            arrivals.append(arrival := piece.arrival("ble", sender))
            arrival.link = link
            if uuid != uuids.UART_NOTIFY:
                arrival.port = BLE_CHARACTERISTIC + uuids.short(uuid)
        if arrivals:
            await self._inlet.submit(arrivals)


def _from_uart(pieces: list[Piece]) -> list[tuple[str, Piece]]:
    return [(uuids.UART_NOTIFY, piece) for piece in pieces]
