"""What people and their programs write: queries, times, lists and maps."""

import base64
import os
import zlib
from contextlib import suppress

from tests.fuzz.oracles import check_time, packed
from tests.fuzz.table import Target
from tests.support.inline import NOW, InlineReceiver
from waystation import identity, times
from waystation.config.table import Table
from waystation.derive.alarms.fences import read_fence
from waystation.errors import UserError
from waystation.naming.device_list import read_list
from waystation.receiver.api import cursors, parameters
from waystation.receiver.api.problems import ApiError
from waystation.upstreams.thingsboard.limits import Limits, Stated

FENCE = b'{"type":"Polygon","coordinates":[[[0,0],[1,0.5],[0,1]]]}'


def rewriter(path):
    """A function that replaces a file's content, and is quicker than opening it each time."""
    file = path.open("wb", buffering=0)

    def rewrite(data):
        file.truncate(os.pwrite(file.fileno(), data, 0))

    return rewrite


def cursor(folder):
    """The input is tried as a cursor's body, or if it is ASCII, as its text."""
    node = InlineReceiver(folder)
    walk = cursors.Walk(node.store, cursors.InTime, "question", [1])

    def run(data):
        text = data if data.isascii() else base64.urlsafe_b64encode(data + _crc(data))
        with suppress(ApiError):
            assert all(abs(number) <= 2**62 for number in walk.resume(text.decode()))

    text = walk.cursor_at((NOW, 1)).encode()
    return Target(run, [text, base64.urlsafe_b64decode(text + b"==")[:-4]], close=node.close)


def _crc(data):
    return zlib.crc32(data).to_bytes(4)


def query(_):
    kinds = (parameters.RecordsQuery, parameters.DerivedQuery, parameters.ChangesQuery)

    def run(data):
        pairs = [each.partition("=")[::2] for each in data[1:].decode(errors="replace").split("&")]
        with suppress(ApiError):
            found = parameters.parse(kinds[sum(data[:1]) % len(kinds)], {}, pairs)
            packed(found)
            if hasattr(found, "span"):
                start, end = found.span()
                assert times.EARLIEST <= start < end <= times.LATEST + 1

    seeds = [b"\0from=2026-07-01", b"\0until=2026-08-01T06:00 02:00", b"\0limit=5&all=true"]
    return Target(run, [*seeds, b"\1kind=rollup&window=1h", b"\2wait=1", b"\2device=a&device=b"])


def time(_):
    """Times, durations, sizes and record keys."""

    def run(data):
        text = data.decode(errors="surrogateescape")
        with suppress(ValueError):
            moment = times.parse_moment(text)
            assert times.parse_moment(times.format_time(moment)) == moment
        with suppress(ValueError):
            assert times.format_duration(times.parse_duration(text))
        if text.endswith(("b", "B")):
            with suppress(UserError):
                assert Table({"size": text}).size("size", 1) >= 1
        packed(identity.parse_key(text))

    seeds = [b"2026-07-01", b"2026-07-01T06:00:00.5+02:00", b"1.5h 30m", b"1.5GiB"]
    return Target(run, [*seeds, b"0123456789-m1783000000000-1f"])


def limits(_):
    heard = Limits(Stated())

    def run(data):
        heard.hear(data)
        assert heard.max_payload > 0 and heard.stated.window > 0 and heard.devices.most_points > 0
        assert heard.devices.ready_at(1000) < float("inf")

    rates = b'{"messages":"100:1,2000:60","telemetryDataPoints":"5:1"}'
    seeds = [b'{"maxPayloadSize":65536,"maxInflightMessages":100}']
    return Target(run, seeds + [b'{"%sateLimits":%s}' % (n, rates) for n in (b"r", b"gatewayR")])


def geofence(folder):
    rewrite = rewriter(folder / "area.geojson")

    def run(data):
        rewrite(data)
        with suppress(UserError):
            fence = read_fence(Table({"area": "area.geojson"}, "", folder), "area")
            fence.contains(0.5, 0.25)
            fence.is_near(90, 0, 1000)

    many = b'{"type":"MultiPolygon","coordinates":[[[[179,0,5],[181,0],[180,0]]]]}'
    return Target(run, [FENCE, b'{"type":"","features":[{"type":"","geometry":%s}]}' % many])


def device_list(_):
    def run(data):
        with suppress(UserError):
            for entry in read_list(data.decode(errors="replace"), None, None).entries.values():
                packed(entry)
                for posting in entry.postings:
                    check_time(posting.start)
                    check_time(posting.end)

    seeds = [b"name,eui\na,0011223344556677", b'name;mac;heartbeat\n"a";d4:e2:33:0a:1b:2c;1h']
    return Target(run, [*seeds, b"name,animal,from,to\na,b,2026-07-01 06:00Z,46300"])
