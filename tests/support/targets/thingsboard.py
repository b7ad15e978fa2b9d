"""A simulated ThingsBoard: its gateway API over MQTT 5, with its casts, limits and silences."""

import contextlib
import json
import re
import socket
import threading
import time
from collections import defaultdict
from decimal import Decimal

from tests.support.broker import free_port
from tests.support.mqtt_wire import packet, read_packet
from tests.support.targets import Reading, Target

TOKEN = "A1_TEST_TOKEN_0123456"
MAX_STRING = 4096
CONNECT, PUBLISH, SUBSCRIBE, PINGREQ = 1, 3, 8, 12
ERROR, OVER_QUOTA, BAD_PAYLOAD = 0x80, 0x97, 0x99


class _Number(str):
    """As it was written, which is what the server judges."""


def parse(payload):
    return json.loads(payload, parse_float=_Number, parse_int=_Number)


def cast(value):
    """What the server stores for a value from `parse`."""
    if isinstance(value, list | dict):
        return _plain(value)
    if not isinstance(value, str):
        return value
    if type(value) is str and len(value) > MAX_STRING:
        raise ValueError("too long")
    if type(value) is str and not re.fullmatch(r"-?\d*\.?\d+", value):
        return value
    number = Decimal(value)
    if number == number.to_integral_value() and ("." not in value or "e" in value.lower()):
        return int(number) if -(2**63) <= number < 2**63 else f"{number:f}"
    return float(number) if number.as_tuple().exponent >= -16 else f"{number:f}"


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return json.loads(value) if isinstance(value, _Number) else value


class _Rates:
    def __init__(self, text):
        pairs = [map(int, rate.split(":")) for rate in (text or "").split(",") if rate]
        self._buckets = [[count, count, seconds] for count, seconds in pairs]
        self._at = time.monotonic()

    def take(self, wanted):
        now = time.monotonic()
        for bucket in self._buckets:
            held, count, seconds = bucket
            bucket[0] = min(held + (now - self._at) * count / seconds, count)
        self._at = now
        if any(bucket[0] < wanted for bucket in self._buckets):
            return False
        for bucket in self._buckets:
            bucket[0] -= wanted
        return True


class _HangUpError(Exception):
    """With the code of a last PUBACK."""


class Server(Target):
    poison = {"n": "x" * (MAX_STRING + 1)}  # noqa: RUF012

    def __init__(self, folder, *, refuses_old=False, rates=None, states_limits=True, **quotas):
        super().__init__(folder, refuses_old=refuses_old)
        self.port = free_port()
        self.rates = rates or {}
        self.states_limits = states_limits
        self.max_payload = quotas.get("max_payload", 65_536)
        self.max_devices = quotas.get("max_devices", float("inf"))
        self.is_gateway = True
        self.failures_due = 0  # internal errors, each in answer to one telemetry message
        self.profiles = {}
        self.telemetry = defaultdict(dict)  # by device and ts
        self.attributes = defaultdict(dict)
        self.own_telemetry = []
        self.own_attributes = {}
        self.rate_refusals = self.oversized = 0
        names = "messages", "telemetryMessages", "telemetryDataPoints"
        self._regular, self._posts, self._points = (_Rates(self.rates.get(name)) for name in names)
        self._lock = threading.Lock()
        self._links = []

    def settings(self, port=None, *, authorised=True, name="hq"):
        (self.folder / f"{name}.token").write_text(TOKEN if authorised else "not-the-token")
        return (
            f'[upstreams.{name}]\ntype = "thingsboard"\n'
            f'url = "mqtt://127.0.0.1:{port or self.port}"\ntoken_file = "{name}.token"\n'
        )

    def readings(self):
        with self._lock:
            rows = [(*where, dict(values)) for where, values in self.telemetry.items()]
        for _, _, values in rows:
            values.pop("time_flags", None)
        return [
            Reading(device, values.pop("read_at", ts), values.pop("ingested_at"), values)
            for device, ts, values in rows
        ]

    def __enter__(self):
        self._links.append(socket.create_server(("127.0.0.1", self.port)))
        threading.Thread(target=self._accept, args=self._links[-1:], daemon=True).start()
        return self

    def __exit__(self, *_):
        links, self._links = self._links, []
        for link in links:
            with contextlib.suppress(OSError), link:
                link.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                link = listener.accept()[0]
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                self._links.append(link)
                threading.Thread(target=self._serve, args=(link,), daemon=True).start()

    def _serve(self, link):
        with contextlib.suppress(OSError, EOFError, IndexError), link, link.makefile("rb") as file:
            kind, body = read_packet(file)
            assert kind == CONNECT and body[:7] == b"\0\4MQTT\5"
            # No will and no password, so the user name comes last.
            is_known = body[7] & 0xC4 == 0x80 and body.endswith(_text(TOKEN))
            link.sendall(packet(0x20, bytes([0, 0 if is_known else 0x87, 0])))
            while is_known and self._answer(link, *read_packet(file)):
                pass

    def _answer(self, link, kind, body):
        """Whether the connection stays open."""
        if len(body) > self.max_payload:
            self.oversized += 1
            return False
        if kind == SUBSCRIBE:
            link.sendall(packet(0x90, body[:2] + b"\0\0"))
        elif kind == PINGREQ:
            link.sendall(packet(0xD0, b""))
        elif kind == PUBLISH:
            end = 2 + int.from_bytes(body[:2])
            topic, packet_id, payload = body[2:end].decode(), body[end : end + 2], body[end + 3 :]
            try:
                with self._lock:
                    code = self._take(link, topic, parse(payload))
            except _HangUpError as error:
                link.sendall(packet(0x40, packet_id + bytes(error.args)))
                return False
            except ValueError:
                code = BAD_PAYLOAD
            if code is not None:
                link.sendall(packet(0x40, packet_id + bytes([code])))
        return kind in (SUBSCRIBE, PINGREQ, PUBLISH)

    def _take(self, link, topic, body):
        """The code of the PUBACK, if there is one."""
        if topic == "v1/devices/me/telemetry":
            self.own_telemetry.append(_stored(body))
        elif topic == "v1/devices/me/attributes":
            self.own_attributes |= _stored(body)
        elif topic.startswith("v1/devices/me/rpc/request/"):
            if self.states_limits and body["method"] == "getSessionLimits":
                reply = _text(topic.replace("request", "response")) + b"\0"
                link.sendall(packet(0x30, reply + json.dumps(self._limits()).encode()))
        elif not self.is_gateway:
            return None
        elif topic == "v1/gateway/connect":
            self._charge(self._regular, 1)
            return 0 if self._create(body["device"], body.get("type", "default")) else None
        elif topic in ("v1/gateway/telemetry", "v1/gateway/attributes"):
            for device, content in body.items():
                if not self._create(device, "default"):
                    return OVER_QUOTA
                if topic.endswith("attributes"):
                    self.attributes[device] |= self._admit([_stored(content)])[0]
                elif isinstance(content, list):
                    self._store(device, content)
        return 0

    def _store(self, device, entries):
        if self.failures_due:
            self.failures_due -= 1
            raise _HangUpError(ERROR)
        now = int(time.time() * 1000)
        timed = [
            (e["ts"], e["values"]) if {"ts", "values"} <= set(e) else (now, e) for e in entries
        ]
        rows = self._admit([_stored(values) for _, values in timed])
        for (ts, _), row in zip(timed, rows, strict=True):
            self.telemetry[device, int(ts)] |= row

    def _admit(self, rows):
        self._charge(self._posts, 1)
        self._charge(self._points, sum(map(len, rows)))
        return rows

    def _charge(self, rates, count):
        if not rates.take(count):
            self.rate_refusals += 1
            raise _HangUpError(OVER_QUOTA)

    def _create(self, device, profile):
        if len(self.profiles) < self.max_devices:
            self.profiles.setdefault(device, profile)
        return device in self.profiles

    def _limits(self):
        unset = dict.fromkeys(("messages", "telemetryMessages", "telemetryDataPoints"))
        limits = {"maxPayloadSize": self.max_payload, "maxInflightMessages": 100}
        limits["rateLimits"] = unset
        return limits | ({"gatewayRateLimits": unset | self.rates} if self.is_gateway else {})


def _stored(values):
    return {key: cast(value) for key, value in values.items() if value is not None}


def _text(text):
    return len(text).to_bytes(2) + text.encode()
