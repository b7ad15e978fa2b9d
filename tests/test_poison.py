"""Extreme numbers, text and times spoil no batch, on any path, in any store or at any upstream."""

import json
from contextlib import ExitStack

import trio

from tests.support import probing, rigs
from tests.support.inline import NOW, InlineReceiver
from tests.support.processes import wait_until
from tests.support.targets import KINDS, server_of
from waystation import plugins, times
from waystation.cli.common import load_config
from waystation.config.table import Table
from waystation.derive import tracks
from waystation.derive.plan import Plan
from waystation.packing import Detail, PackedDelivery, Shape
from waystation.profile import Frame
from waystation.receiver.loading import Loader
from waystation.store.tokens import Grant
from waystation.times import EARLIEST, LATEST
from waystation.wire import messages
from waystation.wire.batches import BatchDecoder
from waystation.wire.messages import ProtocolError

DERIVE = '[derive]\nrollups = ["1m", "1d"]\ntracks = true\n'
# A BLE profile reads no JSON, and test_ble_sensors.py gives each of them any bytes.
PATHS = [name for name in rigs.PATHS if name != "ble"]
BAD_VALUES = [
    b'"a": NaN, "b": Infinity, "c": -1e999',
    b'"d": 18446744073709551616, "e": -9223372036854775809',
    b'"f": 18446744073709551615, "g": -9223372036854775808',
    b'"h": 1.7976931348623157e308, "i": -1.7976931348623157e308, "j": 5e-324',
    b'"k": "\xff\xfe", "\xff": 1, "l": "\\ud800", "m": "\\u0000"',
    b'"o": [NaN], "p": {"\\u0000": [1e308, 18446744073709551615]}',
    b'"lat": 90, "lon": -180, "alt": 1e308, "speed": 1e308, "accuracy": 18446744073709551615',
    b'"sent_ts": 1e308, "true_ts": -1e308, "id": 1e999',
]
BAD_TIMES = [b"NaN", b"-1e999", b"9" * 40, b"-1", b"%d" % LATEST, b'"0001-01-01T00:00:00+23:59"']


def play(config, name, payloads):
    build = plugins.load("simulators", config.source_types[name])
    simulator = build(config.sources[name], config.devices["probe"])
    port, first = 1 if simulator.path == "lorawan" else None, times.now() - 60_000
    frames = [Frame(p, simulator.path, port, first + 1000 * n) for n, p in enumerate(payloads)]

    async def send_all():
        async with simulator.play() as send:
            await send(frames)

    trio.run(send_all)


def test_on_every_path_and_at_every_upstream_the_sound_values_arrive(site, broker, postgres):
    with ExitStack() as stack:
        targets = {}
        for kind in set(KINDS) - {"waystation"}:
            targets[kind] = stack.enter_context(server_of(kind)(site.folder))
        receivers = [
            site.receiver(DERIVE).start(),
            site.receiver(DERIVE, database=postgres.url, name="fleet").start(),
        ]
        only_readings = 'types = ["position", "measurement"]\n'
        upstreams = [each.settings(name=kind) + only_readings for kind, each in targets.items()]
        upstreams += [site.upstream(url=r.url, name=r.config.stem) for r in receivers]
        sources = rigs.rig(site, PATHS, "probe", 'profile = "json"', broker)
        gateway = site.gateway(DERIVE + "".join(upstreams) + sources).start()
        rigs.wait_until_ready(gateway, PATHS)
        config, first, sound = load_config(gateway.config, links=True), times.now() - 10**7, []
        for name in PATHS:
            payloads = [b'{"ts": %s, "n": -1}' % each for each in BAD_TIMES]
            for each in BAD_VALUES:
                sound.append(n := len(sound))
                payloads.append(b'{"ts": %d, "n": %d, %s}' % (first + 1000 * n, n, each))
            play(config, name, payloads)

        def numbers(daemon):
            return sorted(each["values"]["n"] for each in probing.records(daemon))

        for daemon in (gateway, *receivers):
            wait_until(lambda daemon=daemon: numbers(daemon) == sound)
        gateway.wait_until_delivered()
        assert gateway.ask("set-aside") == []
        for kind, target in targets.items():
            wait_until(lambda target=target: len(target.readings()) >= len(sound))
            assert sorted(each.values["n"] for each in target.readings()) == sound, kind
        ours, *theirs = (
            {r["key"]: (r["time"], r["values"]) for r in probing.records(each, invalid_too=True)}
            for each in (gateway, *receivers)
        )
        assert theirs == [ours, ours]
        assert "failed on it" not in gateway.log


def batch(kind="measurement", names=("a",), sent_at=NOW, **columns):
    fields = {"device": 0, "key_time": 0, "ingested_at": 0, "values": [1] * len(names)} | columns
    shape = Shape(kind, "device", names, "mqtt", "sensors")
    group, devices = messages.Group(0, 1, **fields), [messages.DeviceEntry("probe")]
    return messages.encode(messages.Batch(1, sent_at, [group], devices, [shape]))


def one(value):
    return [None, value]


def place(lat, lon, **columns):
    return batch("position", ("lat", "lon"), values=[one(lat), one(lon)], **columns)


SPAN = LATEST - EARLIEST
EXTREME_BATCHES = {
    "nan": batch(values=[one(float("nan"))]),
    "nested infinity": batch(values=[one({"a": [float("inf")]})]),
    "largest": batch(names=("a", "b"), values=[2**64 - 1, one(1.7976931348623157e308)]),
    "sum past 64 bits": batch(values=[[0, 2**64 - 1]], key_time=1, revision=2**62),
    "not UTF-8": batch(values=[one("??")], key_time=2).replace(b"??", b"\xff\xfe"),
    "name not UTF-8": batch(names=("??",), key_time=3).replace(b"??", b"\xff\xfe"),
    "nul": batch(values=[one("\0")], key_time=4, detail=one(Detail(reason="\0"))),
    "one name twice": batch(names=("a", "a"), key_time=5),
    "the last moment": batch(sent_at=LATEST),
    "the first moment": batch(key_time=EARLIEST - NOW),
    "1970": batch(sent_at=0),
    "time far from its key": batch(key_time=6, time=LATEST - NOW - 6),
    "no time though valid": batch(key_time=7, time=None),
    "skew": batch(key_time=8, detail=one(Detail(skew=SPAN))),
    "twins": batch(key_time=9, detail=one(Detail(twins=[(2**62, 2**62, 0, SPAN, -SPAN)]))),
    "count": batch(detail=one(Detail([PackedDelivery("file", "\0", 0, count=2**62)]))),
    "a place off the earth": place(1e308, -1e308),
    "a place in words": place("north", None, key_time=1),
    "a place at the last moment": place(1, 2, sent_at=LATEST),
    "a position with no place": batch("position", key_time=2),
    "a liveness that is none": batch("liveness", ("liveness",), values=[one([1])]),
}


def test_a_native_batch_is_refused_or_can_be_stored_derived_and_shown(tmp_path, database_url):
    refused = set()
    with InlineReceiver(tmp_path, url=database_url) as receiver:
        store, config = receiver.store, receiver.config
        config.plan = Plan(True, (times.MINUTE, times.DAY), tracks.read_rules(Table({})))
        loader = Loader(store, config, Grant("gateway", "ridge-1"), "north", "store", "hq")
        for name, plain in [*EXTREME_BATCHES.items(), ("sound", batch(key_time=10**6))]:
            try:
                sent = BatchDecoder("north").decode(messages.Compressor().compress(plain))
            except ProtocolError:
                refused.add(name)
            else:
                loader.load(sent, NOW)
                receiver.derive()
                json.dumps(receiver.records(), allow_nan=False).encode()
        assert NOW + 10**6 in [each.time for each in receiver.stored()]
    assert refused >= {"nan", "nested infinity", "not UTF-8", "name not UTF-8"}
    assert not refused & {"largest", "nul", "sound"}
