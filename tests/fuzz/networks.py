"""What LoRaWAN and satellite networks send, and heartbeats."""

import struct
from contextlib import suppress
from urllib.parse import urlencode

import msgspec

from tests.fuzz import keeping
from tests.fuzz.oracles import check_arrival, check_time
from tests.fuzz.table import Target
from tests.support import lorawan
from tests.support.chirpstack import uplink
from tests.support.inline import NOW
from waystation.config.gateway import read_profile
from waystation.config.table import Table
from waystation.transport import Arrival
from waystation.transports.heartbeat import formats
from waystation.transports.lorawan import chirpstack, datagrams, phy, tts
from waystation.transports.lorawan.chirpstack_protobuf import _CLASSES
from waystation.transports.satellite import cloudloop, elements, rock7
from waystation.transports.satellite.message import DamageError, Message
from waystation.transports.webhook import Post

_TIME, _EUI, _IMEI = "2026-07-02T13:46:40Z", "0011223344556677", "300000000000001"
_KINDS = ("up", "log", "join")


def _of_arrivals(read, seeds):
    return Target(lambda data: [*map(check_arrival, read(data))], seeds, keeping.arrivals)


def semtech(_):
    def read(datagram):
        datagrams.answer(datagram)
        return datagrams.read(datagram, NOW)

    frame, antennas = lorawan.frame(1, b"hi"), [{"rssic": -90, "lsnr": 1.5}]
    return _of_arrivals(read, [lorawan.push(frame), lorawan.push(frame, time=_TIME, rsig=antennas)])


def lorawan_phy(_):
    """A frame is decrypted whatever its MIC, as a device with the keys can sign anything."""
    session = phy.Session(1, bytes(16), bytes(16))

    def run(data):
        with suppress(phy.FrameError):
            frame = phy.parse(data)
            counter = session.find_counter(frame, [0xFFFF]) or frame.wire_counter
            assert len(session.decrypt(frame, counter)) == len(frame.ciphertext)

    return Target(run, [session.seal(2**32 - 1, 1, b"hello"), bytes(23)])


def _chirpstack(bodies):
    """The first byte chooses the kind of event."""

    def read(data):
        return [chirpstack.read_event(_KINDS[sum(data[:1]) % len(_KINDS)], data[1:])]

    return _of_arrivals(read, [bytes([n]) + body for n in range(len(_KINDS)) for body in bodies])


def chirpstack_json(_):
    return _chirpstack([uplink(_EUI, 1, b"{}", time=_TIME, object={"a": 1.5})[1]])


def chirpstack_protobuf(_):
    time = {"seconds": NOW // 1000, "nanos": 5}
    event = _CLASSES["Uplink"](
        time=time,
        device_info={"dev_eui": _EUI},
        f_port=1,
        data=b"{}",
        rx_info=[{"gateway_id": "a", "rssi": -97, "snr": 7.5, "ns_time": time}],
    )
    bodies = [event.SerializeToString()]
    event.object.update({"a": [1.5, None], "b": {"c": "d"}})
    return _chirpstack([*bodies, event.SerializeToString()])


def the_things_stack(_):
    heard = [{"gateway_ids": {"gateway_id": "a"}, "time": _TIME, "rssi": -97, "snr": 7.5}]
    more = {"rx_metadata": heard, "settings": {"frequency": "868100000"}}
    seeds = [
        lorawan.tts_uplink(_EUI, 1, b"{}", time=_TIME, **more),
        lorawan.tts_uplink(None, 1, b"{}", decoded_payload={"a": 1.5}),
    ]
    return _of_arrivals(lambda body: [tts.read_message(body)], seeds)


def directip(_):
    """Unless the input begins as a message does, it is given that beginning."""

    def read(data):
        reader = elements.MessageReader()
        with suppress(DamageError):
            if reader.feed(data if data.startswith(b"\1\0") else _element(1, data)):
                return [elements.parse(bytes(reader.raw)).arrival()]
        return []

    message = elements.compose(Message(_IMEI, b"{}", NOW, 1))
    return _of_arrivals(read, [message, message[3:] + _element(3, bytes(range(11)))])


def _element(tag, body):
    return struct.pack(">BH", tag, len(body)) + body


def _posts(interpret, seeds):
    return _of_arrivals(lambda body: interpret(Post(body, "", {})), seeds)


def rock7_post(_):
    fields = {"imei": _IMEI, "momsn": 1, "transmit_time": "26-07-02 13:46:40", "data": "7b7d"}
    place = {"iridium_latitude": 1.5, "iridium_longitude": 2, "cep": 3, "iridium_session_status": 0}
    return _posts(
        rock7.interpret, [urlencode(fields).encode(), msgspec.json.encode(fields | place)]
    )


def cloudloop_post(_):
    at = dict(zip(cloudloop.TIME_PARTS, (2026, 7, 2, 13, 46, 40), strict=True))
    place = {"latitude": 1.5, "longitude": 2, "cep": 3}
    bodies = [
        {"sbd": {"imei": _IMEI, "momsn": 1, "sessionAt": at, "location": place}, "message": "e30="},
        {"identity": {"hardware": {"imei": _IMEI}}, "imt": {"messageId": 1, "crcError": True}},
    ]
    return _posts(cloudloop.interpret, [*map(msgspec.json.encode, bodies)])


def heartbeats(_):
    profile = read_profile(Table({"ts_zone": "Europe/Berlin"}), "json")

    def run(data):
        check_time(formats.read_any(data, profile).time)
        if data.startswith(formats.MARK):
            formats.among_data(Arrival("serial", None, data), None, profile)

    seeds = [b"HB", b"HB%d" % NOW, NOW.to_bytes(8), b'{"ts":%d}' % NOW]
    return Target(run, [*seeds, b'{"ts":"%s"}' % _TIME.encode()])
