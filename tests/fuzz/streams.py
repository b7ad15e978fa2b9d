"""Readers of byte streams. Where they promise it, a cut in the stream must change nothing."""

import io
from contextlib import suppress
from functools import partial

from tests.fuzz import keeping
from tests.fuzz.oracles import check_time, packed
from tests.fuzz.profiles import examples, with_nmea_checksums
from tests.fuzz.table import Target
from waystation.config.gateway import read_profile
from waystation.config.table import Table
from waystation.errors import LinkError, UserError
from waystation.firmware_profiles.modbus.rtu import Request
from waystation.transports.ble.reassembly import Reassembler, split_records
from waystation.transports.framing import read_framing
from waystation.transports.logfile import csvlog, rawlog
from waystation.transports.mqtt.packets import PacketReader, acknowledgements
from waystation.transports.satellite import dialogue
from waystation.transports.satellite.replies import ReplyReader
from waystation.transports.serial import modbus, sdi12

_FRAMINGS = {
    "lines": [{}, {"spelling": "base64"}],
    "nmea": [{"framing": "nmea"}],
    "stuffing": [
        {"framing": framing, "max_frame": 8} | crc
        for framing in ("slip", "cobs")
        for crc in ({}, {"crc": "crc16-xmodem"})
    ],
    "length": [
        {"framing": "length"},
        {"framing": "length", "sync": "aa55", "length_bytes": 4, "length_extra": 2},
        {"framing": "length", "sync": "aa", "crc": "crc16-xmodem", "max_frame": 8},
    ],
}


def framer(_, module):
    """Two bytes choose the framing and the place of the cut."""
    makers = [
        read_framing(Table(options), "line", binary=True, live=live)
        for options in _FRAMINGS[module]
        for live in (True, False)
    ]
    makers += [read_framing(Table({}), "line", binary=False)] * (module == "lines")

    def run(data):
        if len(data) < 2:
            return
        make, cut, stream = makers[data[0] % len(makers)], data[1], data[2:]
        if module == "nmea" and data[0] & 0x80:
            stream = with_nmea_checksums(stream)
        whole = make()
        packed(pieces := whole.feed(stream) + whole.flush())
        if cut < len(stream):
            parts = make()
            assert parts.feed(stream[:cut]) + parts.feed(stream[cut:]) + parts.flush() == pieces

    frames = [b"\x01\0\xc0\xdb"]
    if module == "nmea":
        frames = [frame.payload for _, frame in examples("nmea")]
    numbered = [(n, make()) for n, make in enumerate(makers)]
    return Target(run, [bytes([n, 3]) + each.encode(f) for n, each in numbered for f in frames])


def reassembly(_):
    """The size of a full piece, and then each piece after its length. No byte may be lost."""

    def run(data):
        reassembler, pieces, at = Reassembler(sum(data[:1])), [], 1
        while at < len(data) and len(pieces) < 5:
            pieces.append(data[at + 1 : (at := at + 1 + data[at])])
        frames = [frame for piece in pieces for frame in reassembler.feed(piece)]
        assert b"".join(frames) + reassembler.take_partial() == b"".join(pieces)
        for frame in frames[:1]:
            records, rest = split_records(frame)
            assert frame[:1] + b"".join(records) + rest == frame

    wholes = [bytes([f.port]) + f.payload for _, f in examples("opencollar") if f.path == "lorawan"]
    pieces = [[each[at : at + 20] for at in range(0, len(each), 20)] for each in wholes]
    return Target(run, [b"\x14" + b"".join(bytes([len(p)]) + p for p in each) for each in pieces])


def mqtt_packets(_):
    """The first byte holds the version and the place of the cut."""

    def read(version_5, *parts):
        reader, messages, others = PacketReader(version_5), [], []
        try:
            for part in parts:
                more_messages, more_others = reader.feed(part)
                messages += more_messages
                others += more_others
        except LinkError:
            return None
        return packed(messages), acknowledgements(messages), others

    def run(data):
        (cut, version_5), stream = divmod(sum(data[:1]), 2), data[1:]
        whole = read(version_5, stream)
        assert cut >= len(stream) or read(version_5, stream[:cut], stream[cut:]) == whole

    return Target(run, [b"\x08\x32\x07\0\1t\0\1{}\xd0\0", b"\x09\x39\x08\0\1t\2\1\1{}"])


def modem(_):
    """The first byte chooses a dialogue, and each stretch up to a | answers one request."""
    talks = {
        dialogue.imei: b"0\r\nOK\r\n|300000000000001\r\nOK\r\n",
        dialogue.is_registered: b"+SBDREG:2\rOK\r",
        dialogue.network_time: b"AT-MSSTM\r-MSSTM: 0a1b2c3d\rOK\r",
        dialogue.read: b"\0\2hi\0\xd1\rSBDRING\rOK\r",
        partial(dialogue.load, b"hi"): b"READY\r|0\rOK\r|+SBDSX: 1, 2, 0, -1, 0, 0\rOK\r",
        partial(dialogue.attempt, True): b"+SBDIX: 0, 1, 1, 2, 3, 0\rOK\r|+SBDST:60\rOK\r",
        partial(dialogue.attempt, False): b"+SBDIX: 38,1,2,0,0,0\rOK\r|+SBDLOE:0,90\rOK\r",
    }
    starts = [*talks]

    def run(data):
        talk, reader = starts[sum(data[:1]) % len(starts)](), ReplyReader()
        answers, reply = iter(data[1:].split(b"|")), None
        try:
            while True:
                reply = reader.expect(talk.send(reply))
                reader.feed(next(answers, b""))
                if reply.final is None:
                    reader.give_up()
        except dialogue.ModemError:
            pass
        except StopIteration as end:
            packed(end.value)
            if type(end.value) is int:
                check_time(end.value)
            elif isinstance(end.value, dialogue.Session):
                assert end.value.reason and end.value.pause(1) >= 0

    return Target(run, [bytes([n]) + answers for n, answers in enumerate(talks.values())])


class _File(io.BytesIO):
    name = "log"


def _log(read, profiles, seeds):
    """The first byte chooses the profile."""

    def run(data):
        profile = profiles[sum(data[:1]) % len(profiles)]
        with suppress(UserError):
            packed(arrivals := [each for _, each in read(_File(data[1:]), "name:probe", profile)])
            return arrivals
        return None

    return Target(run, seeds, keeping.arrivals)


def bus_dialogues(_):
    """Like `modem`. However a sensor answers, a poll ends."""
    request = Request(1, 3, 0, 1)
    talks = {
        sdi12.Measurement(b"0", b"M", b"", 1).take: b"00012\r\n|0\r\n|0+1.5\r\n|0-2\r\n",
        sdi12.Measurement(b"0", b"RC0", b"", 1).take: b"0RC0!0+3.14OqZ\r\n",
        partial(modbus.poll, [request] * 2, 1, 0): request.encode() + b"\1\3\2\0\0\xb8\x44|",
    }
    starts = [*talks]

    def run(data):
        talk, answers = starts[sum(data[:1]) % len(starts)](), iter(data[1:].split(b"|"))
        with suppress(StopIteration):
            ask = next(talk)
            for _ in range(100):
                ask.is_enough(received := next(answers, b""))
                assert 0 < ask.seconds < 1000
                ask = talk.send(received)
            raise AssertionError("it asks for ever")

    return Target(run, [bytes([n]) + answers for n, answers in enumerate(talks.values())])


def raw_log(_):
    profiles = [read_profile(Table({}), name) for name in ("json", "opencollar")]
    seeds = [b'\0[\n{"a":1},\n{"a":2}]', b'\0{"a":\n{"a":2}', b"\0{}", b"\1AAEC\n#", b"\x010a0b"]
    return _log(rawlog.read, profiles, seeds)


def csv_log(_):
    profiles = [read_profile(Table({"encoding": each}), "csv") for each in ("utf-8", "utf-16")]
    seeds = [b'\0Title\nts;a\n1;"x\ny"', b"\0time,a\nTS,V\n", b"\1" + "ts,a\n1,2".encode("utf-16")]
    return _log(csvlog.read, profiles, seeds)
