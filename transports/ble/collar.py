"""Downloads an OpenCollar's log when the collar is in range and has had its pause."""

import logging
from typing import Final, NoReturn

import msgspec
import trio

from waystation import times
from waystation.clock import Clock, current
from waystation.errors import LinkError
from waystation.transport import Arrival, Inlet
from waystation.transports.ble import uuids
from waystation.transports.ble.adverts import Advert
from waystation.transports.ble.download import SILENCE, Download, Result
from waystation.transports.ble.pause import Pause
from waystation.transports.ble.radio import Connection
from waystation.transports.ble.settings import Collar, Peer
from waystation.transports.ble.visits import Visits

log = logging.getLogger(__name__)

# A box that is never up for a whole pause must still get to the end of it.
_SAVE_EVERY: Final = 10 * times.MINUTE


class CollarReader:
    def __init__(self, peer: Peer, collar: Collar, inlet: Inlet) -> None:
        self._peer = peer
        self._collar = collar
        self._inlet = inlet
        self._key = f"pause of {peer.sender}"
        self._clock = current.get() or Clock(trust_system=False)
        self._pause = Pause()

    async def run(self, visits: Visits) -> NoReturn:
        self._pause = msgspec.convert(await self._inlet.recall(self._key) or {}, Pause)
        while True:
            await self._serve_pause()
            await visits.make(self._download)

    async def _serve_pause(self) -> None:
        while left := self._pause.left(self._clock.stamp(), self._collar.interval):
            await trio.sleep(min(left, _SAVE_EVERY) / times.SECOND)
            now = self._clock.stamp()
            if left > _SAVE_EVERY and (self._pause.began_at is None or not now.span.trusted):
                await self._save(self._pause.carried_to(now))

    async def _save(self, pause: Pause) -> None:
        self._pause = pause
        await self._inlet.remember(self._key, msgspec.to_builtins(pause))

    async def _download(self, connection: Connection, advert: Advert) -> None:
        before, interval = self._pause, self._collar.interval
        piece_size = await connection.subscribe(uuids.UART_NOTIFY)
        # First, so that a gateway that keeps dying cannot keep the collar sending.
        await self._save(before.after(None, self._clock.stamp(), interval))
        download = Download(self._collar.pin, piece_size, trio.current_time())
        result = await self._converse(connection, advert, download)
        if result.problem:
            problem = f"its log download is incomplete: {result.problem}"
            # The store keeps one problem for each payload.
            await self._inlet.submit([Arrival("ble", self._peer.sender, problem.encode(), problem)])
        await self._save(before.after(result, self._clock.stamp(), interval))
        if not result.problem:
            pause = times.format_duration(self._pause.length)
            text = "%s: downloaded its log of %d records; pausing for %s"
            log.info(text, self._peer.name, download.records, pause)

    async def _converse(self, connection: Connection, advert: Advert, download: Download) -> Result:
        sender, link, synced_at = self._peer.sender, self._peer.link_facts(advert), times.now()
        while download.result is None:
            try:
                frames = await _exchange(connection, download)
            except LinkError as error:
                frames = download.interrupt(str(error))
            if frames:
                await self._inlet.submit(
                    [
                        Arrival("ble", sender, each, path_time=synced_at, link=link)
                        for each in frames
                    ]
                )
        return download.result


async def _exchange(connection: Connection, download: Download) -> list[bytes]:
    if command := download.take_command():
        await connection.write(command)
    # Silence counts from now: the time that the store kept us waiting is not the collar's.
    with trio.move_on_after(SILENCE):
        notifications = await connection.notifications()
        now = trio.current_time()
        return [frame for _, data in notifications for frame in download.feed(data, now)]
    raise LinkError("the collar fell silent")
