"""The parts of ChirpStack v4's events that we use. Zero values may be left out."""

from typing import Any

from msgspec import Struct, field

from waystation.transports.lorawan.uplinks import Moment, Port, Unsigned


class RxInfo(Struct, rename="camel"):
    gateway_id: str = ""
    ns_time: Moment | None = None
    rssi: float = 0
    snr: float = 0


class TxInfo(Struct):
    frequency: Unsigned = 0


class DeviceInfo(Struct, rename="camel"):
    dev_eui: str


class Event(Struct, rename="camel"):
    device_info: DeviceInfo
    time: Moment | None = None


class Uplink(Event):
    dev_addr: str = ""
    dr: Unsigned = 0
    f_cnt: Unsigned = 0
    f_port: Port = 0
    data: bytes | None = None
    object: Any = None
    rx_info: list[RxInfo] = field(default_factory=list)
    tx_info: TxInfo = field(default_factory=TxInfo)
    join_server_context: Any = None
