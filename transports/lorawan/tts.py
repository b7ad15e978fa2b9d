"""The `tts` source: The Things Stack v3's messages in JSON, by MQTT or web hook."""

from typing import Any, Final

import msgspec
from msgspec import Struct, field

from waystation import identity
from waystation.config.table import Table
from waystation.transport import Arrival, Source, SourceContext
from waystation.transports.lorawan import server, uplinks
from waystation.transports.lorawan.uplinks import Moment, Port, Unsigned

DEFAULT_TOPIC: Final = "v3/+/devices/+/up"


class _RadioIds(Struct):
    gateway_id: str = ""


class _RxMetadata(Struct):
    gateway_ids: _RadioIds = field(default_factory=_RadioIds)
    time: Moment | None = None
    rssi: float = 0
    snr: float = 0


class _Settings(Struct):
    frequency: int = 0


class _Uplink(Struct):
    """Zero values are left out, and a web hook's filter can remove any other."""

    f_cnt: Unsigned = 0
    f_port: Port = 0
    frm_payload: bytes | None = None
    decoded_payload: Any = None
    app_s_key: Any = None
    received_at: Moment | None = None
    rx_metadata: list[_RxMetadata] = field(default_factory=list)
    settings: _Settings = field(default_factory=_Settings)


class _DeviceIds(Struct):
    device_id: str = ""
    dev_eui: str = ""
    dev_addr: str = ""


class _Message(Struct):
    end_device_ids: _DeviceIds
    received_at: Moment | None = None
    uplink_message: _Uplink | None = None
    simulated: bool = False


# Not strict, as 64-bit integers come as text.
_decode = msgspec.json.Decoder(_Message, strict=False).decode


def read_message(body: bytes) -> Arrival:
    try:
        message = _decode(body)
    except server.JSON_FAULTS as error:
        problem = f"it is not a message of The Things Stack v3 in JSON: {error}"
        return server.kept_whole(body, problem=problem)
    sender, uplink = _sender(message.end_device_ids), message.uplink_message
    if sender is None:
        return server.kept_whole(body, problem="it has no dev_eui of 16 hex digits or device_id")
    if uplink is None:
        arrival = server.kept_whole(body, sender, note="it is not an uplink")
        arrival.path_time = uplinks.plausible_time(message.received_at)
        return arrival
    if uplink.app_s_key is not None:
        problem = "its payload is still encrypted: turn off skip_payload_crypto on the server"
        return server.kept_whole(body, sender, problem=problem)
    if uplink.decoded_payload and uplink.frm_payload is None:
        problem = "it has values but no frm_payload: add that field to the web hook's filter"
        return server.kept_whole(body, sender, problem=problem)
    return _arrival(sender, message, uplink)


def _sender(ids: _DeviceIds) -> str | None:
    if ids.dev_eui.strip("0"):
        return identity.hardware_id("dev_eui", ids.dev_eui)
    return identity.named(ids.device_id) if ids.device_id else None


def _arrival(sender: str, message: _Message, uplink: _Uplink) -> Arrival:
    receptions = uplink.rx_metadata
    heard = [uplinks.Reception(rx.gateway_ids.gateway_id, rx.rssi, rx.snr) for rx in receptions]
    link = uplinks.radio_facts(heard, uplink.settings.frequency)
    time = uplinks.plausible_time(uplink.received_at or message.received_at)
    for claim in (rx.time for rx in receptions if rx.time):
        if time is not None and not uplinks.is_believable(claim, time):
            link["disbelieved_time"] = claim.isoformat()
    if message.simulated:
        link["simulated"] = True
    dev_addr, payload = message.end_device_ids.dev_addr, uplink.frm_payload or b""
    arrival = uplinks.uplink_arrival(
        sender, dev_addr, uplink.f_cnt, uplink.f_port, payload, time, link
    )
    arrival.as_json = server.decoded_as_json(uplink.decoded_payload)
    return arrival


def build(table: Table, context: SourceContext) -> Source:
    def read(_: object, body: bytes) -> Arrival:
        return read_message(body)

    # Its own broker knows no later version of MQTT.
    return server.build_source(table, context, server.Dialect(DEFAULT_TOPIC, "3.1.1", read, read))
