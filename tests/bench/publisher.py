"""The devices' connection to the broker, which must cost next to nothing while the clock runs."""

import socket
import threading
from contextlib import suppress

from tests.support.mqtt_wire import CONNACK, connect_packet, publish_packet, read_packet


def connect(port):
    """An MQTT connection: its socket, and a file of what the broker sends."""
    link = socket.create_connection(("127.0.0.1", port))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    incoming = link.makefile("rb")
    link.sendall(connect_packet(""))
    assert read_packet(incoming) == (CONNACK, b"\0\0")
    return link, incoming


class Publisher:
    def __init__(self, port):
        self._link, self._incoming = connect(port)
        self._packet_id = 0
        self._reader = threading.Thread(target=self._discard_acknowledgements, daemon=True)
        self._reader.start()

    def encode(self, readings):
        packets = []
        for reading in readings:
            self._packet_id = self._packet_id % 65535 + 1
            packets.append(publish_packet(reading.topic, reading.payload, self._packet_id))
        return b"".join(packets)

    def send(self, packets):
        self._link.sendall(packets)

    def close(self):
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        self._link.close()

    def _discard_acknowledgements(self):
        # A message that the broker did not take shows up as missing upstream.
        with suppress(OSError), self._incoming:
            while self._incoming.read(65536):
                pass
