"""The uplink half of Semtech's UDP packet forwarder protocol, versions 1 and 2."""

import base64
from contextlib import suppress
from typing import Any, Final

import msgspec
from msgspec import Struct

from waystation import times
from waystation.transport import Arrival
from waystation.transports.lorawan import phy, uplinks

PUSH_DATA: Final = 0
# A link fact of a sealed frame: our clock when it came. It may be opened much later.
HEARD_AT: Final = "heard_at_ms"
MAX_PACKETS: Final = 255
_ANSWERS: Final = {PUSH_DATA: b"\x01", 2: b"\x04"}
_TX_ACK: Final = 5
_HEADER_SIZE: Final = 12
_KEPT_OF_GARBAGE: Final = 256
_UNOPENED: Final = "no key in the config opens it, or it was repeated too often"
_FAULTS: Final = (ValueError, msgspec.DecodeError, RecursionError)


class _Packet(Struct):
    """Vendors vary, and an odd link fact must not cost the frame."""

    data: str
    stat: int
    time: Any = None
    freq: Any = None
    datr: Any = None
    rssi: Any = None
    lsnr: Any = None
    rsig: Any = None


class _Push(Struct):
    rxpk: list[msgspec.Raw] | None = None


_decode_push = msgspec.json.Decoder(_Push).decode
_decode_packet = msgspec.json.Decoder(_Packet).decode


def answer(datagram: bytes) -> bytes | None:
    kind = _kind(datagram)
    return datagram[:3] + _ANSWERS[kind] if kind in _ANSWERS else None


def read(datagram: bytes, now: int) -> list[Arrival]:
    """Its frames, still sealed. Those that failed the radio's CRC are noise, and are left out."""
    kind = _kind(datagram)
    if kind is None:
        return [_garbage(datagram, "it is not from a Semtech packet forwarder")]
    if kind != PUSH_DATA:
        return []
    try:
        packets = _decode_push(datagram[_HEADER_SIZE:].rstrip(b"\0")).rxpk or []
    except _FAULTS as error:
        return [_garbage(datagram, f"its JSON is not a packet forwarder's: {error}")]
    if len(packets) > MAX_PACKETS:
        return [_garbage(datagram, f"it has more than {MAX_PACKETS} packets")]
    radio = datagram[4:_HEADER_SIZE].hex()
    return [arrival for each in packets if (arrival := _read_packet(each, radio, now))]


def _kind(datagram: bytes) -> int | None:
    sound = len(datagram) >= _HEADER_SIZE and datagram[0] in (1, 2)
    return datagram[3] if sound and datagram[3] in (*_ANSWERS, _TX_ACK) else None


def _garbage(data: bytes, problem: str) -> Arrival:
    return Arrival("lorawan", None, data[:_KEPT_OF_GARBAGE], problem, unvouched=True)


def _read_packet(text: msgspec.Raw, radio: str, now: int) -> Arrival | None:
    try:
        packet = _decode_packet(text)
        if packet.stat != 1:
            return None
        digits = packet.data.rstrip("=")
        payload = base64.b64decode(digits + "=" * (-len(digits) % 4), b"-_", validate=True)
    except _FAULTS as error:
        return _garbage(bytes(text), f"a packet in it is unreadable: {error}")
    try:
        sender = f"dev_addr:{phy.parse(payload).dev_addr:08x}"
    except phy.FrameError as error:
        return _garbage(payload, str(error))
    link = _link_facts(packet, radio) | {HEARD_AT: now}
    arrival = Arrival("lorawan", sender, payload, link=link, note=_UNOPENED, unvouched=True)
    if packet.time is not None:
        with suppress(msgspec.ValidationError):
            claim = msgspec.convert(packet.time, uplinks.Moment)
            if uplinks.is_believable(claim, now):
                arrival.path_time = times.from_datetime(claim)
            else:
                link["disbelieved_time"] = claim.isoformat()
    return arrival


def _link_facts(packet: _Packet, radio: str) -> dict[str, Any]:
    antennas = packet.rsig if type(packet.rsig) is list else []
    levels = [(each.get("rssic"), each.get("lsnr")) for each in antennas if type(each) is dict]
    heard = [
        uplinks.Reception(radio, _number(rssi), _number(snr))
        for rssi, snr in levels or [(packet.rssi, packet.lsnr)]
    ]
    link = uplinks.radio_facts(heard, round((_number(packet.freq) or 0) * 10**6))
    del link["radios"]  # each radio's copy is an event of its own
    if type(packet.datr) in (str, int):
        link["data_rate"] = str(packet.datr)[:16]
    return link


def _number(value: Any) -> float | None:
    return value if type(value) in (int, float) and abs(value) < 10**6 else None
