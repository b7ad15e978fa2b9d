"""Taking heartbeats out of a source's data, before they could queue behind it."""

from collections.abc import Callable, Container
from contextlib import suppress
from typing import TypeAlias

from waystation.config.gateway import GatewayConfig
from waystation.profile import Heartbeat, Profile
from waystation.transport import Arrival, DeviceInfo

Recognise: TypeAlias = Callable[[Arrival, DeviceInfo | None, Profile], Heartbeat | None]


class Sorter:
    """It only reads, so both the event loop and the store's thread use it."""

    def __init__(
        self, config: GatewayConfig, recognise: Recognise, watched: Container[str]
    ) -> None:
        self.watched = watched
        self._recognise = recognise
        self.configure(config)

    def configure(self, config: GatewayConfig) -> None:
        self._config = config
        self._devices = {
            sender: device for device in config.devices.values() for sender in device.senders
        }

    def heartbeat_in(self, source: str, arrival: Arrival) -> Heartbeat | None:
        if arrival.sender not in self.watched or arrival.problem or arrival.path == "file":
            return None
        device, config = self._devices.get(arrival.sender or ""), self._config
        profile = (device and device.profile) or config.default_profiles.get(source)
        with suppress(Exception):  # a plug-in's fault, which shows when the frame is decoded
            return self._recognise(arrival, device, profile or config.json_profile)
        return None
