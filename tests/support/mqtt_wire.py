"""Just enough MQTT 3.1.1 to publish far faster than a client library can."""

import socket
import threading

CONNACK, PUBLISH, PUBACK = 2, 3, 4


def packet(first_byte, body):
    length, size = b"", len(body)
    while size > 127:
        length += bytes([size & 127 | 128])
        size >>= 7
    return bytes([first_byte]) + length + bytes([size]) + body


def _text(text):
    data = text.encode()
    return len(data).to_bytes(2) + data


def connect_packet(client_id):
    return packet(0x10, _text("MQTT") + b"\x04\x02\x00\x00" + _text(client_id))


def publish_packet(topic, payload, packet_id, retain=False):
    """At QoS 1."""
    if isinstance(payload, str):
        payload = payload.encode()
    return packet(0x32 | retain, _text(topic) + packet_id.to_bytes(2) + payload)


def read_packet(file):
    """The next packet's type and body from a binary file, or EOFError."""
    head = file.read(2)
    if len(head) < 2:
        raise EOFError("the connection was closed")
    byte = head[1]
    size, shift = byte & 127, 7
    while byte & 128:
        byte = file.read(1)[0]
        size |= (byte & 127) << shift
        shift += 7
    return head[0] >> 4, file.read(size)


def publish_all(port, messages, retain=False):
    """Publish (topic, payload) pairs, and return once the broker has accepted every one."""
    packets = [
        publish_packet(topic, payload, number % 65535 + 1, retain)
        for number, (topic, payload) in enumerate(messages)
    ]
    with socket.create_connection(("127.0.0.1", port), timeout=60) as link:
        answers = link.makefile("rb")
        link.sendall(connect_packet(""))
        assert read_packet(answers) == (CONNACK, b"\0\0")
        writer = threading.Thread(target=link.sendall, args=(b"".join(packets),))
        writer.start()
        for _ in packets:
            assert read_packet(answers)[0] == PUBACK
        writer.join()
        link.sendall(packet(0xE0, b""))
        answers.close()
