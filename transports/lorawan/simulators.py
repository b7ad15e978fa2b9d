"""A device behind each kind of LoRaWAN input."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Final

import msgspec
from msgspec import Struct

from waystation import times
from waystation.errors import UserError
from waystation.model import Path
from waystation.profile import Frame
from waystation.simulation import Send
from waystation.transport import DeviceInfo
from waystation.transports.lorawan.keyring import read_dev_addr, read_device
from waystation.transports.lorawan.semtech import SemtechListener
from waystation.transports.lorawan.simulated_radio import RADIO_EUI, SimulatedRadio
from waystation.transports.mqtt.simulator import publishing
from waystation.transports.mqtt.subscriber import Subscriber
from waystation.transports.webhook import Post, Webhook
from waystation.transports.webhook_client import post_all

_LEVELS: Final = {"rssi": -97, "snr": 7.5}
_FREQUENCY: Final = 868_100_000


class _Uplink(Struct):
    dev_addr: str
    time: str | None
    counter: int
    port: int
    payload: bytes
    decoded: Any


class NetworkServer(Struct):
    source: Subscriber | Webhook
    device: DeviceInfo
    usual_topic: str
    query: dict[str, str]
    event: Callable[[_Uplink], dict[str, Any]]
    path: Path = "lorawan"

    @asynccontextmanager
    async def play(self) -> AsyncIterator[Send]:
        source = self.source
        if isinstance(source, Webhook):
            yield lambda frames: post_all(
                source, [Post(body, "application/json", self.query) for body in self._tell(frames)]
            )
        else:
            topic = _matching_topic(source.topic, self.usual_topic)
            async with publishing(source.broker) as publish:
                yield lambda frames: publish([(topic, body) for body in self._tell(frames)])

    def _tell(self, frames: list[Frame]) -> list[bytes]:
        dev_addr = f"{read_dev_addr(self.device.table) or 1:08x}"
        return [msgspec.json.encode(self.event(self._uplink(dev_addr, each))) for each in frames]

    def _uplink(self, dev_addr: str, frame: Frame) -> _Uplink:
        """The counter follows the time, so that a sample is the same uplink by every server."""
        at, decoded = frame.received_at or times.now(), None
        if self.device.profile is None:
            # The server's codec would have read it.
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                decoded = msgspec.json.decode(frame.payload, type=dict).get("values")
        counter = at // 1000 % 2**32
        port = frame.port or 1
        return _Uplink(dev_addr, times.format_time(at), counter, port, frame.payload, decoded)


def _matching_topic(topic_filter: str, usual: str) -> str:
    levels, model = topic_filter.split("/"), usual.split("/")
    if levels[-1] == "#":
        levels[-1:] = model[len(levels) - 1 :] or ["up"]
    elif levels[-1] == "+":
        levels[-1] = "up"
    return "/".join(
        model[min(n, len(model) - 1)] if level == "+" else level for n, level in enumerate(levels)
    )


def _dev_eui(device: DeviceInfo) -> str:
    return device.hardware.get("dev_eui", "").partition(":")[2]


def chirpstack(source: Subscriber | Webhook, device: DeviceInfo) -> NetworkServer:
    dev_eui = _dev_eui(device)
    if not dev_eui:
        raise UserError(f"ChirpStack knows devices by dev_eui. Set it in [devices.{device.name}].")

    def event(uplink: _Uplink) -> dict[str, Any]:
        return {
            "time": uplink.time,
            "deviceInfo": {"deviceName": device.name, "devEui": dev_eui},
            "devAddr": uplink.dev_addr,
            "dr": 5,
            "fCnt": uplink.counter,
            "fPort": uplink.port,
            "data": uplink.payload,
            "object": uplink.decoded,
            "rxInfo": [{"gatewayId": RADIO_EUI.hex(), "nsTime": uplink.time} | _LEVELS],
            "txInfo": {"frequency": _FREQUENCY},
        }

    topic = f"application/simulated/device/{dev_eui}/event/up"
    return NetworkServer(source, device, topic, {"event": "up"}, event)


def tts(source: Subscriber | Webhook, device: DeviceInfo) -> NetworkServer:
    ids = {"device_id": device.name}
    if dev_eui := _dev_eui(device):
        ids["dev_eui"] = dev_eui.upper()

    def event(uplink: _Uplink) -> dict[str, Any]:
        return {
            "end_device_ids": ids | {"dev_addr": uplink.dev_addr.upper()},
            "received_at": uplink.time,
            "uplink_message": {
                "f_cnt": uplink.counter,
                "f_port": uplink.port,
                "frm_payload": uplink.payload,
                "decoded_payload": uplink.decoded,
                "rx_metadata": [{"gateway_ids": {"gateway_id": "simulated"}} | _LEVELS],
                "settings": {"frequency": str(_FREQUENCY)},
                "received_at": uplink.time,
            },
        }

    return NetworkServer(source, device, "v3/simulated/devices/simulated/up", {}, event)


def semtech_udp(source: SemtechListener, device: DeviceInfo) -> SimulatedRadio:
    keyed = read_device(device)
    if keyed is None:
        keys = "dev_addr, nwk_s_key_file and app_s_key_file"
        raise UserError(f"This source hears only devices with keys. Set {keys} for {device.name}.")
    counter_file = device.table.folder / f"simulated-{keyed.session.id}.counter"
    return SimulatedRadio(source.listen.from_here(), keyed.session, counter_file)
