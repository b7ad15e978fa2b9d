"""An MQTT 3.1.1 broker that never fails, with one persistent subscriber at QoS 1."""

import io
from collections import deque

import trio

from tests.support.mqtt_wire import PUBACK, packet, publish_packet, read_packet

PORT = 1883
_CONNECT, _SUBSCRIBE, _PING = 1, 8, 12
_CLEAN_SESSION, _DUP = 0x02, 0x08


class Broker:
    def __init__(self, chance, on_send, on_acknowledgement):
        """Each of the two is called with a message's entry in the ledger."""
        self.waiting = deque()
        self.in_flight = {}  # by packet id
        self.resent = 0
        self._on_send, self._on_acknowledgement = on_send, on_acknowledgement
        self._window = chance.choice([1, 20, 20, 1000])
        self._last_id = chance.randrange(65_000, 65_535)  # so that it wraps
        self._has_session = False
        self.subscriber = self._heartbeats = None

    def publish(self, entry, topic, payload):
        self.waiting.append((entry, topic, payload))
        self._fill_window()

    def beat(self, topic, payload):
        if self._heartbeats:
            self._heartbeats.write(packet(0x30, len(topic).to_bytes(2) + topic.encode() + payload))

    async def serve(self, listener):
        await trio.serve_listeners(self._converse, [listener])

    async def _converse(self, stream):
        unread = b""
        try:
            async for data in stream:
                unread += data
                while len(unread) >= 2 and len(unread) >= (size := 2 + unread[1]):  # all are short
                    self._answer(stream, *read_packet(io.BytesIO(unread[:size])))
                    unread = unread[size:]
        except trio.ClosedResourceError:
            pass
        if stream is self.subscriber:
            self.subscriber = None

    def _answer(self, stream, kind, body):
        if kind == _CONNECT and body[7] & _CLEAN_SESSION:
            self._heartbeats = _taking_over(self._heartbeats, stream)
            stream.write(packet(0x20, b"\0\0"))
        elif kind == _CONNECT:
            self._resume(stream)
        elif kind == _SUBSCRIBE:
            stream.write(packet(0x90, body[:2] + body[-1:]))
        elif kind == _PING:
            stream.write(packet(0xD0, b""))
        elif kind == PUBACK and stream is self.subscriber:
            self._on_acknowledgement(self.in_flight.pop(int.from_bytes(body))[0])
            self._fill_window()

    def _resume(self, stream):
        self.subscriber = _taking_over(self.subscriber, stream)
        stream.write(packet(0x20, bytes([self._has_session, 0])))
        self._has_session = True
        self.resent += len(self.in_flight)
        for packet_id in self.in_flight:
            self._send(packet_id, _DUP)
        self._fill_window()

    def _fill_window(self):
        while self.subscriber and self.waiting and len(self.in_flight) < self._window:
            self._last_id = self._last_id % 65535 + 1
            self.in_flight[self._last_id] = self.waiting.popleft()
            self._send(self._last_id, 0)

    def _send(self, packet_id, flags):
        entry, topic, payload = self.in_flight[packet_id]
        data = publish_packet(topic, payload, packet_id)
        self.subscriber.write(bytes([data[0] | flags]) + data[1:])
        self._on_send(entry)


def _taking_over(old, new):
    if old is not None:
        old.write(b"")
        old.expect(b"")
    return new
