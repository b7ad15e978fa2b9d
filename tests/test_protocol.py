"""A receiver written from docs/protocol.md alone, with another msgpack, takes a real gateway."""

import itertools
import json
import sys
from functools import partial
from hashlib import blake2b

import msgpack
import trio
from trio_websocket import ConnectionClosed, serve_websocket

from tests.support import collar
from tests.support.inline import COLLAR
from waystation.times import format_time, now

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def filled(array, required, *defaults):
    return array + list(defaults[len(array) - required :])


def column(encoded, count):
    if not isinstance(encoded, list):
        return [encoded] * count
    mode, *rest = encoded
    if mode is None:
        return rest
    sums = list(itertools.accumulate(rest))
    return [number / 10 ** (abs(mode) - 1) for number in sums] if mode else sums


def uid_of(device, site):
    name, hardware, uid = filled(device, 1, [], None)
    hashed = blake2b(msgpack.packb(hardware[:1] or [site, name]), digest_size=6).digest()
    return uid or f"{int.from_bytes(hashed) >> 1 & (2**40 - 1):010x}"


def records_of(group, sent_at, devices, shapes, site):
    shape, count, device, key_time, ingested_at, values, *rest = filled(group, 6, 0, 0, None, 1, 0)
    shape = shapes[shape]
    columns = [column(each, count) for each in (device, key_time, ingested_at, *rest, *values)]
    for device, base, came, flags, mark, detail, revision, time, *row in zip(*columns, strict=True):
        base += sent_at
        deliveries, _, device_time, _, _ = filled(detail or [], 0, [], [], 0, None, None)[:5]
        key = f"{uid_of(devices[device], site)}-{shape['type'][0]}{base}"
        yield {
            "key": f"{key}-{mark:x}" if mark else key,
            "revision": revision,
            "device": devices[device][0],
            "time": None if time is None else format_time(base + time),
            "time_source": shape["time_source"],
            "device_time": None if shape.get("clockless") else format_time(base + device_time),
            "ingested_at": format_time(sent_at + came),
            "values": dict(zip(shape["names"], row, strict=True)),
            "valid": not flags & 31,
            "paths": [delivery[0] for delivery in deliveries] or [shape["path"]],
        }


async def receive(records, request):
    link = await request.accept(subprotocol="waystation.v1")
    site = msgpack.unpackb(await link.get_message())["site"]
    await link.send_message(msgpack.packb({"received": 0, "batches": 0}))
    stream, devices, shapes = zstd.ZstdDecompressor(), [], []
    try:
        while True:
            batch = msgpack.unpackb(stream.decompress(await link.get_message()))
            if isinstance(batch, dict):
                await link.send_message(msgpack.packb({"time": now()}))
                continue
            through, sent_at, groups, more_devices, more_shapes, reset = filled(
                batch, 3, [], [], False
            )
            devices = ([] if reset else devices) + more_devices
            shapes = ([] if reset else shapes) + more_shapes
            for group in groups:
                records |= {r["key"]: r for r in records_of(group, sent_at, devices, shapes, site)}
            await link.send_message(msgpack.packb(through))
    except ConnectionClosed:
        pass


async def test_the_documented_protocol_is_the_real_one(site, nursery):
    received = {}
    await nursery.start(serve_websocket, partial(receive, received), "127.0.0.1", site.port, None)
    gateway = site.gateway(site.upstream() + COLLAR + "[devices.probe]\n")
    timed = [{"ts": 1782972040000 + n, "t": 21 + n / 10, "n": n, "s": "é"} for n in range(5)]
    logs = [
        ("probe", json.dumps([*timed, {"flat": 1}, {"ts": "soon", "a": 1}])),
        ("collar-7", f"0d{collar.short_fix(1778392842, -23.5, 31.5).hex()}"),
        ("collar-7", f"02{collar.full_fix(1778392840, -23.5, 31.5).hex()}"),
    ]

    def play():
        gateway.start()
        for device, text in logs:
            gateway.ask("import", "-", "--device", device, input=text)
            gateway.wait_until_delivered()
        return gateway.records("--all")

    expected = await trio.to_thread.run_sync(play)
    assert len(received) == len(expected) == 8
    for record in expected:
        record["paths"] = [delivery["path"] for delivery in record["deliveries"]]
        assert received[record["key"]].items() <= record.items()
