"""Connects to one device when it is in range, and tries again ever more slowly when that fails."""

import logging
from collections.abc import Awaitable, Callable
from typing import Final

import trio

from waystation.errors import LinkError
from waystation.transports.ble.adverts import Advert
from waystation.transports.ble.radio import Connection, Radio

log = logging.getLogger(__name__)

_FIRST_RETRY: Final = 1.0
_LONGEST_RETRY: Final = 300.0
_STEADY_AFTER: Final = 30.0
_IN_RANGE_FOR: Final = 20.0  # BlueZ forgets a device 30 s after it last heard it


class Visits:
    def __init__(self, name: str, radio: Radio) -> None:
        self._name = name
        self._radio = radio
        self._advert: Advert | None = None
        self._heard_at = 0.0
        self._waiting = trio.lowlevel.ParkingLot()
        self._failure: str | None = None

    def note(self, advert: Advert, now: float) -> None:
        self._advert, self._heard_at = advert, now
        self._waiting.unpark_all()

    async def make(self, visit: Callable[[Connection, Advert], Awaitable[None]]) -> None:
        """Return once `visit` has, on some connection."""
        delay = _FIRST_RETRY
        while True:
            advert, connected_at = await self._in_range(), None
            try:
                async with self._radio.connect(advert) as connection:
                    connected_at = trio.current_time()
                    await visit(connection, advert)
                self._failure = self._advert = None
                return
            except LinkError as error:
                if str(error) != self._failure:
                    log.warning("%s: %s; will keep trying", self._name, error)
                self._failure = str(error)
            if connected_at is not None and trio.current_time() - connected_at > _STEADY_AFTER:
                delay = _FIRST_RETRY
            await trio.sleep(delay)
            delay = min(delay * 2, _LONGEST_RETRY)

    async def _in_range(self) -> Advert:
        while self._advert is None or trio.current_time() - self._heard_at > _IN_RANGE_FOR:
            await self._waiting.park()
        advert, self._advert = self._advert, None
        return advert
