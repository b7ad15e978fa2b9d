"""ChirpStack v4's events in protobuf. Its own package for them would bring in all of gRPC."""

from datetime import UTC, datetime
from typing import Any, Final

from google.protobuf import descriptor_pb2, message_factory, struct_pb2, timestamp_pb2
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from waystation.transports.lorawan.chirpstack_events import (
    DeviceInfo,
    Event,
    RxInfo,
    TxInfo,
    Uplink,
)

_Field = descriptor_pb2.FieldDescriptorProto
_TIME: Final = "google.protobuf.Timestamp"
# Each field's number and type: a scalar's, a message's name, or that in a list if it repeats.
_MESSAGES: Final[dict[str, dict[str, tuple[int, Any]]]] = {
    "DeviceInfo": {"dev_eui": (8, _Field.TYPE_STRING)},
    "TxInfo": {"frequency": (1, _Field.TYPE_UINT32)},
    "RxInfo": {
        "gateway_id": (1, _Field.TYPE_STRING),
        "rssi": (6, _Field.TYPE_INT32),
        "snr": (7, _Field.TYPE_FLOAT),
        "ns_time": (17, _TIME),
    },
    "JoinServerContext": {},
    "Event": {"time": (2, _TIME), "device_info": (3, "DeviceInfo")},
    "Log": {"time": (1, _TIME), "device_info": (2, "DeviceInfo")},
    "Uplink": {
        "time": (2, _TIME),
        "device_info": (3, "DeviceInfo"),
        "dev_addr": (4, _Field.TYPE_STRING),
        "dr": (6, _Field.TYPE_UINT32),
        "f_cnt": (7, _Field.TYPE_UINT32),
        "f_port": (8, _Field.TYPE_UINT32),
        "data": (10, _Field.TYPE_BYTES),
        "object": (11, "google.protobuf.Struct"),
        "rx_info": (12, ["RxInfo"]),
        "tx_info": (13, "TxInfo"),
        "join_server_context": (15, "JoinServerContext"),
    },
}


def _message_classes() -> dict[str, Any]:
    pool = DescriptorPool()
    file = descriptor_pb2.FileDescriptorProto(name="events.proto", syntax="proto3")
    for known in (struct_pb2.DESCRIPTOR, timestamp_pb2.DESCRIPTOR):
        pool.AddSerializedFile(known.serialized_pb)
        file.dependency.append(known.name)
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            field = message.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
            if isinstance(kind, list):
                field.label, kind = _Field.LABEL_REPEATED, kind[0]
            if isinstance(kind, str):
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kind
    pool.Add(file)
    descriptors = {name: pool.FindMessageTypeByName(name) for name in _MESSAGES}
    return {name: message_factory.GetMessageClass(each) for name, each in descriptors.items()}


_CLASSES: Final = _message_classes()


def parse(kind: str, body: bytes) -> Event:
    """Raises `ValueError` if it is no event of that kind."""
    try:
        message = _CLASSES[{"up": "Uplink", "log": "Log"}.get(kind, "Event")].FromString(body)
    except DecodeError:
        raise ValueError("it is neither JSON nor protobuf") from None
    device, time = DeviceInfo(message.device_info.dev_eui), _moment(message, "time")
    if kind != "up":
        return Event(device, time)
    if message.f_port > 255:
        raise ValueError("its fPort is over 255")
    return Uplink(
        device,
        time,
        message.dev_addr,
        message.dr,
        message.f_cnt,
        message.f_port,
        message.data,
        _object(message.object),
        [RxInfo(rx.gateway_id, _moment(rx, "ns_time"), rx.rssi, rx.snr) for rx in message.rx_info],
        TxInfo(message.tx_info.frequency),
        message.HasField("join_server_context"),
    )


def _moment(message: Any, name: str) -> datetime | None:
    try:
        return getattr(message, name).ToDatetime(UTC) if message.HasField(name) else None
    except ValueError:
        return None


def _object(struct: Any) -> dict[str, Any]:
    """protobuf's own conversion refuses NaN, which codecs do return."""
    return {name: _value(value) for name, value in struct.fields.items()}


def _value(value: Any) -> Any:
    match kind := value.WhichOneof("kind"):
        case None | "null_value":
            return None
        case "struct_value":
            return _object(value.struct_value)
        case "list_value":
            return [_value(item) for item in value.list_value.values]
    return getattr(value, kind)
