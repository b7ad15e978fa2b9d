"""The `chirpstack` source: uplinks from ChirpStack v4's MQTT integration, in JSON."""

from datetime import datetime
from typing import Annotated, Any, Final

import msgspec
from msgspec import Meta, Struct, field

from waystation import identity, times
from waystation.config.table import Table
from waystation.transport import Arrival, SourceContext
from waystation.transports.mqtt.broker import check_filter, read_broker
from waystation.transports.mqtt.packets import Message
from waystation.transports.mqtt.subscriber import Subscriber

DEFAULT_TOPIC: Final = "application/+/device/+/event/up"
# Longer than retransmissions go on. After it, a restarted device may reuse a counter.
_REPEAT_WINDOW: Final = 10 * times.MINUTE
# A radio's claim is believed this close to the server's clock, as ChirpStack 4.13 does itself.
_MAX_RADIO_DRIFT: Final = 30 * times.SECOND
_CHIRPSTACK_4_RELEASED: Final = 1_640_995_200_000  # 2022

_Moment = Annotated[datetime, Meta(tz=True)]
_Counter = Annotated[int, Meta(ge=0, lt=2**32)]


class _Reception(Struct, rename="camel"):
    gateway_id: str = ""
    ns_time: _Moment | None = None
    rssi: Annotated[int, Meta(ge=-1000, le=1000)] = 0
    snr: float = 0.0


class _DeviceInfo(Struct, rename="camel"):
    dev_eui: str


class _Transmission(Struct):
    frequency: _Counter = 0


class _Uplink(Struct, rename="camel"):
    """Zero values may be left out."""

    device_info: _DeviceInfo
    time: _Moment | None = None
    dev_addr: str = ""
    dr: _Counter = 0
    f_cnt: _Counter = 0
    f_port: Annotated[int, Meta(ge=0, le=255)] = 0
    data: bytes | None = None
    rx_info: list[_Reception] = field(default_factory=list)
    tx_info: _Transmission = field(default_factory=_Transmission)
    join_server_context: dict[str, Any] | None = None


_decode = msgspec.json.Decoder(_Uplink).decode


def read_uplink(body: bytes) -> Arrival:
    try:
        uplink = _decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        problem = f"it is not a ChirpStack v4 uplink in JSON: {error}"
        return Arrival("lorawan", None, body, problem)
    sender = identity.hardware_id("dev_eui", uplink.device_info.dev_eui)
    if sender is None:
        return Arrival("lorawan", None, body, "its devEui is not 16 hex digits")
    if uplink.join_server_context:
        return Arrival("lorawan", sender, body, "its payload is encrypted for a join server")
    stated = times.from_datetime(uplink.time) if uplink.time else None
    believed = _believed_time(stated, uplink.rx_info)
    if believed is not None and not times.YEAR_2000 <= believed <= times.LATEST:
        believed = None
    link = _link_facts(uplink)
    if uplink.time and stated != believed:
        link["disbelieved_time"] = uplink.time.isoformat()
    return Arrival(
        "lorawan",
        sender,
        uplink.data or b"",
        port=uplink.f_port,
        path_time=believed,
        link=link,
        message_id=f"{uplink.dev_addr.lower()}/{uplink.f_cnt}/{uplink.f_port}",
        id_window=_REPEAT_WINDOW,
    )


def _believed_time(stated: int | None, receptions: list[_Reception]) -> int | None:
    """The event's time may be whatever any one radio gateway claimed."""
    server_times = [times.from_datetime(each.ns_time) for each in receptions if each.ns_time]
    if not server_times:
        return stated if stated is not None and stated >= _CHIRPSTACK_4_RELEASED else None
    if stated is not None and abs(stated - min(server_times)) <= _MAX_RADIO_DRIFT:
        return stated
    return min(server_times)


def _link_facts(uplink: _Uplink) -> dict[str, Any]:
    link: dict[str, Any] = {"f_cnt": uplink.f_cnt, "dr": uplink.dr}
    if uplink.tx_info.frequency:
        link["frequency"] = uplink.tx_info.frequency
    if uplink.rx_info:
        best = max(uplink.rx_info, key=lambda reception: reception.rssi)
        link |= {"rssi": best.rssi, "snr": best.snr, "radio": best.gateway_id}
        link["radios"] = len(uplink.rx_info)
    return link


def build(table: Table, context: SourceContext) -> Subscriber:
    topic = check_filter(table, "topic", table.text("topic") or DEFAULT_TOPIC)
    if topic.endswith(("#", "/event/+")):
        fix = f'Subscribe to uplinks alone, as in "{DEFAULT_TOPIC}".'
        raise table.fault("topic", "takes in events that are not uplinks", fix)

    def interpret(message: Message) -> Arrival:
        return read_uplink(message.payload)

    return Subscriber(read_broker(table, context), topic, interpret, default_profile=None)
