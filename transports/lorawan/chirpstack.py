"""The `chirpstack` source: ChirpStack v4's events, in JSON or protobuf, by MQTT or web hook."""

from datetime import datetime
from typing import Final

import msgspec

from waystation import identity, times
from waystation.config.table import Table
from waystation.transport import Arrival, Source, SourceContext
from waystation.transports.lorawan import server, uplinks
from waystation.transports.lorawan.chirpstack_events import Event, Uplink

DEFAULT_TOPIC: Final = "application/+/device/+/event/up"
_DEVICE_EVENTS: Final = frozenset({"up", "join", "status", "log", "location", "ack", "txack"})
_CHIRPSTACK_4_RELEASED: Final = 2022


def read_uplink(body: bytes) -> Arrival:
    return read_event("up", body)


def read_event(kind: str, body: bytes) -> Arrival:
    """A body does not say which kind of event it is."""
    note = f"it is not an uplink, but {kind[:40]!r}"
    if kind not in _DEVICE_EVENTS:
        return server.kept_whole(body, note=note)
    try:
        event = _parse(kind, body)
    except (*server.JSON_FAULTS, ValueError) as error:
        return server.kept_whole(body, problem=f"it is not a ChirpStack v4 {kind} event: {error}")
    sender = identity.hardware_id("dev_eui", event.device_info.dev_eui)
    if sender is None:
        return server.kept_whole(body, problem="its devEui is not 16 hex digits")
    if not isinstance(event, Uplink):
        arrival = server.kept_whole(body, sender, note=note)
        arrival.path_time = uplinks.plausible_time(event.time)
        return arrival
    if event.join_server_context:
        return server.kept_whole(body, sender, problem="its payload is encrypted for a join server")
    return _arrival(sender, event)


def _parse(kind: str, body: bytes) -> Event:
    if server.is_json(body):
        return msgspec.json.decode(body, type=Uplink if kind == "up" else Event)
    from waystation.transports.lorawan import chirpstack_protobuf  # few need it, and it is large

    return chirpstack_protobuf.parse(kind, body)


def _arrival(sender: str, event: Uplink) -> Arrival:
    heard = [uplinks.Reception(rx.gateway_id, rx.rssi, rx.snr) for rx in event.rx_info]
    link = {"dr": event.dr} | uplinks.radio_facts(heard, event.tx_info.frequency)
    time = uplinks.plausible_time(_believed_time(event))
    if event.time and times.from_datetime(event.time) != time:
        link["disbelieved_time"] = event.time.isoformat()
    arrival = uplinks.uplink_arrival(
        sender, event.dev_addr, event.f_cnt, event.f_port, event.data or b"", time, link
    )
    arrival.as_json = server.decoded_as_json(event.object)
    return arrival


def _believed_time(event: Uplink) -> datetime | None:
    """The event's time may be whatever any one radio gateway claimed."""
    stated = event.time
    servers = min((rx.ns_time for rx in event.rx_info if rx.ns_time), default=None)
    if servers is None:
        return stated if stated and stated.year >= _CHIRPSTACK_4_RELEASED else None
    if stated and uplinks.is_believable(stated, times.from_datetime(servers)):
        return stated
    return servers


def read_message(topic: str, body: bytes) -> Arrival:
    """Operators can change the topics. One that names no other kind is taken for an uplink's."""
    *levels, last = topic.split("/")
    if levels[-3:-2] == ["gateway"] and levels[-1] in ("event", "state", "command"):
        return server.kept_whole(body, note="it is not about a device")
    names_kind = last in _DEVICE_EVENTS or levels[-1:] in (["event"], ["command"])
    return read_event(last if names_kind else "up", body)


def _read_post(query: dict[str, str], body: bytes) -> Arrival:
    return read_event(query.get("event", "up"), body)


def build(table: Table, context: SourceContext) -> Source:
    if table.text("topic") == "#":
        fix = f'Subscribe to the devices\' events alone, as in "{DEFAULT_TOPIC}".'
        raise table.fault("topic", "takes in all of the radios' traffic as well", fix)
    dialect = server.Dialect(DEFAULT_TOPIC, None, read_message, _read_post)
    return server.build_source(table, context, dialect)
