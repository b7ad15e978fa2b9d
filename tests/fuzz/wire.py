"""What a gateway sends to a receiver, and is sent back."""

import io
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from tests.fuzz import keeping
from tests.fuzz.oracles import check_record, packed
from tests.fuzz.table import Target
from tests.support.inline import NOW
from waystation.derive import forms
from waystation.model import Delivery, Device, Record, Twin
from waystation.upstreams.interface import Pulse
from waystation.wire import bundles, columns, messages, sketches
from waystation.wire.batches import BatchDecoder, BatchEncoder, Received
from waystation.wire.messages import Heading, Hello, ProtocolError, Reply, Welcome
from waystation.wire.sealing import Seal

_ZSTD_FRAME = b"\x28\xb5\x2f\xfd\x00\x00"
_DEVICES = {0: Device(0, "0123456789", "a", ("imei:300000000000001",))}
_PULSE = Pulse(NOW, "ntp", 1, NOW, 0, 0, failing={"a": "b"}, interval=1000)


def _record(kind, values, at=NOW, **changes):
    record = Record(0, kind, at, 0, at, "device", at, values, [Delivery("mqtt", "s", NOW)])
    return replace(record, **changes)


def _pages():
    place = {"lat": 1.5, "lon": 2.25}
    detail = {"twins": (Twin(1, 1, NOW, 5),), "precision": {"lat": 1}, "reason": "x", "skew": 1}
    deliveries = [Delivery("lorawan", "s", NOW, NOW, count=2, last_seen_at=NOW)]
    results = {
        "rollup": forms.Rollup(NOW, 1.0, False, {"a": [1, 2, 2, 2, 2, 0]}),
        "gap": forms.Gap(NOW, 1),
        "trip": forms.Segment(NOW, False, 0, 1.0, 2.0, 3.0, 4.0),
        "alarm": forms.Alarm(None, "r", "dark", NOW),
    }
    return [
        [_record("measurement", {"a": 1.5}), _record("measurement", {"a": 2}, NOW + 1)],
        [_record("position", place, deliveries=deliveries, uncurated=1, curated_at=NOW, **detail)],
        [_record("event", {"a": ["b", {"c": None}]})],
        [_record("liveness", {"liveness": "dark"})],
        *([_record(kind, msgspec.to_builtins(form))] for kind, form in results.items()),
    ]


def batch(_):
    """Unless the input begins as a zstd frame does, it goes into one as a raw block."""

    def run(data):
        if not data.startswith(_ZSTD_FRAME[:4]):
            data = _ZSTD_FRAME + (len(data) << 3).to_bytes(3, "little") + data
        try:
            sent = BatchDecoder("north").decode(data)
        except ProtocolError:
            return None
        if isinstance(sent, Pulse):
            assert msgspec.json.decode(msgspec.json.encode(sent), type=Pulse) == sent
            return None
        for record in sent.records[:4]:
            check_record(record)
        return sent

    zipped = [BatchEncoder("north").encode(page, _DEVICES, 1, NOW) for page in _pages()]
    plain = [messages.Decompressor().decompress(each) for each in zipped]
    return Target(run, [*plain, packed(_PULSE), zipped[0]], keeping.batches)


def column(_):
    """Whatever decodes to numbers in range must encode and decode to the very same."""

    def run(data):
        try:
            sent = messages.decode(data, columns.Column)
            found = columns.decode(sent, max(len(sent) - 1, 1) if type(sent) is list else 2)
        except (ProtocolError, ValueError):
            return
        if all(type(each) in (int, float) and abs(each) < 2**63 for each in found):
            again = msgspec.msgpack.decode(packed(columns.encode(found)))
            assert repr(columns.decode(again, len(found))) == repr(found)

    lists = ([21.5, 21.6], [21.5, 21], [7, 7], [1, 2], [0.1 + 0.2, -0.0], ["a", None])
    return Target(run, [packed(columns.encode(each)) for each in lists])


def greeting(_):
    sent = [Hello("a", "b", "c", "d"), Heading("a", "b", "c", NOW), Welcome(1, 2, NOW)]
    sent += [Reply(NOW, 1, ["0123456789"], "why")]

    def run(data):
        for each in sent:
            with suppress(ProtocolError):
                found = messages.decode(data, type(each))
                assert messages.decode(packed(found), type(each)) == found

    return Target(run, [*map(packed, sent)])


def sketch(_):
    """An input that its seal refuses is read as though it had been sealed."""
    seals = {b"\xa0": Seal("ridge-1", None), b"\xa1": Seal("ridge-1", "k" * 32)}

    def run(data):
        if seal := seals.get(data[:1]):
            with suppress(sketches.UnusableError):
                data = seal.open(data)
        try:
            found = sketches.decode(data, "sky", NOW)
        except sketches.UnusableError:
            return None
        for record in found.records[:4]:
            check_record(record)
        devices = {n: Device(n, uid, uid) for n, uid in enumerate(found.uids)}
        return Received(0, NOW, found.records, devices)

    pages = [*_pages()[1:3], [_record("event", {"a": "b" * 40}, precision={"a": 1})]]
    pages += [[_record("position", {"lat": n % 2, "lon": n}, NOW + n) for n in range(3)]]
    bodies = [sketches.encode(page, _DEVICES, sketches.GRADES[0]) for page in pages]
    return Target(run, bodies + [each.close(bodies[0]) for each in seals.values()], keeping.batches)


def bundle(_):
    """Unless the input begins as a bundle does, it is parts between | signs, to be checksummed."""
    heading, ending = Heading("a", "b", "c", NOW), bundles.Ending(1, 2)

    def write(data):
        writer = bundles.Writer(file := io.BytesIO(), heading)
        for part in data.split(b"|", 4):
            writer.add(part)
        return file.getvalue()

    def run(data):
        file = io.BytesIO(data if data.startswith(bundles.MAGIC[:4]) else write(data))
        with suppress(ProtocolError):
            reader = bundles.Reader(file)
            assert bundles.find_damage(reader) or not file.read()
            packed((reader.heading, reader.ending))

    parts = b"batch||" + packed(ending)
    return Target(run, [parts, write(parts)])
