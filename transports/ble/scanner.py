"""Keeps one scan going. A scan can die without an error, so silence restarts it.

All of it runs on the bridge's loop.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final, NoReturn

from bleak import BleakScanner
from bleak.backends.device import BLEDevice
from bleak.backends.scanner import AdvertisementData
from bleak.exc import BleakDBusError

from waystation.errors import LinkError
from waystation.transports.ble.adverts import Advert, Freshness
from waystation.transports.ble.bluez import Adapter, attempt, open_adapter

# In an empty landscape silence is normal, so the wait doubles up to this many times its length.
_MOST_PATIENCE: Final = 8
_NO_SIGNAL: Final = -127


class Scanner:
    def __init__(
        self,
        adapter: str | None,
        mute_after: float,
        on_advert: Callable[[Advert], object],
        on_state: Callable[[str], None],
    ) -> None:
        self._wanted = adapter
        self._mute_after = mute_after
        self._on_advert = on_advert
        self._on_state = on_state
        self._freshness = Freshness()
        self._wake = asyncio.Event()
        self._state = ""
        self._quiet_since = 0.0
        self._silences = 0

    def restart(self) -> None:
        self._wake.set()

    async def run(self) -> NoReturn:
        async with open_adapter(self._wanted) as adapter:
            adapter.lost.add_done_callback(lambda _: self._wake.set())
            self._state = f"scanning on {adapter.name}"
            await self._note_known_devices(adapter)
            self._quiet_since = time.monotonic()
            while True:
                is_mute = await self._scan(adapter)
                if adapter.lost.done():
                    raise LinkError(adapter.lost.result())
                if is_mute:
                    self._silences += 1
                    self._quiet_since = time.monotonic()
                    if self._silences > 1:
                        await adapter.reset()

    async def _note_known_devices(self, adapter: Adapter) -> None:
        for path, properties in (await adapter.devices()).items():
            self._freshness.note_cached(properties)
            # BlueZ keeps the connections of a gateway that was killed, and they end advertising.
            if properties.get("Connected"):
                address, name = properties["Address"], properties.get("Name")
                device = BLEDevice(address, name, {"path": path, "props": properties})
                self._on_advert(Advert(address, name, None, {}, device))

    async def _scan(self, adapter: Adapter) -> bool:
        """Until it should be restarted. Returns whether that is for silence."""
        if adapter.lost.done():
            return False
        self._wake.clear()
        # Without DuplicateData a steady sensor would look dead.
        scanner = BleakScanner(
            self._hear, bluez={"adapter": adapter.name, "filters": {"DuplicateData": True}}
        )
        try:
            await self._start(scanner, adapter)
            silent = ", but nothing is heard, so the scan is restarted now and then"
            self._on_state(self._state + silent if self._silences else self._state)
            while not self._wake.is_set() and (left := self._patience_left()) > 0:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), left)
            return not self._wake.is_set()
        finally:
            with suppress(LinkError):
                async with attempt("stop scanning"):
                    await scanner.stop()

    async def _start(self, scanner: BleakScanner, adapter: Adapter) -> None:
        async with attempt(f"scan on {adapter.name}"):
            try:
                await scanner.start()
            except BleakDBusError as error:
                # A stuck discovery is as good as mute: only resetting the adapter clears it.
                if error.dbus_error != "org.bluez.Error.InProgress":
                    raise

    def _patience_left(self) -> float:
        patience = self._mute_after * min(2 ** min(self._silences, 10), _MOST_PATIENCE)
        return self._quiet_since + patience - time.monotonic()

    def _hear(self, device: BLEDevice, advertisement: AdvertisementData) -> None:
        data = self._freshness.fresh_data(advertisement.platform_data[1])
        if data is None or advertisement.rssi == _NO_SIGNAL:
            return
        self._quiet_since = time.monotonic()
        if self._silences:
            self._silences = 0
            self._on_state(self._state)
        name = advertisement.local_name
        self._on_advert(Advert(device.address, name, advertisement.rssi, data, device))
