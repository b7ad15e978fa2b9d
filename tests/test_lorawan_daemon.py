"""Every LoRaWAN input of the running daemon, on real sockets and a real broker."""

import http.client
import socket
from contextlib import closing

import pytest

from tests.support import vectors
from tests.support.broker import free_port
from tests.support.chirpstack import uplink
from tests.support.inline import COLLAR
from tests.support.lorawan import frame, keys, push, tts_uplink
from tests.support.mqtt_wire import publish_all
from tests.support.processes import TOKEN, source, wait_until, waystation
from tests.support.vectors import needs_vectors

EUI = "0011223344556677"


def listener(kind, port, settings="", name=None):
    return f'[sources.{name or kind}]\ntype = "{kind}"\nlisten = "127.0.0.1:{port}"\n{settings}\n'


def simulate(gateway, name, device, *options):
    arguments = (name, "--device", device, "--interval", 0, *options)
    return waystation("simulate", "-c", gateway.config, *arguments)


def post(port, target, body):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", target, body)
        return connection.getresponse().status


@pytest.fixture
def radio():
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.settimeout(60)
        udp.connect(("127.0.0.1", free_port()))
        yield udp


def test_a_collars_fixes_by_every_input_are_one_record_each(site, broker):
    (site.folder / "hook.token").write_text(TOKEN)
    token = 'token_file = "hook.token"'
    sources = {
        "chirpstack": source("chirpstack", broker.url, 'topic = "application/+/device/+/event/+"'),
        "tts": source("tts", broker.url),
        "chirpstack-hook": listener("chirpstack", free_port(), token, "chirpstack-hook"),
        "tts-hook": listener("tts", free_port(), token, "tts-hook"),
        "semtech-udp": listener("semtech-udp", free_port()),
    }
    gateway = site.gateway("".join(sources.values()) + COLLAR + keys(site.folder)).start()
    gateway.wait_for_log("subscribed", times=2)
    gateway.wait_for_log("listening on", times=3)
    played = [*sources, "semtech-udp"]  # the second run must not look like a replay
    for name in played:
        done = simulate(gateway, name, "collar-7", "--count", 70, "--first", 1778392840)
        assert done.returncode == 0, done.stderr
    wait_until(lambda: len(gateway.ask("events")) == 70 * len(played))
    records = gateway.records("--all")
    assert (len(records), gateway.ask("events", "--problems")) == (70, [])
    for record in records:
        assert sorted(each["source"] for each in record["deliveries"]) == sorted(played)


def test_a_device_without_a_profile_gets_the_servers_values(site):
    settings = listener("tts", free_port()) + "[devices.tank]\n"
    gateway = site.gateway(settings).start("listening on")
    assert simulate(gateway, "tts", "tank").returncode == 0
    assert [record["values"]["battery"] for record in gateway.records()] == [3.6] * 3


@needs_vectors
def test_web_hooks_keep_every_event_and_refuse_an_oversized_one(site):
    chirpstack, tts = free_port(), free_port()
    gateway = site.gateway(listener("chirpstack", chirpstack) + listener("tts", tts)).start()
    gateway.wait_for_log("listening on", times=2)
    events = {each["name"]: each for each in vectors.load("lorawan/chirpstack-v4.json")}
    for event in (events["v4.0-status"], events["up-with-object"]):
        target = f"/?event={event['event']}"
        assert post(chirpstack, target, bytes.fromhex(event["protobuf"])) == 200
    for port, sound in ((chirpstack, uplink(EUI, 1, b"x")[1]), (tts, tts_uplink(EUI, 1, b"x"))):
        assert [post(port, "/", body) for body in (b"\xff" * 50, sound[:-9])] == [200, 200]
        with socket.create_connection(("127.0.0.1", port), timeout=60) as link:
            link.sendall(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9999999\r\n\r\n")
            assert link.recv(12) == b"HTTP/1.1 413"
    assert [r["values"] for r in gateway.records()] == [{"distance_cm": 172, "state": "FREE"}]
    assert (len(gateway.ask("events")), len(gateway.ask("events", "--problems"))) == (6, 4)


def test_other_events_on_a_broker_are_kept_and_are_no_problem(site, broker):
    every_event = 'topic = "application/#"\nprofile = "json"'
    gateway = site.gateway(source("chirpstack", broker.url, every_event)).start("subscribed")
    topic, body = uplink(EUI, 1, b'{"t": 1}')
    others = [(topic.removesuffix("up") + kind, body) for kind in ("join", "log", "novel")]
    publish_all(broker.port, [*others, (topic, body)])
    assert len(gateway.wait_for_records(1)) == 1
    assert [(e["problem"], bool(e["note"])) for e in gateway.ask("events")] == [
        (None, False),
        *[(None, True)] * 3,
    ]


def test_garbage_and_frames_without_keys_wait_in_the_inbox_until_keys_come(site, radio):
    settings = listener("semtech-udp", radio.getpeername()[1], 'profile = "json"')
    gateway = site.gateway(settings).start("listening on")
    sound = push(frame(5, b'{"t": 1}'))
    for garbage in (b"", b"\xff" * 65_000):
        radio.send(garbage)
    for datagram in (sound[:-9], sound[:12] + b"[" * 60_000, push(b"x" * 300), sound):
        radio.send(datagram)
        assert radio.recv(99) == b"\x02\x12\x34\x01"
    radio.send(b"\x01\xab\xcd\x02" + bytes(8))
    assert radio.recv(99) == b"\x01\xab\xcd\x04"
    gateway.stop()
    inbox = gateway.ask("events", "--inbox")
    (waiting,) = [each for each in inbox if not each["problem"]]
    assert (len(inbox), waiting["sender"], gateway.ask("events")) == (6, "dev_addr:01020304", [])

    gateway = site.gateway(settings + "[devices.probe]\n" + keys(site.folder)).start("listening on")
    (record,) = gateway.wait_for_records(1)
    assert (record["device"], record["time"]) == ("probe", waiting["ingested_at"])


def test_the_udp_listener_waits_for_its_port(site, radio):
    settings = listener("semtech-udp", radio.getpeername()[1]) + COLLAR + keys(site.folder)
    gateway = site.gateway(settings)
    assert "Connection refused" in simulate(gateway, "semtech-udp", "collar-7").stderr
    with socket.socket(type=socket.SOCK_DGRAM) as squatter:
        squatter.bind(radio.getpeername())
        gateway.start("Address already in use")
    gateway.wait_for_log("listening on")
    assert simulate(gateway, "semtech-udp", "collar-7").returncode == 0
    assert len(gateway.wait_for_records(3)) == 3


def test_only_listed_radios_are_heard(site, radio):
    settings = listener("semtech-udp", radio.getpeername()[1], 'allow_from = ["127.0.0.2"]')
    gateway = site.gateway(settings).start("listening on")
    for host in ("127.0.0.3", "127.0.0.2"):
        with socket.socket(type=socket.SOCK_DGRAM) as udp:
            udp.bind((host, 0))
            udp.sendto(push(frame(1, b"x"), radio=int(host[-1])), radio.getpeername())
    (heard,) = wait_until(lambda: gateway.ask("events", "--inbox"))
    assert heard["link"]["radio"] == "0000000000000002"
    assert "ignoring datagrams from 127.0.0.3" in gateway.log
