"""Stands in for a ThingsBoard server, as a client of the broker that its gateway reports to."""

import json
import socket
import threading
import time
from contextlib import suppress

from tests.bench.publisher import connect
from tests.bench.workload import Reading
from tests.support.mqtt_wire import PUBLISH, packet, publish_packet, read_packet

TELEMETRY = "v1/gateway/telemetry"
RPC_REQUEST = "v1/devices/me/rpc/request/"
ATTRIBUTES_REQUEST = "v1/devices/me/attributes/request/"
NO_LIMITS = {
    "maxPayloadSize": 65536,
    "maxInflightMessages": 10000,
    "rateLimits": {},
    "gatewayRateLimits": {},
}


class Sink:
    def __init__(self, port):
        self.readings = []
        self.distinct = set()
        self.limits_sent_at = None
        self._link, self._incoming = connect(port)
        # At QoS 0, so that the broker never waits for us.
        self._link.sendall(packet(0x82, b"\0\1" + b"\0\4v1/#" + b"\0"))
        read_packet(self._incoming)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def close(self):
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        self._link.close()

    def _read(self):
        with suppress(EOFError, OSError), self._incoming:
            while True:
                kind, body = read_packet(self._incoming)
                if kind == PUBLISH:
                    topic_end = 2 + int.from_bytes(body[:2])
                    self._take(body[2:topic_end].decode(), body[topic_end:])

    def _take(self, topic, payload):
        if topic == TELEMETRY:
            for device, entries in json.loads(payload).items():
                for entry in entries:
                    self.readings.append(Reading(device, entry["ts"], entry["values"]))
                    self.distinct.add((device, entry["ts"]))
        elif topic.startswith(RPC_REQUEST) and b"getSessionLimits" in payload:
            self._answer(topic, NO_LIMITS)
            self.limits_sent_at = time.monotonic()
        elif topic.startswith(ATTRIBUTES_REQUEST):
            self._answer(topic, {})

    def _answer(self, topic, answer):
        response = topic.replace("/request/", "/response/")
        self._link.sendall(publish_packet(response, json.dumps(answer), 1))
